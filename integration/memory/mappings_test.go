package memory_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func follow(t *testing.T, allocator, scenario string, options ...rig.Option) (*rig.Recorder, *workload.Program) {
	program := workload.Start(t, "regions-"+allocator, scenario, stepKiB)
	return rig.Start(t, append(options, rig.WatchMemory(config.StacksIfIncluded), rig.PIDs(program))...), program
}

//test:arm64
func TestMappingsThatKeepGrowingAreALeakOfTheirCreator(t *testing.T) {
	for _, c := range []struct {
		scenario, function string
		region             profile.Region
	}{
		{"mappings", "keep_mapping", profile.RegionMapped},
		{"remapping", "remapping", profile.RegionMapped},
		{"memfd", "keep_shared", profile.RegionShared},
		{"segments", "keep_segment", profile.RegionShared},
		{"threads", "start_thread", profile.RegionStacks},
		{"large_blocks", "keep_large_block", profile.RegionMalloc},
	} {
		t.Run(c.scenario, func(t *testing.T) {
			r, program := follow(t, "glibc", c.scenario)
			f := grow(r, program, 8)
			// What the last interval added is not old yet.
			assert.InEpsilon(t, 7*stepBytes, f.ByLeaf("mmap_leak_space")[c.function], 0.05, "%v", f.ByLeaf("mmap_leak_space"))
			assert.Equal(t, f.Under("mmap_leak_space"), f.Under("mmap_leak_space", c.function, "main", c.region.Frame()))
			assert.InEpsilon(t, 8*stepBytes, f.Under("resident_space", c.function, c.region.Frame()), 0.05)
			unexplained, _ := f.Metric(profile.MemoryUnexplained)
			assert.Less(t, unexplained, 0.25*stepBytes)
			assert.Empty(t, f.Lost())
		})
	}
}

func TestThreadsThatAreNeverJoinedAreALeakOfTheCallerOfPthreadCreate(t *testing.T) {
	r, program := follow(t, "glibc", "unjoined")
	f := grow(r, program, 8)
	// They come fast enough to be sampled.
	assert.InEpsilon(t, f.Regions(profile.MemoryChange)[profile.RegionStacks], f.ByLeaf("mmap_leak_space")["start_thread"], 0.4)
}

func TestALeakOfMappingsIsExactBesideAFloodOfThemInABusyProcess(t *testing.T) {
	r, program := follow(t, "glibc", "mappings_while_busy", rig.Budgeted, func(c *rig.Settings) { c.Leak.MinAge = 1 })
	f := grow(r, program, 8)
	assert.False(t, f.HasInUse(), "it is to be too busy for full tracing")
	assert.Equal(t, map[string]int{"keep_mapping": 7 * stepBytes}, f.ByLeaf("mmap_leak_space"))
	assert.Less(t, f.Health.Stacks["mappings"], int64(8*8*500/3), "the flood is to be sampled")
}

func TestAFixedRegionThatFillsIsNoLeak(t *testing.T) {
	for scenario, region := range map[string]profile.Region{"pool": profile.RegionMapped, "shared_pool": profile.RegionShared, "global_array": profile.RegionData} {
		t.Run(scenario, func(t *testing.T) {
			r, program := follow(t, "glibc", scenario)
			f := grow(r, program, 10)
			assert.Zero(t, f.Under("mmap_leak_space"))
			assert.InEpsilon(t, 256<<20-10*stepBytes, f.Regions(profile.MemoryRoom)[region], 0.02)
			assert.Contains(t, f.Advice(), "is filling")
		})
	}
}

func TestGrowthThatWillNotStopIsNotCalledFilling(t *testing.T) {
	for _, scenario := range []string{"leak_beside_buffer", "doubling"} {
		r, program := follow(t, "glibc", scenario)
		f := grow(r, program, 31)
		_, hasTime := f.Metric(profile.MemoryTimeToLimit)
		assert.True(t, hasTime, scenario)
		assert.NotContains(t, f.Advice(), "filling", scenario)
	}
}

//test:arm64
//test:slow
func TestABlockThatDoublesIsALeakOfTheLineThatFillsIt(t *testing.T) {
	r, program := follow(t, "glibc", "doubling")
	steps := 0
	f := r.Until(300*time.Millisecond, func(f rig.Figures) bool { // Faults are sampled by time.
		program.Step()
		steps++
		return f.Under("mmap_leak_space", "touch", "doubling") > 0
	})
	assert.Less(t, steps, 16, "four doublings would take longer")
	assert.Equal(t, f.Under("mmap_leak_space"), f.Under("mmap_leak_space", "touch"), "it is to be reported once")
	assert.InDelta(t, (steps-2)*stepBytes, f.Under("mmap_leak_space"), 0.5*stepBytes)
}

func TestAFullPoolOfMappingsThatTurnsOverIsNoLeak(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "rotating", 1024)
	program.Step()
	r := rig.Start(t, rig.WatchMemory(config.StacksIfIncluded), rig.PIDs(program))
	for range 20 {
		require.Zero(t, grow(r, program, 1).Under("mmap_leak_space"))
	}
	assert.Equal(t, 64*256<<10, r.Take().Under("resident_space", "rotating"))
}

func TestTheStackThatMapsAnArenaIsNotBlamed(t *testing.T) {
	for _, allocator := range []string{"jemalloc", "musl"} {
		r, program := follow(t, allocator, "small_blocks")
		f := grow(r, program, 8)
		assert.Zero(t, f.Under("mmap_leak_space"), allocator)
		assert.Less(t, f.Under("resident_space", "keep_small_blocks"), stepBytes/10, allocator)
	}
}

func TestEachLeakedByteIsInOneProfile(t *testing.T) {
	byGrowth := func(c *rig.Settings) { c.Leak.RequireGrowth, c.Heap.Mmap = true, true }
	r, program := follow(t, "glibc", "blocks_among_mappings", rig.ExactHeap, byGrowth)
	f := grow(r, program, 8)
	assert.InEpsilon(t, 4*stepBytes, f.Under("leak_space", "keep_large_block"), 0.01)
	assert.Equal(t, map[string]int{"keep_mapping": 4 * stepBytes}, f.ByLeaf("mmap_leak_space"))
}

func TestTheProgramsOnMappingsAreAttachedOnlyWhileSomethingGrows(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "mappings", stepKiB)
	r := rig.Start(t, rig.WatchMemory(config.StacksWhileGrowing), rig.PIDs(program))
	links := func() (count int) {
		targets, err := filepath.Glob("/proc/self/fd/*")
		require.NoError(t, err)
		for _, fd := range targets {
			if target, _ := os.Readlink(fd); strings.Contains(target, "bpf_link") {
				count++
			}
		}
		return count
	}
	for range 5 {
		r.Take()
	}
	idle := links()
	assert.Positive(t, grow(r, program, 18).Under("mmap_leak_space", "keep_mapping"))
	assert.Greater(t, links(), idle)
	last := r.Until(0, func(rig.Figures) bool { return links() == idle })
	assert.Zero(t, last.Under("mmap_leak_space"))
}

func TestAnEarlyCollectionGivesNoVerdict(t *testing.T) {
	r, program := follow(t, "glibc", "blocks_among_mappings", rig.ExactHeap, func(c *rig.Settings) { c.Leak.RequireGrowth = true })
	for step := 1; step <= 8; step++ {
		program.Step()
		snapshot, _, err := r.CollectEarly(t.Context())
		require.NoError(t, err)
		f := rig.Figures{Processes: snapshot.Processes}
		assert.InEpsilon(t, step*stepBytes/2, f.Under("inuse_space", "keep_large_block"), 0.01)
		assert.Zero(t, f.Under("leak_space")+f.Under("mmap_leak_space"))
	}
}
