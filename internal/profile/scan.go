package profile

// SourceScan is the source of the profiles that come from a scan of a heap.
const SourceScan = "scan"

// SourceWindows is the source of the profiles of a heap that is sampled in windows.
const SourceWindows = "windows"

// Evidence is what a scan says of the blocks of a leak. It is zero if none could say.
type Evidence struct {
	// State is Lost or Held.
	State        HeapView
	Type, Holder string
}

// ScanRequest asks for a selected process's heap to be scanned now, whether or not it grows, and whatever that costs.
type ScanRequest struct {
	PID int
	// Done needs room for one value. After nil, the result is in the next interval.
	Done chan<- error
}
