package otlp_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"pgregory.net/rapid"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/otlpcheck"
)

func snapshotOf(processes ...profile.Process) *profile.Snapshot {
	return &profile.Snapshot{Start: time.Unix(100, 0), End: time.Unix(115, 0), Processes: processes}
}

func cpuProcess(pid int, samples ...profile.Sample) profile.Process {
	return profile.Process{
		PID: pid, ServiceName: "shop", ExecutableName: "shopd", ContainerID: "3f4e", Since: time.Unix(50, 0),
		Profiles: []profile.Profile{{Type: profile.CPU(), Period: 1000, Samples: samples}},
	}
}

func sampleOf(value int64, functions ...string) profile.Sample {
	sample := profile.Sample{Value: value}
	for _, name := range functions {
		sample.Stack = append(sample.Stack, &profile.Frame{Kind: profile.FrameNative, Lines: []profile.Line{{Function: name}}})
	}
	return sample
}

// encode checks every request as it is built and as it arrives.
func encode(t require.TestingT, snapshot *profile.Snapshot, attributes ...string) []pprofile.Profiles {
	encoder := otlp.Encoder{SampleAttributes: append(attributes, otlp.ServiceName)}
	var requests []pprofile.Profiles
	for request := range encoder.Profiles(snapshot) {
		require.NoError(t, otlpcheck.Profiles(request))
		arrived, err := (&pprofile.ProtoUnmarshaler{}).UnmarshalProfiles(marshal(t, request))
		require.NoError(t, err)
		require.NoError(t, otlpcheck.Profiles(arrived))
		requests = append(requests, arrived)
	}
	return requests
}

func marshal(t require.TestingT, request pprofile.Profiles) []byte {
	wire, err := (&pprofile.ProtoMarshaler{}).MarshalProfiles(request)
	require.NoError(t, err)
	return wire
}

func attributesOf(d pprofile.ProfilesDictionary, indices pcommon.Int32Slice) map[string]any {
	result := map[string]any{}
	for _, index := range indices.All() {
		entry := d.AttributeTable().At(int(index))
		result[d.StringTable().At(int(entry.KeyStrindex()))] = entry.Value().AsRaw()
	}
	return result
}

type decoded struct {
	functions  []string
	attributes map[string]any
	value      int64
}

func decode(requests []pprofile.Profiles) []decoded {
	var samples []decoded
	for _, request := range requests {
		d := request.Dictionary()
		for _, resource := range request.ResourceProfiles().All() {
			for _, p := range resource.ScopeProfiles().At(0).Profiles().All() {
				for _, s := range p.Samples().All() {
					sample := decoded{attributes: attributesOf(d, s.AttributeIndices()), value: s.Values().At(0)}
					for _, location := range d.StackTable().At(int(s.StackIndex())).LocationIndices().All() {
						for _, line := range d.LocationTable().At(int(location)).Lines().All() {
							name := d.FunctionTable().At(int(line.FunctionIndex())).NameStrindex()
							sample.functions = append(sample.functions, d.StringTable().At(int(name)))
						}
					}
					samples = append(samples, sample)
				}
			}
		}
	}
	return samples
}

func TestAFrameKeepsEverything(t *testing.T) {
	frame := &profile.Frame{
		Kind: profile.FrameRust, Address: 0x1234,
		Mapping: &profile.Mapping{Path: "/bin/shopd", Start: 0x1000, Limit: 0x2000, Offset: 0x800, GNUBuildID: "aa", GoBuildID: "bb", HTLHash: "cc"},
		Lines:   []profile.Line{{Function: "inner()", SystemName: "_Z5innerv", File: "a.cc", Line: 7}, {Function: "outer"}},
	}
	process := cpuProcess(42)
	process.Profiles = []profile.Profile{{
		Type: profile.HeapUser.Space(profile.InUse), Period: 512, HeapSource: "uprobe",
		Samples: []profile.Sample{{Stack: []*profile.Frame{frame}, Value: 700}},
	}}
	requests := encode(t, snapshotOf(process))
	require.Equal(t, []decoded{{
		functions: []string{"inner()", "outer"}, value: 700,
		attributes: map[string]any{"service.name": "shop", "ebpfprof.heap.source": "uprobe"},
	}}, decode(requests))

	d := requests[0].Dictionary()
	text := func(index int32) string { return d.StringTable().At(int(index)) }
	location := d.LocationTable().At(1)
	assert.EqualValues(t, 0x1234, location.Address())
	assert.Equal(t, map[string]any{"profile.frame.type": "rust"}, attributesOf(d, location.AttributeIndices()))
	line := location.Lines().At(0)
	function := d.FunctionTable().At(int(line.FunctionIndex()))
	assert.Equal(t, []any{"_Z5innerv", "a.cc", int64(7)}, []any{text(function.SystemNameStrindex()), text(function.FilenameStrindex()), line.Line()})
	mapping := d.MappingTable().At(int(location.MappingIndex()))
	assert.Equal(t, "/bin/shopd", text(mapping.FilenameStrindex()))
	assert.Equal(t, []uint64{0x1000, 0x2000, 0x800}, []uint64{mapping.MemoryStart(), mapping.MemoryLimit(), mapping.FileOffset()})
	assert.Equal(t, map[string]any{
		"process.executable.build_id.gnu": "aa", "process.executable.build_id.go": "bb", "process.executable.build_id.htlhash": "cc",
	}, attributesOf(d, mapping.AttributeIndices()))
}

func TestSamplesMergeUnlessAnAttributeDiffers(t *testing.T) {
	first, second := sampleOf(3, "f", "main"), sampleOf(4, "f", "main")
	first.ThreadID, first.ThreadName = 43, "worker"
	second.ThreadID, second.ThreadName = 44, "worker"
	snapshot := snapshotOf(cpuProcess(42, first, second, sampleOf(0, "idle")))

	assert.Equal(t, []decoded{{[]string{"f", "main"}, map[string]any{"service.name": "shop", "thread.name": "worker"}, 7}},
		decode(encode(t, snapshot, otlp.ThreadName)))

	apart := decode(encode(t, snapshot, otlp.SampleAttributes()...))
	require.Len(t, apart, 2)
	assert.Equal(t, map[string]any{
		"service.name": "shop", "process.pid": int64(42), "container.id": "3f4e",
		"process.executable.name": "shopd", "thread.name": "worker", "thread.id": int64(44),
	}, apart[1].attributes)
}

func TestAnInstanceIsItsOwnNameOrItsPodOrItsHost(t *testing.T) {
	for want, change := range map[string]func(*profile.Process){
		"north":            func(p *profile.Process) { p.ContainerID = "" },
		"north.3f4e":       func(*profile.Process) {},
		"retail.shop-0.db": func(p *profile.Process) { p.Pod.Namespace, p.Pod.Name, p.Pod.Container = "retail", "shop-0", "db" },
		"blue":             func(p *profile.Process) { p.Pod.Name, p.InstanceID = "shop-0", "blue" },
	} {
		p := cpuProcess(42, sampleOf(1, "f"))
		change(&p)
		encoder := otlp.Encoder{SampleAttributes: []string{otlp.ServiceName, otlp.InstanceID, otlp.HostName}, Host: "north", WithInstance: true}
		requests := slices.Collect(encoder.Profiles(snapshotOf(p)))
		assert.Equal(t, map[string]any{"service.name": "shop", "service.instance.id": want, "host.name": "north"}, decode(requests)[0].attributes)
		resource := requests[0].ResourceProfiles().At(0).Resource().Attributes().AsRaw()
		assert.Equal(t, want, resource["service.instance.id"])
		assert.NotContains(t, resource, "host.name")
	}
}

func TestStacksAreRepaired(t *testing.T) {
	samples := decode(encode(t, snapshotOf(cpuProcess(1,
		sampleOf(1),
		sampleOf(2, "a\xff"), sampleOf(2, "a\xfe"),
		sampleOf(3, slices.Repeat([]string{"b"}, 1000)...),
		sampleOf(5, slices.Repeat([]string{"c"}, 1001)...),
		sampleOf(6, "d"+strings.Repeat("é", 2000)),
	))))
	got := map[int64][]string{}
	for _, sample := range samples {
		got[sample.value] = sample.functions
	}
	assert.Equal(t, map[int64][]string{
		1: {"[unknown]"},
		4: {"a\uFFFD"},
		3: slices.Repeat([]string{"b"}, 1000),
		5: append(slices.Repeat([]string{"c"}, 999), "[truncated]"),
		6: {"d" + strings.Repeat("é", 1022) + "…"},
	}, got)
}

func TestTheDeepestStackOfOrdinaryNamesIsWhole(t *testing.T) {
	functions := make([]string, 800)
	for i := range functions {
		functions[i] = fmt.Sprint(i, strings.Repeat("x", 400))
	}
	assert.Len(t, decode(encode(t, snapshotOf(cpuProcess(1, sampleOf(1, functions...)))))[0].functions, 800)
}

func TestLargeSnapshotsAreSplitAndLoseNothing(t *testing.T) {
	for name, shape := range map[string]struct{ samples, depth, nameBytes int }{
		"many samples": {40_000, 1, 0},
		"long names":   {300, 10, 1500},
		"huge stacks":  {3, 900, 2000},
	} {
		t.Run(name, func(t *testing.T) {
			var samples []profile.Sample
			for i := range shape.samples {
				functions := make([]string, shape.depth)
				for depth := range functions {
					functions[depth] = fmt.Sprint(i%300, "/", depth, strings.Repeat("x", shape.nameBytes))
				}
				sample := sampleOf(2, functions...)
				sample.ThreadID = 1 + i/300
				samples = append(samples, sample)
			}
			requests := encode(t, snapshotOf(cpuProcess(1, samples...)), otlp.ThreadID)
			require.Greater(t, len(requests), 1)
			require.Len(t, decode(requests), shape.samples)
			for _, request := range requests {
				assert.Equal(t, "50000000000/1", request.ResourceProfiles().At(0).Resource().Attributes().AsRaw()[otlp.ProcessKey])
			}
		})
	}
}

func TestAnySnapshotIsValidWholeAndIndependentOfOrder(t *testing.T) {
	text := rapid.SampledFrom([]string{"", "a", "b", "\xff", "\xfe", "a\x00", "service.name", strings.Repeat("ü", 1100)})
	line := rapid.Custom(func(t *rapid.T) profile.Line {
		return profile.Line{Function: text.Draw(t, "function"), File: text.Draw(t, "file")}
	})
	frame := rapid.Custom(func(t *rapid.T) *profile.Frame {
		return &profile.Frame{Mapping: &profile.Mapping{Path: text.Draw(t, "path")}, Lines: rapid.SliceOfN(line, 0, 2).Draw(t, "lines")}
	})
	sample := rapid.Custom(func(t *rapid.T) profile.Sample {
		return profile.Sample{
			Stack: rapid.SliceOfN(frame, 0, 3).Draw(t, "stack"), ThreadName: text.Draw(t, "thread"), Value: rapid.Int64Range(0, 9).Draw(t, "value"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		snapshot, total := snapshotOf(), int64(0)
		for pid := range 3 {
			process := cpuProcess(pid, rapid.SliceOf(sample).Draw(t, "samples")...)
			process.ServiceName, process.ExecutablePath = text.Draw(t, "service"), text.Draw(t, "executable")
			snapshot.Processes = append(snapshot.Processes, process)
			for _, s := range process.Profiles[0].Samples {
				total += s.Value
			}
		}
		before := encode(t, snapshot, otlp.SampleAttributes()...)
		for _, s := range decode(before) {
			total -= s.value
		}
		require.Zero(t, total)

		slices.Reverse(snapshot.Processes)
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		for _, process := range snapshot.Processes {
			s := process.Profiles[0].Samples
			random.Shuffle(len(s), func(i, j int) { s[i], s[j] = s[j], s[i] })
		}
		for i, after := range encode(t, snapshot, otlp.SampleAttributes()...) {
			require.Equal(t, marshal(t, before[i]), marshal(t, after))
		}
	})
}

func encodeMetrics(t *testing.T, snapshot *profile.Snapshot) []pmetric.Metrics {
	requests := slices.Collect((&otlp.Encoder{}).Metrics(snapshot))
	for _, request := range requests {
		require.NoError(t, otlpcheck.Metrics(request))
	}
	return requests
}

func TestMetricsHaveTheirNamesKindsAndAttributes(t *testing.T) {
	process := cpuProcess(42)
	process.Metrics = []profile.Metric{
		{Name: profile.CPUTime, Float: 1.5},
		{Name: profile.HeapAllocated, HeapKind: profile.HeapUser, Int: 1},
		{Name: profile.HeapAllocations, HeapKind: profile.HeapUser, Int: 2},
		{Name: profile.HeapInUse, HeapKind: profile.HeapUser, Int: 3},
		{Name: profile.HeapInUse, HeapKind: profile.HeapMmap, Int: 4},
		{Name: profile.HeapLeaked, HeapKind: profile.HeapUser},
		{Name: profile.HeapOverhead, HeapSource: "uprobe", Float: 0.25},
		{Name: profile.HeapShortLived, HeapKind: profile.HeapUser, Int: 5},
	}
	var got []string
	for _, m := range encodeMetrics(t, snapshotOf(process))[0].ResourceMetrics().At(0).ScopeMetrics().At(0).Metrics().All() {
		var points pmetric.NumberDataPointSlice
		if m.Type() == pmetric.MetricTypeSum {
			points = m.Sum().DataPoints()
		} else {
			points = m.Gauge().DataPoints()
		}
		for _, p := range points.All() {
			assert.Equal(t, []int64{50, 115}, []int64{p.StartTimestamp().AsTime().Unix(), p.Timestamp().AsTime().Unix()})
			got = append(got, fmt.Sprint(m.Name(), " ", m.Type(), " ", m.Unit(), " ", p.Attributes().AsRaw(), float64(p.IntValue())+p.DoubleValue()))
		}
	}
	assert.Equal(t, []string{
		"ebpfprof.cpu.time Sum s map[process.pid:42] 1.5",
		"ebpfprof.heap.allocated Sum By map[ebpfprof.heap.kind:user process.pid:42] 1",
		"ebpfprof.heap.allocations Sum {allocation} map[ebpfprof.heap.kind:user process.pid:42] 2",
		"ebpfprof.heap.in_use Gauge By map[ebpfprof.heap.kind:mmap process.pid:42] 4",
		"ebpfprof.heap.in_use Gauge By map[ebpfprof.heap.kind:user process.pid:42] 3",
		"ebpfprof.heap.leaked Gauge By map[ebpfprof.heap.kind:user process.pid:42] 0",
		"ebpfprof.heap.overhead Gauge 1 map[ebpfprof.heap.source:uprobe process.pid:42] 0.25",
		"ebpfprof.heap.short_lived Sum {allocation} map[ebpfprof.heap.kind:user process.pid:42] 5",
	}, got)
}

func TestManyProcessesSplitMetrics(t *testing.T) {
	snapshot := snapshotOf()
	for pid := range 6000 {
		process := cpuProcess(pid)
		process.Metrics = []profile.Metric{{Name: profile.CPUTime, Float: 1}}
		snapshot.Processes = append(snapshot.Processes, process)
	}
	requests, points := encodeMetrics(t, snapshot), 0
	for _, request := range requests {
		points += request.DataPointCount()
	}
	assert.Greater(t, len(requests), 1)
	assert.Equal(t, 6000, points)
}

func TestProfilesAndGaugesOfAMergedProcessAgreeOnItsEnd(t *testing.T) {
	for name, c := range map[string]struct{ until, want time.Time }{
		"running":           {time.Time{}, time.Unix(115, 0)},
		"exited":            {time.Unix(107, 0), time.Unix(107, 0)},
		"exit noticed late": {time.Unix(99, 0), time.Unix(100, 1)},
	} {
		t.Run(name, func(t *testing.T) {
			process := cpuProcess(0, sampleOf(1, "f"))
			process.Until = c.until
			process.Metrics = []profile.Metric{{Name: profile.HeapInUse, HeapKind: profile.HeapUser}}
			requests := encode(t, snapshotOf(process), otlp.ProcessPID)
			profiles := requests[0].ResourceProfiles().At(0)
			metrics := encodeMetrics(t, snapshotOf(process))[0].ResourceMetrics().At(0)

			p := profiles.ScopeProfiles().At(0).Profiles().At(0)
			point := metrics.ScopeMetrics().At(0).Metrics().At(0).Gauge().DataPoints().At(0)
			assert.EqualValues(t, c.want.UnixNano(), uint64(p.Time())+p.DurationNano())
			assert.EqualValues(t, c.want.UnixNano(), point.Timestamp())
			assert.Equal(t, profiles.Resource().Attributes().AsRaw(), metrics.Resource().Attributes().AsRaw())
			assert.NotContains(t, point.Attributes().AsRaw(), "process.pid")
			assert.NotContains(t, decode(requests)[0].attributes, "process.pid")
		})
	}
}
