package otlpcheck_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/otlpcheck"
)

// message is a valid request of each signal, with its parts at hand.
type message struct {
	pprofile.ProfilesDictionary
	profiles pprofile.Profiles
	resource pprofile.ResourceProfiles
	profile  pprofile.Profile
	sample   pprofile.Sample

	metrics pmetric.Metrics
	metric  pmetric.Metric
	point   pmetric.NumberDataPoint
}

func newMessage() message {
	frame := &profile.Frame{Kind: profile.FrameNative, Mapping: &profile.Mapping{Path: "/bin/a"}, Lines: []profile.Line{{Function: "f"}}}
	snapshot := &profile.Snapshot{Start: time.Unix(2, 0), End: time.Unix(3, 0), Processes: []profile.Process{{
		PID: 1, ServiceName: "a", Since: time.Unix(1, 0),
		Profiles: []profile.Profile{{
			Type: profile.HeapUser.Space(profile.InUse), Period: 1, HeapSource: "uprobe",
			Samples: []profile.Sample{{Stack: []*profile.Frame{frame}, Value: 1}},
		}},
		Metrics: []profile.Metric{{Name: profile.CPUTime, Float: 1}},
	}}}
	encoder := otlp.Encoder{SampleAttributes: []string{otlp.ServiceName}}
	m := message{profiles: slices.Collect(encoder.Profiles(snapshot))[0], metrics: slices.Collect(encoder.Metrics(snapshot))[0]}
	m.ProfilesDictionary = m.profiles.Dictionary()
	m.resource = m.profiles.ResourceProfiles().At(0)
	m.profile = m.resource.ScopeProfiles().At(0).Profiles().At(0)
	m.sample = m.profile.Samples().At(0)
	m.metric = m.metrics.ResourceMetrics().At(0).ScopeMetrics().At(0).Metrics().At(0)
	m.point = m.metric.Sum().DataPoints().At(0)
	return m
}

type breakage struct {
	want  string
	apply func(message)
}

func checkEach(t *testing.T, check func(message) error, breakages []breakage) {
	require.NoError(t, check(newMessage()))
	for _, b := range breakages {
		t.Run(b.want, func(t *testing.T) {
			m := newMessage()
			b.apply(m)
			require.ErrorContains(t, check(m), b.want)
		})
	}
}

func TestEachProfileRuleCanFail(t *testing.T) {
	checkEach(t, func(m message) error { return otlpcheck.Profiles(m.profiles) }, []breakage{
		{"sample of inuse_space has no service.name", func(m message) { m.sample.AttributeIndices().FromRaw([]int32{2}) }},
		{"has no ebpfprof.heap.source", func(m message) { m.sample.AttributeIndices().FromRaw([]int32{1}) }},
		{"resource has no service.name", func(m message) { m.resource.Resource().Attributes().Clear() }},
		{"process.pid is an integer", func(m message) { m.resource.Resource().Attributes().PutInt("process.pid", 42) }},
		{"n is an integer", func(m message) { m.resource.ScopeProfiles().At(0).Scope().Attributes().PutInt("n", 1) }},
		{"neither a string nor an integer", func(m message) { m.AttributeTable().At(1).Value().SetBool(true) }},
		{"has 27 attributes", func(m message) { m.sample.AttributeIndices().FromRaw(slices.Repeat([]int32{1}, 27)) }},
		{"on a sample twice", func(m message) { m.sample.AttributeIndices().Append(1) }},
		{"2049 bytes long", func(m message) { m.AttributeTable().At(1).Value().SetStr(strings.Repeat("x", 2049)) }},
		{"not valid UTF-8", func(m message) { m.StringTable().SetAt(m.StringTable().Len()-1, "\xff") }},
		{"not valid UTF-8", func(m message) { m.AttributeTable().At(1).Value().SetStr("\xff") }},
		{"not valid UTF-8", func(m message) { m.resource.Resource().Attributes().PutStr("a", "\xff") }},
		{"not a known type", func(m message) { m.StringTable().SetAt(int(m.profile.SampleType().TypeStrindex()), "in-use") }},
		{"not a known type", func(m message) { m.profile.PeriodType().SetTypeStrindex(0) }},
		{"has no period", func(m message) { m.profile.SetPeriod(0) }},
		{"has no time", func(m message) { m.profile.SetTime(0) }},
		{"values [1 2]", func(m message) { m.sample.Values().Append(2) }},
		{"values [0]", func(m message) { m.sample.Values().SetAt(0, 0) }},
		{"has no line", func(m message) { m.LocationTable().At(1).Lines().RemoveIf(func(pprofile.Line) bool { return true }) }},
		{"unnamed function", func(m message) { m.LocationTable().At(1).Lines().At(0).SetFunctionIndex(0) }},
		{"empty stack", func(m message) { m.sample.SetStackIndex(0) }},
		{"1001 frames", func(m message) { m.StackTable().At(1).LocationIndices().FromRaw(slices.Repeat([]int32{1}, 1001)) }},
		{"16001 samples", func(m message) {
			for range 16_000 {
				m.profile.Samples().AppendEmpty()
			}
		}},
		{"the request takes", func(m message) { m.StringTable().Append(strings.Repeat("x", 1<<20)) }},
		{"not merged", func(m message) { m.sample.CopyTo(m.profile.Samples().AppendEmpty()) }},
		{"stack 9 is out of range", func(m message) { m.sample.SetStackIndex(9) }},

		{"string 0 is not the zero", func(m message) { m.StringTable().SetAt(0, "x") }},
		{"attribute 0 is not the zero", func(m message) { m.AttributeTable().At(0).Value().SetInt(0) }},
		{"function 0 is not the zero", func(m message) { m.FunctionTable().At(0).SetStartLine(1) }},
		{"mapping 0 is not the zero", func(m message) { m.MappingTable().At(0).SetFileOffset(1) }},
		{"location 0 is not the zero", func(m message) { m.LocationTable().At(0).SetAddress(1) }},
		{"stack 0 is not the zero", func(m message) { m.StackTable().At(0).LocationIndices().Append(0) }},
		{"link 0 is not the zero", func(m message) { m.LinkTable().RemoveIf(func(pprofile.Link) bool { return true }) }},
		{"is a duplicate", func(m message) { m.StringTable().Append("f") }},
		{"location 2 is a duplicate", func(m message) { m.LocationTable().At(1).CopyTo(m.LocationTable().AppendEmpty()) }},
		{"is unused", func(m message) { m.StringTable().Append("spare") }},
		{"mapping 1 is unused", func(m message) { m.LocationTable().At(1).SetMappingIndex(0) }},
		{"stack 2 is unused", func(m message) { m.StackTable().AppendEmpty().LocationIndices().Append(1, 1) }},
	})
}

func TestEachMetricRuleCanFail(t *testing.T) {
	checkEach(t, func(m message) error { return otlpcheck.Metrics(m.metrics) }, []breakage{
		{"no service.name", func(m message) { m.metrics.ResourceMetrics().At(0).Resource().Attributes().Clear() }},
		{"the request takes", func(m message) { m.metric.SetDescription(strings.Repeat("x", 1<<20)) }},
		{"no unit", func(m message) { m.metric.SetUnit("") }},
		{"not cumulative", func(m message) { m.metric.Sum().SetAggregationTemporality(pmetric.AggregationTemporalityDelta) }},
		{"neither a sum nor a gauge", func(m message) { m.metric.SetEmptySummary() }},
		{"not valid UTF-8", func(m message) { m.point.Attributes().PutStr("a", "\xff") }},
		{"times out of order", func(m message) { m.point.SetTimestamp(1) }},
		{"negative", func(m message) { m.point.SetDoubleValue(-1) }},
	})
}
