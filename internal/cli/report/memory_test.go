package report_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

func shop(metrics profile.Metrics, profiles ...profile.Profile) profile.Process {
	return profile.Process{PID: 42, ServiceName: "shop", Since: time.Unix(1, 0), Metrics: metrics, Profiles: profiles}
}

func leaking(kind profile.HeapKind, samples ...profile.Sample) profile.Profile {
	return profile.Profile{Type: kind.Space(profile.Leaked), Period: 1, Samples: samples}
}

func TestJSONHasGrowthRegionsAndTheLeaksOfAllHeapsInAnyOrderOfLines(t *testing.T) {
	lines := slices.Concat(
		encode(t, 1, shop(nil, leaking(profile.HeapUser, sample(100, "lose:7", "main:3")))),
		encode(t, 5, shop(profile.Metrics{
			{Name: profile.HeapLeaked, HeapKind: profile.HeapUser, Int: 500}, {Name: profile.HeapLeaked, HeapKind: profile.HeapMmap, Int: 900},
			{Name: profile.MemoryResident, Part: "malloc", Int: 700}, {Name: profile.MemoryResident, Part: "stacks", Int: 1000},
			{Name: profile.MemoryChange, Part: "malloc", Int: -20}, {Name: profile.MemoryChange, Part: "stacks", Int: 950},
			{Name: profile.MemoryUnexplained, Int: 30}, {Name: profile.ProcessEnds, Part: "oom_kill", Int: 1},
		}, leaking(profile.HeapUser, sample(500, "lose:7", "main:3")), leaking(profile.HeapMmap, sample(900, "spawn", "[stacks]")))))
	for range 2 {
		recording, err := read(lines...)
		require.NoError(t, err)
		text, err := report.JSON(recording.Findings())
		require.NoError(t, err)
		assert.JSONEq(t, `{"version": 1, "processes": [{
			"pid": 42, "service": "shop", "end": "oom_kill", "growth_bytes": 930, "unexplained_bytes": 30, "bytes_per_second": null, "seconds_to_limit": null,
			"regions": [{"kind": "stacks", "bytes": 1000, "growth_bytes": 950}, {"kind": "malloc", "bytes": 700, "growth_bytes": -20}],
			"leaks": [
				{"bytes": 900, "bytes_per_second": null, "evidence": "growing", "heap": "mmap", "region": "stacks", "type": null, "holder": null,
				 "frames": [{"function": "spawn", "file": "shop.c", "line": null}]},
				{"bytes": 500, "bytes_per_second": 100, "evidence": "growing", "heap": "user", "region": null, "type": null, "holder": null,
				 "frames": [{"function": "lose", "file": "shop.c", "line": 7}, {"function": "main", "file": "shop.c", "line": 3}]}],
			"no_verdict": null, "advice": ["The kernel killed it for lack of memory (OOM kill).",
			"/shop has no line numbers (build id ab). Install its debug package, build it with -g, or record with --debuginfod URL."],
			"lost_bytes": null,
			"not_known": {"bytes_per_second": "it had too few readings", "lost_bytes": "could not tell: a signal ended it before it was scanned"}}]}`, string(text))
		slices.Reverse(lines)
	}
}

func TestAnEmptyHeapIsToldFromOneThatWasNotMeasured(t *testing.T) {
	traced := profile.Metrics{{Name: profile.HeapInUse, HeapKind: profile.HeapUser}, {Name: profile.HeapLeaked, HeapKind: profile.HeapUser}}
	inWindows := profile.Metrics{{Name: profile.HeapOverhead, HeapSource: "windows"}}
	onlyMemory := profile.Metrics{{Name: profile.MemoryResident, Part: "malloc", Int: 1}}
	for name, c := range map[string]struct {
		first, last profile.Metrics
		typeName    string
		reason      string
	}{
		"traced":                       {inWindows, traced, "inuse_space", ""},
		"in windows":                   {traced, inWindows, "inuse_space", "sampling windows cannot tell what is in use"},
		"in windows, with no estimate": {traced, inWindows, "leak_space", "too few samples so far"},
		"not read as it exited":        {traced, onlyMemory, "leak_space", ""},
		"never measured":               {onlyMemory, onlyMemory, "leak_space", "not recorded"},
		"another heap":                 {traced, traced, "kernel_leak_space", "not recorded"},
	} {
		recording, err := read(slices.Concat(encode(t, 1, shop(c.first)), encode(t, 2, shop(c.last)))...)
		require.NoError(t, err)
		known, reasons := recording.Gaps(c.typeName)
		assert.Equal(t, c.reason == "", known, name)
		if !known {
			assert.Regexp(t, `^shop \(pid 42\): .*`+c.reason, reasons[0], name)
		}
	}
}

func TestAGoHeapIsNotTakenForAllThatIsInUseWhileTheCHeapIsInWindows(t *testing.T) {
	both := profile.Metrics{{Name: profile.HeapInUse, HeapKind: profile.HeapUser, Int: 1}, {Name: profile.HeapOverhead, HeapSource: "windows"}}
	recording, err := read(encode(t, 1, shop(both))...)
	require.NoError(t, err)
	known, reasons := recording.Gaps("inuse_space")
	assert.True(t, known)
	require.Len(t, reasons, 1)
	assert.Contains(t, reasons[0], "Only its Go heap is shown")
}
