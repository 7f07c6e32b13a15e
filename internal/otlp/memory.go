package otlp

import (
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/ebpfprof/ebpfprof/internal/metadata"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// PartKeys returns the attributes that a profile.Metric's Part can be sent as.
func PartKeys() []string {
	return []string{"ebpfprof.memory.region", "ebpfprof.process.end", "ebpfprof.descriptor.kind", "ebpfprof.cgroup.use", "ebpfprof.managed.part"}
}

// recordMemory takes the metrics of a process's memory as a whole.
func recordMemory(b *metadata.MetricsBuilder, now pcommon.Timestamp, m profile.Metric, pid []metadata.MetricAttributeOption) {
	switch m.Name {
	case profile.MemoryResident:
		b.RecordEbpfprofMemoryResidentDataPoint(now, m.Int, m.Part, pid...)
	case profile.MemoryChange:
		b.RecordEbpfprofMemoryChangeDataPoint(now, m.Int, m.Part, pid...)
	case profile.MemoryExplained:
		b.RecordEbpfprofMemoryExplainedDataPoint(now, m.Int, m.Part, pid...)
	case profile.MemoryRoom:
		b.RecordEbpfprofMemoryRoomDataPoint(now, m.Int, m.Part, pid...)
	case profile.MemoryGrowth:
		b.RecordEbpfprofMemoryGrowthDataPoint(now, m.Float, pid...)
	case profile.MemoryUnexplained:
		b.RecordEbpfprofMemoryUnexplainedDataPoint(now, m.Int, pid...)
	case profile.MemoryTimeToLimit:
		b.RecordEbpfprofMemoryTimeToLimitDataPoint(now, m.Float, pid...)
	case profile.ProcessEnds:
		b.RecordEbpfprofProcessEndsDataPoint(now, m.Int, m.Part, pid...)
	case profile.Descriptors:
		b.RecordEbpfprofProcessDescriptorsDataPoint(now, m.Int, m.Part, pid...)
	case profile.DescriptorGrowth:
		b.RecordEbpfprofProcessDescriptorGrowthDataPoint(now, m.Float, m.Part, pid...)
	case profile.Threads:
		b.RecordEbpfprofProcessThreadsDataPoint(now, m.Int, pid...)
	case profile.ThreadGrowth:
		b.RecordEbpfprofProcessThreadGrowthDataPoint(now, m.Float, pid...)
	case profile.ManagedUsed:
		b.RecordEbpfprofManagedUsedDataPoint(now, m.Int, m.Part, pid...)
	case profile.ManagedKept:
		b.RecordEbpfprofManagedKeptDataPoint(now, m.Int, m.Part, pid...)
	case profile.ManagedLeaked:
		b.RecordEbpfprofManagedLeakedDataPoint(now, m.Int, m.Part, pid...)
	case profile.CgroupMemory:
		b.RecordEbpfprofCgroupMemoryDataPoint(now, m.Int, m.Part, pid...)
	case profile.CgroupGrowth:
		b.RecordEbpfprofCgroupGrowthDataPoint(now, m.Float, m.Part, pid...)
	}
}
