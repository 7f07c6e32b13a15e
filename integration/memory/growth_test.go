package memory_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestFiguresThatNeedMoreReadingsAreLeftOutUntilThen(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "small_blocks", stepKiB)
	r := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program))
	var last rig.Figures
	// The rate is at least that over the longest that a span of intervals can have taken, and at most that over the shortest.
	shortest, longest := time.Hour, time.Duration(0)
	for interval := 1; interval <= 6; interval++ {
		time.Sleep(200 * time.Millisecond)
		last = grow(r, program, 1)
		_, hasRate := last.Metric(profile.MemoryGrowth)
		assert.Equal(t, interval >= 3, hasRate, interval)
		shortest, longest = min(shortest, last.Length), max(longest, last.Length)
	}
	rate, _ := last.Metric(profile.MemoryGrowth)
	assert.Greater(t, rate, 0.7*stepBytes/longest.Seconds())
	assert.Less(t, rate, 1.3*stepBytes/shortest.Seconds())
	_, hasTime := last.Metric(profile.MemoryTimeToLimit)
	assert.True(t, hasTime)
	assert.Contains(t, last.Advice(), "Its allocator is not probed")

	for range 6 {
		last = r.Take()
	}
	rate, hasRate := last.Metric(profile.MemoryGrowth)
	_, hasTime = last.Metric(profile.MemoryTimeToLimit)
	assert.Equal(t, []any{0.0, true, false}, []any{rate, hasRate, hasTime})
}

func TestOfAWholeHostOnlyWhatIsLargeOrGrowsIsReported(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	small, large := workload.Start(t, "regions-glibc", "pool", stepKiB), workload.Start(t, "regions-glibc", "pool", 140<<10)
	growing := workload.Start(t, "regions-glibc", "mappings", stepKiB)
	small.Step()
	large.Step()
	r := rig.Start(t, rig.WatchMemory(config.StacksWhileGrowing))
	grow(r, growing, 18)
	f := r.Take()
	assert.Empty(t, f.Of(small.PID).Processes)
	assert.InEpsilon(t, 140<<20, f.Of(large.PID).Regions(profile.MemoryResident)[profile.RegionMapped], 0.02)
	assert.Positive(t, f.Of(growing.PID).Under("mmap_leak_space", "keep_mapping"))
}

func TestStacksOfTheHeapExplainItsGrowthAndNoOther(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "blocks_among_mappings", stepKiB)
	r := rig.Start(t, rig.ExactHeap, rig.WatchMemory(config.StacksNever), rig.PIDs(program))
	f := grow(r, program, 6)
	assert.InEpsilon(t, 3*stepBytes, f.Regions(profile.MemoryExplained)[profile.RegionMalloc], 0.05)
	unexplained, _ := f.Metric(profile.MemoryUnexplained)
	assert.InEpsilon(t, 3*stepBytes, unexplained, 0.05)
	assert.Contains(t, f.Advice(), "The mapped region grew by 6.0 MiB, which no stack accounts for")
}

func TestFragmentationIsNoLeakAndIsPlacedInMalloc(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "fragments", 20<<10)
	r := rig.Start(t, rig.LeaksByGrowth, rig.ExactHeap, rig.WatchMemory(config.StacksIfIncluded), rig.PIDs(program), func(c *rig.Settings) { c.Leak.RequireGrowth = true })
	f := grow(r, program, 6)
	assert.Zero(t, f.Under("leak_space")+f.Under("mmap_leak_space"))
	assert.InEpsilon(t, 20<<20, f.Regions(profile.MemoryResident)[profile.RegionMalloc], 0.05)
	assert.Contains(t, f.Advice(), "fragmentation")
}

func TestWhatGrowsOutsideTheAddressSpaceIsNamed(t *testing.T) {
	watch := func(scenario string, size int) rig.Figures {
		program := workload.Start(t, "regions-glibc", scenario, size)
		program.Step()
		return grow(rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program)), program, 7)
	}
	f := watch("pipes", 10)
	pipes, _ := f.Metrics().Part(profile.Descriptors, "pipe")
	assert.InDelta(t, 160, pipes, 4, "its standard streams may be pipes too")
	assert.Contains(t, f.Advice(), "mostly of the kind pipe")

	f = watch("threads", stepKiB)
	threads, _ := f.Metric(profile.Threads)
	assert.InDelta(t, 65, threads, 0)
	assert.Contains(t, f.Advice(), "Threads pile up")
	assert.Contains(t, watch("unjoined", stepKiB).Advice(), "never joined")
	assert.Regexp(t, "files on tmpfs grow .* --kernel-heap", watch("tmpfs_file", 8*stepKiB).Advice())
}

func TestGrowthThatNothingExplainsIsLoggedOnce(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "global_array", stepKiB)
	r := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program), func(c *rig.Settings) { c.CollectionInterval = 1 })
	grow(r, program, 10)
	require.Len(t, r.Logged("A process keeps growing", "advice"), 1)
	assert.Contains(t, fmt.Sprint(r.Logged("A process keeps growing", "advice")), "The data region")
}

//test:arm64
func TestAnExitIsToldFromASignal(t *testing.T) {
	exits, killed, goesOn := workload.Start(t, "regions-glibc", "pool", 4), workload.Start(t, "regions-glibc", "killed", int(syscall.SIGKILL)), workload.Start(t, "regions-glibc", "pool", 4)
	r := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(exits, killed, goesOn))
	exits.Exit()
	killed.Resume()
	ends := map[int]profile.End{}
	r.Until(time.Millisecond, func(f rig.Figures) bool {
		for _, p := range f.Processes {
			ends[p.PID] = p.Metrics.End()
		}
		return ends[killed.PID] != ""
	})
	assert.Equal(t, map[int]profile.End{exits.PID: profile.EndExit, killed.PID: profile.EndSignal, goesOn.PID: ""}, ends)
}
