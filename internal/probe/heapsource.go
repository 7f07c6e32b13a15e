package probe

// HeapSource is a way of measuring a heap. Its value labels the profiles.
type HeapSource string

// The sources that a process can be given. Each process has one at most, so that
// no block is counted twice.
const (
	// HeapAuto stands for the best of the others in a configuration.
	HeapAuto   HeapSource = ""
	HeapUSDT   HeapSource = "usdt"
	HeapGo     HeapSource = "go"
	HeapUprobe HeapSource = "uprobe"
	// HeapNone is the source of a process whose heap is not profiled.
	HeapNone HeapSource = "none"
)
