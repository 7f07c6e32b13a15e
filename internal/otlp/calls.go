package otlp

import (
	"cmp"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/ebpfprof/ebpfprof/internal/metadata"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// The names of the call metrics that recordings are read by, and of their attributes.
const (
	CallCount    = "ebpfprof.call.count"
	CallErrors   = "ebpfprof.call.errors"
	CallIO       = "ebpfprof.call.io"
	CallTime     = "ebpfprof.call.time"
	CallDuration = "ebpfprof.call.duration"
	CallGroup    = "ebpfprof.call.group"
	FunctionName = "code.function.name"
)

// callsAtOnce series fit in a request whatever their names.
const callsAtOnce = 64

func sortedCalls(process *profile.Process) []profile.Call {
	return slices.SortedFunc(slices.Values(process.Calls), func(a, b profile.Call) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Function, b.Function), cmp.Compare(a.ThreadID, b.ThreadID))
	})
}

// callMetrics leaves out what is not known of a function, rather than send zeroes.
func (e *Encoder) callMetrics(b *metadata.MetricsBuilder, snapshot *profile.Snapshot, process *profile.Process, calls []profile.Call) pmetric.Metrics {
	since, now := timesOf(snapshot, process)
	durations := pmetric.NewExponentialHistogramDataPointSlice()
	for i := range calls {
		c := &calls[i]
		name, ids := clean(c.Function), pidOf(process)
		if c.ThreadID != 0 {
			ids = append(ids, metadata.WithThreadIDMetricAttribute(int64(c.ThreadID)))
		}
		b.RecordEbpfprofCallCountDataPoint(now, c.Count, c.Group, name, ids...)
		if c.Timed() == 0 {
			continue
		}
		b.RecordEbpfprofCallTimeDataPoint(now, c.Time.Seconds(), c.Group, name, ids...)
		if c.HasErrors {
			b.RecordEbpfprofCallErrorsDataPoint(now, c.Errors, c.Group, name, ids...)
		}
		if c.HasBytes {
			b.RecordEbpfprofCallIoDataPoint(now, c.Bytes, c.Group, name, ids...)
		}
		fillDuration(durations.AppendEmpty(), process, c, since, now)
	}
	data := b.Emit(metadata.WithResource(e.resource(process)), metadata.WithStartTimeOverride(since))
	if durations.Len() > 0 {
		// mdatagen has no exponential histograms.
		metric := data.ResourceMetrics().At(0).ScopeMetrics().At(0).Metrics().AppendEmpty()
		metric.SetName(CallDuration)
		metric.SetDescription("How long calls took, of those whose end was seen.")
		metric.SetUnit("s")
		metric.SetEmptyExponentialHistogram().SetAggregationTemporality(pmetric.AggregationTemporalityCumulative)
		durations.MoveAndAppendTo(metric.ExponentialHistogram().DataPoints())
	}
	return data
}

func fillDuration(point pmetric.ExponentialHistogramDataPoint, process *profile.Process, c *profile.Call, since, now pcommon.Timestamp) {
	point.SetStartTimestamp(since)
	point.SetTimestamp(now)
	point.SetCount(c.Timed())
	point.SetSum(c.Time.Seconds())
	first, last := 0, len(c.Durations)-1
	for c.Durations[first] == 0 {
		first++
	}
	for c.Durations[last] == 0 {
		last--
	}
	point.Positive().SetOffset(int32(profile.FirstBucket + first))
	point.Positive().BucketCounts().FromRaw(c.Durations[first : last+1])

	attributes := point.Attributes()
	attributes.PutStr(CallGroup, c.Group)
	attributes.PutStr(FunctionName, clean(c.Function))
	if process.PID != 0 {
		attributes.PutInt(ProcessPID, int64(process.PID))
	}
	if c.ThreadID != 0 {
		attributes.PutInt(ThreadID, int64(c.ThreadID))
	}
}
