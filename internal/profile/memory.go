package profile

import "math"

// Region is a part of a process's memory. Together they are its resident anonymous and shared
// memory, and what is swapped out. docs/memory.md says what each holds.
type Region string

// The regions.
const (
	RegionMalloc  Region = "malloc"
	RegionManaged Region = "managed"
	RegionStacks  Region = "stacks"
	RegionMapped  Region = "mapped"
	RegionShared  Region = "shared"
	RegionData    Region = "data"
	RegionOther   Region = "other"
)

// Regions returns them all, in the order in which they are shown.
func Regions() []Region {
	return []Region{RegionMalloc, RegionManaged, RegionStacks, RegionMapped, RegionShared, RegionData, RegionOther}
}

// Frame returns the name of the root frame that stands for the region.
func (r Region) Frame() string { return "[" + string(r) + "]" }

// Resident is a process's memory at the end of an interval, by region and creating stack.
func Resident() Type {
	return Type{Name: "resident_space", Unit: "bytes", PeriodType: "memory", PeriodUnit: "bytes"}
}

// End is how a process ended.
type End string

// The ends. A process that executes another program has none.
const (
	EndExit    End = "exit"
	EndSignal  End = "signal"
	EndOOMKill End = "oom_kill"
)

// The uses of a cgroup's memory that lie outside the address spaces of its processes.
const (
	UseTmpfs  = "tmpfs"
	UseKernel = "kernel"
)

// The parts of a managed heap.
const (
	JavaYoung     = "java_young"
	JavaOld       = "java_old"
	JavaMetaspace = "java_metaspace"
	V8Old         = "v8_old"
)

// The sources of the profiles of those heaps, and the only frames of their leaks.
const (
	SourceJVM     = "jvm"
	SourceV8      = "v8"
	JavaHeapFrame = "[Java heap: old generation]"
	V8HeapFrame   = "[V8 heap]"
)

// The metrics of a process's memory as a whole.
const (
	// These four have a Region as their Part.
	MemoryResident  MetricName = "ebpfprof.memory.resident"
	MemoryChange    MetricName = "ebpfprof.memory.change"
	MemoryExplained MetricName = "ebpfprof.memory.explained"
	MemoryRoom      MetricName = "ebpfprof.memory.room"

	MemoryGrowth      MetricName = "ebpfprof.memory.growth"
	MemoryUnexplained MetricName = "ebpfprof.memory.unexplained"
	MemoryTimeToLimit MetricName = "ebpfprof.memory.time_to_limit"

	// ProcessEnds has an End as its Part, and the two of descriptors their kind.
	ProcessEnds      MetricName = "ebpfprof.process.ends"
	Descriptors      MetricName = "ebpfprof.process.descriptors"
	DescriptorGrowth MetricName = "ebpfprof.process.descriptor_growth"
	Threads          MetricName = "ebpfprof.process.threads"
	ThreadGrowth     MetricName = "ebpfprof.process.thread_growth"

	// These three have a part of a managed heap as their Part.
	ManagedUsed   MetricName = "ebpfprof.managed.used"
	ManagedKept   MetricName = "ebpfprof.managed.kept"
	ManagedLeaked MetricName = "ebpfprof.managed.leaked"

	// These two have a use as their Part.
	CgroupMemory MetricName = "ebpfprof.cgroup.memory"
	CgroupGrowth MetricName = "ebpfprof.cgroup.growth"
)

// IsMemoryGauge reports whether the metric is one of the gauges above.
func (n MetricName) IsMemoryGauge() bool {
	switch n {
	case MemoryResident, MemoryChange, MemoryExplained, MemoryRoom, MemoryGrowth, MemoryUnexplained, MemoryTimeToLimit,
		Descriptors, DescriptorGrowth, Threads, ThreadGrowth, CgroupMemory, CgroupGrowth, ManagedUsed, ManagedKept, ManagedLeaked:
		return true
	}
	return false
}

// Metrics is the data points of one process at one time.
type Metrics []Metric

// Sum adds up the points of a metric. known is false if there are none.
func (ms Metrics) Sum(name MetricName) (sum float64, known bool) {
	return ms.sumWhere(func(m *Metric) bool { return m.Name == name })
}

// Part returns the point of a metric that has the given Part or HeapKind.
func (ms Metrics) Part(name MetricName, part string) (value float64, known bool) {
	return ms.sumWhere(func(m *Metric) bool { return m.Name == name && (m.Part == part || string(m.HeapKind) == part) })
}

func (ms Metrics) sumWhere(keep func(*Metric) bool) (sum float64, known bool) {
	for i := range ms {
		if m := &ms[i]; keep(m) {
			sum, known = sum+float64(m.Int)+m.Float, true
		}
	}
	return sum, known
}

// End returns how the process ended, or "".
func (ms Metrics) End() End {
	for _, m := range ms {
		if m.Name == ProcessEnds {
			return End(m.Part)
		}
	}
	return ""
}

// HeapSource returns what the gauge of overhead says the heap is measured by, or "".
func (ms Metrics) HeapSource() string {
	for _, m := range ms {
		if m.Name == HeapOverhead {
			return m.HeapSource
		}
	}
	return ""
}

// TimeLeft returns the seconds until the process is at its limit, which are infinite if that is not known.
func (ms Metrics) TimeLeft() float64 {
	if seconds, known := ms.Sum(MemoryTimeToLimit); known {
		return seconds
	}
	return math.Inf(1)
}
