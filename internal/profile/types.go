package profile

// Type says what a profile's values measure.
type Type struct {
	Name, Unit             string
	PeriodType, PeriodUnit string
}

// CPU counts samples of a running thread.
func CPU() Type {
	return Type{Name: "samples", Unit: "count", PeriodType: "cpu", PeriodUnit: "nanoseconds"}
}

// OffCPU is the time that a thread did not run.
func OffCPU() Type { return Type{Name: "off_cpu", Unit: "nanoseconds"} }

// HeapKind tells the heaps of a process apart.
type HeapKind string

// The heaps.
const (
	HeapUser   HeapKind = "user"
	HeapMmap   HeapKind = "mmap"
	HeapKernel HeapKind = "kernel"
	// HeapCUDA is device and managed memory, and HeapCUDAHost pinned memory.
	HeapCUDA     HeapKind = "cuda"
	HeapCUDAHost HeapKind = "cuda_host"
)

// HeapKinds returns them all.
func HeapKinds() []HeapKind {
	return []HeapKind{HeapUser, HeapMmap, HeapKernel, HeapCUDA, HeapCUDAHost}
}

// LeakGrowth is what the leaks of the user heap and of mappings have grown by in an interval.
func LeakGrowth() Type { return HeapUser.Space("leak_growth") }

// HeapView selects which of a heap's blocks a profile holds.
type HeapView string

// Allocated and ShortLived cover an interval. InUse and Leaked are the state
// at its end.
const (
	Allocated  HeapView = "alloc"
	ShortLived HeapView = "short_lived"
	InUse      HeapView = "inuse"
	Leaked     HeapView = "leak"
	// Lost and Held are the state as of the last scan.
	Lost HeapView = "lost"
	Held HeapView = "held"
)

// Space is the type that gives a view of the heap in bytes.
func (k HeapKind) Space(view HeapView) Type { return k.typeOf(view, "space", "bytes") }

// Objects is the type that gives a view of the heap in blocks.
func (k HeapKind) Objects(view HeapView) Type { return k.typeOf(view, "objects", "count") }

func (k HeapKind) typeOf(view HeapView, measure, unit string) Type {
	name := string(view) + "_" + measure
	if k != HeapUser {
		name = string(k) + "_" + name
	}
	return Type{Name: name, Unit: unit, PeriodType: "memory", PeriodUnit: "bytes"}
}

// MetricName identifies a metric of metadata.yaml.
type MetricName string

// The metrics.
const (
	CPUTime           MetricName = "ebpfprof.cpu.time"
	OffCPUTime        MetricName = "ebpfprof.off_cpu.time"
	CUDACopied        MetricName = "ebpfprof.cuda.copied"
	HeapAllocated     MetricName = "ebpfprof.heap.allocated"
	HeapAllocations   MetricName = "ebpfprof.heap.allocations"
	HeapShortLived    MetricName = "ebpfprof.heap.short_lived"
	HeapInUse         MetricName = "ebpfprof.heap.in_use"
	HeapLeaked        MetricName = "ebpfprof.heap.leaked"
	HeapLost          MetricName = "ebpfprof.heap.lost"
	HeapScanAge       MetricName = "ebpfprof.heap.scan_age"
	HeapWithheld      MetricName = "ebpfprof.heap.withheld"
	HeapTimeToVerdict MetricName = "ebpfprof.heap.time_to_verdict"
	HeapOverhead      MetricName = "ebpfprof.heap.overhead"
	HeapCoreOverhead  MetricName = "ebpfprof.heap.core_overhead"
)

// IsGauge reports whether the metric is a state rather than a sum.
func (n MetricName) IsGauge() bool {
	return n == HeapInUse || n == HeapLeaked || n == HeapLost || n == HeapScanAge || n == HeapWithheld || n == HeapTimeToVerdict || n.IsOverhead() || n.IsMemoryGauge()
}

// IsOverhead reports whether the metric is a share of time that probes cost.
func (n MetricName) IsOverhead() bool { return n == HeapOverhead || n == HeapCoreOverhead }

// Metric is one data point of a process.
type Metric struct {
	Name MetricName
	// HeapKind is set on the heap metrics other than those of overhead, which
	// have HeapSource.
	HeapKind   HeapKind
	HeapSource string
	// Direction is set on CUDACopied.
	Direction string
	// Part is the one further attribute of the metrics in memory.go that have one.
	Part string
	// Int holds bytes and counts. Float holds seconds and ratios.
	Int   int64
	Float float64
}
