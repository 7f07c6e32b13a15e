package otlp

import (
	"cmp"
	"iter"
	"slices"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/receiver"

	"github.com/ebpfprof/ebpfprof/internal/metadata"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Metrics returns the snapshot's data points as requests of at most 1 MiB. Only
// the calls of a process are ever split.
func (e *Encoder) Metrics(snapshot *profile.Snapshot) iter.Seq[pmetric.Metrics] {
	return func(yield func(pmetric.Metrics) bool) {
		builder := metadata.NewMetricsBuilder(metadata.NewDefaultMetricsBuilderConfig(),
			receiver.Settings{BuildInfo: component.BuildInfo{Version: e.Version}})
		var sizer pmetric.ProtoMarshaler
		data, bytes := pmetric.NewMetrics(), 0
		add := func(next pmetric.Metrics) bool {
			size := sizer.MetricsSize(next)
			if bytes+size > maxRequestBytes {
				if !yield(data) {
					return false
				}
				data, bytes = pmetric.NewMetrics(), 0
			}
			next.ResourceMetrics().MoveAndAppendTo(data.ResourceMetrics())
			bytes += size
			return true
		}
		for _, process := range sortedProcesses(snapshot) {
			if !add(e.processMetrics(builder, snapshot, &process)) {
				return
			}
			for calls := range slices.Chunk(sortedCalls(&process), callsAtOnce) {
				if !add(e.callMetrics(builder, snapshot, &process, calls)) {
					return
				}
			}
		}
		if bytes > 0 {
			yield(data)
		}
	}
}

func pidOf(process *profile.Process) []metadata.MetricAttributeOption {
	if process.PID == 0 {
		return nil
	}
	return []metadata.MetricAttributeOption{metadata.WithProcessPidMetricAttribute(int64(process.PID))}
}

func timesOf(snapshot *profile.Snapshot, process *profile.Process) (since, now pcommon.Timestamp) {
	now = pcommon.NewTimestampFromTime(endOf(snapshot, process))
	return min(pcommon.NewTimestampFromTime(process.Since), now), now
}

func (e *Encoder) processMetrics(b *metadata.MetricsBuilder, snapshot *profile.Snapshot, process *profile.Process) pmetric.Metrics {
	pid := pidOf(process)
	since, now := timesOf(snapshot, process)
	metrics := slices.SortedStableFunc(slices.Values(process.Metrics), func(a, b profile.Metric) int {
		return cmp.Or(cmp.Compare(a.HeapKind, b.HeapKind), cmp.Compare(a.HeapSource, b.HeapSource), cmp.Compare(a.Direction, b.Direction), cmp.Compare(a.Part, b.Part))
	})
	for _, m := range metrics {
		switch kind := string(m.HeapKind); m.Name {
		case profile.CPUTime:
			b.RecordEbpfprofCPUTimeDataPoint(now, m.Float, pid...)
		case profile.OffCPUTime:
			b.RecordEbpfprofOffCPUTimeDataPoint(now, m.Float, pid...)
		case profile.CUDACopied:
			b.RecordEbpfprofCudaCopiedDataPoint(now, m.Int, m.Direction, pid...)
		case profile.HeapAllocated:
			b.RecordEbpfprofHeapAllocatedDataPoint(now, m.Int, kind, pid...)
		case profile.HeapAllocations:
			b.RecordEbpfprofHeapAllocationsDataPoint(now, m.Int, kind, pid...)
		case profile.HeapShortLived:
			b.RecordEbpfprofHeapShortLivedDataPoint(now, m.Int, kind, pid...)
		case profile.HeapInUse:
			b.RecordEbpfprofHeapInUseDataPoint(now, m.Int, kind, pid...)
		case profile.HeapLeaked:
			b.RecordEbpfprofHeapLeakedDataPoint(now, m.Int, kind, pid...)
		case profile.HeapLost:
			b.RecordEbpfprofHeapLostDataPoint(now, m.Int, kind, pid...)
		case profile.HeapScanAge:
			b.RecordEbpfprofHeapScanAgeDataPoint(now, m.Float, kind, pid...)
		case profile.HeapWithheld:
			b.RecordEbpfprofHeapWithheldDataPoint(now, m.Int, kind, pid...)
		case profile.HeapTimeToVerdict:
			b.RecordEbpfprofHeapTimeToVerdictDataPoint(now, m.Float, kind, pid...)
		case profile.HeapOverhead:
			b.RecordEbpfprofHeapOverheadDataPoint(now, m.Float, m.HeapSource, pid...)
		case profile.HeapCoreOverhead:
			b.RecordEbpfprofHeapCoreOverheadDataPoint(now, m.Float, m.HeapSource, pid...)
		default:
			recordMemory(b, now, m, pid)
		}
	}
	return b.Emit(metadata.WithResource(e.resource(process)), metadata.WithStartTimeOverride(since))
}
