package report_test

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	pprof "github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/cli/input"
	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// sample takes frames as "function:line", leaf first.
func sample(value int64, frames ...string) profile.Sample {
	s := profile.Sample{Value: value}
	for _, frame := range frames {
		name, number, _ := strings.Cut(frame, ":")
		line := profile.Line{Function: name, File: "shop.c"}
		_, _ = fmt.Sscan(number, &line.Line) // No number means line 0.
		s.Stack = append(s.Stack, &profile.Frame{Mapping: &profile.Mapping{Path: "/shop", GNUBuildID: "ab"}, Lines: []profile.Line{line}})
	}
	return s
}

// interval returns the lines of one process's nth interval, in which CPU,
// allocated, in-use and leaked all have the given samples. Samples carry no pid.
func interval(t *testing.T, n, pid int, samples ...profile.Sample) []string {
	process := profile.Process{
		PID: pid, ServiceName: "shop", Since: time.Unix(1, 0),
		Profiles: []profile.Profile{{Type: profile.CPU(), Period: 1e7, Samples: samples}},
		Metrics:  []profile.Metric{{Name: profile.HeapInUse, HeapKind: profile.HeapUser}},
	}
	for _, view := range []profile.HeapView{profile.Allocated, profile.InUse, profile.Leaked} {
		process.Profiles = append(process.Profiles, profile.Profile{Type: profile.HeapUser.Space(view), Period: 1, Samples: samples})
	}
	return encode(t, n, process)
}

// encode returns the lines of the interval that begins n seconds after 1970.
func encode(t testing.TB, n int, process profile.Process) (lines []string) {
	snapshot := &profile.Snapshot{Start: time.Unix(int64(n), 0), End: time.Unix(int64(n+1), 0), Processes: []profile.Process{process}}
	add := func(line []byte, err error) {
		require.NoError(t, err)
		lines = append(lines, string(line)+"\n")
	}
	encoder := otlp.Encoder{SampleAttributes: []string{otlp.ServiceName}}
	for request := range encoder.Profiles(snapshot) {
		add((&pprofile.JSONMarshaler{}).MarshalProfiles(request))
	}
	for request := range encoder.Metrics(snapshot) {
		add((&pmetric.JSONMarshaler{}).MarshalMetrics(request))
	}
	return lines
}

func read(lines ...string) (*report.Recording, error) {
	recording := report.NewRecording()
	_, err := input.Read(strings.NewReader(strings.Join(lines, "")), recording)
	return recording, err
}

// profileOf returns a profile as pprof would read it from a file.
func profileOf(t *testing.T, recording *report.Recording, typeName string) *pprof.Profile {
	p, err := recording.Profile(typeName)
	require.NoError(t, err)
	var file bytes.Buffer
	require.NoError(t, p.Write(&file))
	p, err = pprof.Parse(&file)
	require.NoError(t, err)
	return p
}

func total(t *testing.T, recording *report.Recording, typeName string) (sum int64) {
	for _, s := range profileOf(t, recording, typeName).Sample {
		sum += s.Value[0]
	}
	return sum
}

func TestIntervalsAddUpAndStatesAreTheLastSnapshot(t *testing.T) {
	lines := slices.Concat(
		interval(t, 1, 10, sample(1, "f")), interval(t, 2, 10, sample(20, "g")),
		interval(t, 1, 11, sample(300, "f")),                      // Exited early.
		interval(t, 1, 12, sample(4000, "f")), interval(t, 2, 12), // Freed everything.
	)
	for range 2 {
		recording, err := read(lines...)
		require.NoError(t, err)
		for name, want := range map[string]int64{"samples": 4321, "alloc_space": 4321, "inuse_space": 320, "leak_space": 320, "mmap_leak_space": 0} {
			assert.Equal(t, want, total(t, recording, name), name)
		}
		assert.Equal(t, []string{"samples", "alloc_space", "inuse_space", "leak_space"}, recording.Types())
		_, err = recording.Profile("heap")
		require.ErrorContains(t, err, "inuse_space")
		slices.Reverse(lines)
	}
}

func TestASnapshotSplitAcrossRequestsIsWhole(t *testing.T) {
	var samples []profile.Sample
	for i := range 9000 {
		samples = append(samples, sample(1, fmt.Sprint("f", i)))
	}
	lines := slices.Concat(interval(t, 1, 10, sample(5, "old")), interval(t, 2, 10, samples...))
	require.Greater(t, len(lines), 6)
	recording, err := read(lines...)
	require.NoError(t, err)
	assert.EqualValues(t, 9000, total(t, recording, "inuse_space"))
}

func TestTop(t *testing.T) {
	recording, err := read(interval(t, 1, 10,
		sample(2048, "hash:5", "walk:12", "walk:14", "main:20"), sample(1024, "hash:4", "main:21"), sample(1024, "e\x1b[2J\nvil", "main:20"),
	)...)
	require.NoError(t, err)
	assert.Equal(t, `samples: 4096 (40.96s of CPU time)
            self     with callees  function
     3072  75.0%      3072  75.0%  hash  shop.c:5
     1024  25.0%      1024  25.0%  e\x1b[2J\nvil  shop.c
        0   0.0%      4096 100.0%  main  shop.c:20
        0   0.0%      2048  50.0%  walk  shop.c:12
`, string(report.Top(profileOf(t, recording, "samples"), report.ByFunction, 0)))
	assert.Equal(t, `leak_space: 4.0 KiB in the last snapshot of each process
  2.0 KiB  50.0%  shop
                    hash  shop.c:5
                    walk  shop.c:12
                    walk  shop.c:14
                    main  shop.c:20
                  (2 more)
`, string(report.Top(profileOf(t, recording, "leak_space"), report.ByDefault, 1)))
}

func TestMemoryDoesNotFollowTheNumberOfIntervals(t *testing.T) {
	recording := report.NewRecording()
	heapAfter := func(from, to int) int64 {
		for n := from; n < to; n++ {
			lines := strings.Join(interval(t, n, 10, sample(1, "f:1", "main:2"), sample(1, "g:3", "main:4")), "")
			_, err := input.Read(strings.NewReader(lines), recording)
			require.NoError(t, err)
		}
		// The second collection empties the sync.Pools.
		runtime.GC()
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heapAfter(1, 100)
	assert.Less(t, heapAfter(100, 3100)-before, int64(3000*32))
	assert.EqualValues(t, 2*3099, total(t, recording, "samples"))
}
