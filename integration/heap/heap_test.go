package heap_test

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// allocators leaves two under emulation, where each takes seconds to attach to and
// what is tested is the kernel.
func allocators(names ...string) []string { return names[:rig.Sized(len(names), 2)] }

// forEachAllocator runs scenarios of heap.c. One profiler serves them all, as
// loading it is slow under emulation.
func forEachAllocator(t *testing.T, args []any, check func(*testing.T, *workload.Program, func() rig.Figures)) {
	programs := map[string]*workload.Program{}
	options := []rig.Option{rig.ExactHeap}
	for _, name := range allocators("glibc", "musl", "jemalloc", "tcmalloc", "mimalloc", "static") {
		programs[name] = workload.Start(t, "heap-"+name, args...)
		options = append(options, rig.PIDs(programs[name]))
	}
	r := rig.Start(t, options...)
	for name, program := range programs {
		t.Run(name, func(t *testing.T) {
			check(t, program, func() rig.Figures {
				program.Finish()
				f := r.Take().Of(program.PID)
				require.Empty(t, f.Lost())
				return f
			})
		})
	}
}

//test:arm64
func TestEveryAllocatorFunctionIsCountedOnceWithItsCaller(t *testing.T) {
	forEachAllocator(t, []any{"family"}, func(t *testing.T, _ *workload.Program, finish func() rig.Figures) {
		heap := finish()
		live, allocated, blocks := map[string]int{}, map[string]int{}, map[string]int{}
		for i, name := range []string{"by_malloc", "by_calloc", "by_aligned_alloc", "by_memalign", "by_valloc", "by_posix_memalign"} {
			live[name], allocated[name], blocks[name] = 640*(i+1), 640*(i+1)+64, 2
		}
		assert.Equal(t, live, heap.ByLeaf("inuse_space"))
		assert.Equal(t, live, heap.ByLeaf("leak_space"))
		assert.Equal(t, allocated, heap.ByLeaf("alloc_space"))
		assert.Equal(t, blocks, heap.ByLeaf("alloc_objects"))
		assert.Equal(t, 12, heap.Under("alloc_objects", "family", "main"))
		for name, want := range map[profile.MetricName]float64{
			profile.HeapAllocated: 640*21 + 64*6, profile.HeapAllocations: 12, profile.HeapInUse: 640 * 21, profile.HeapLeaked: 640 * 21,
		} {
			got, _ := heap.Metric(name)
			assert.InDelta(t, want, got, 0, name)
		}
	})
}

func TestPvallocCountsTheBytesAskedFor(t *testing.T) {
	heap := rig.Record(t, workload.Start(t, "heap-glibc", "pvalloc"), rig.ExactHeap)
	assert.Equal(t, map[string]int{"by_pvalloc": 5000}, heap.ByLeaf("inuse_space"))
}

func TestFailedAllocationsRecordNothing(t *testing.T) {
	forEachAllocator(t, []any{"failures"}, func(t *testing.T, _ *workload.Program, finish func() rig.Figures) {
		heap := finish()
		assert.Equal(t, map[string]int{"kept": 100}, heap.ByLeaf("alloc_space"))
		assert.Equal(t, map[string]int{"kept": 100}, heap.ByLeaf("inuse_space"))
	})
}

func TestReallocKeepsTheOldBlockOnlyOnFailure(t *testing.T) {
	forEachAllocator(t, []any{"resizes"}, func(t *testing.T, _ *workload.Program, finish func() rig.Figures) {
		heap := finish()
		assert.Equal(t, map[string]int{"kept": 700, "resize_moves": 3000000, "resize_shrinks": 4000, "resize_from_null": 900}, heap.ByLeaf("inuse_space"))
		assert.Equal(t, 4, heap.Under("inuse_objects"))
		assert.Equal(t, 700+3000000+4000+900+16+5000+300+50, heap.Under("alloc_space"))
	})
}

func TestNestedCallsAreCountedOnce(t *testing.T) {
	forEachAllocator(t, []any{"nested"}, func(t *testing.T, _ *workload.Program, finish func() rig.Figures) {
		heap := finish()
		assert.Equal(t, 400, heap.Under("alloc_space", "first_call"))
		assert.Equal(t, 64<<20, heap.Under("alloc_space", "kept"))
		assert.Equal(t, 1, heap.ByLeaf("alloc_objects")["by_calloc"])
	})
}

func TestThreadsThatFreeEachOthersBlocksLeaveNone(t *testing.T) {
	rounds := rig.Sized(500, 50)
	forEachAllocator(t, []any{"balanced", rounds}, func(t *testing.T, _ *workload.Program, finish func() rig.Figures) {
		heap := finish()
		assert.Equal(t, 30*rounds*48, heap.Under("alloc_space", "dropped"))
		assert.Zero(t, heap.Under("inuse_space", "dropped"))
	})
}

func TestRandomCallsMatchTheProgramsOwnLedger(t *testing.T) {
	for seed := range rig.Sized(3, 1) {
		forEachAllocator(t, []any{"ledger", seed}, func(t *testing.T, program *workload.Program, finish func() rig.Figures) {
			want := program.StepInts()
			heap := finish()
			got := []int64{
				int64(heap.ByLeaf("alloc_space")["random_calls"]),
				int64(heap.ByLeaf("alloc_objects")["random_calls"]),
				int64(heap.ByLeaf("inuse_space")["random_calls"]),
			}
			assert.Equal(t, want, got, "seed %d", seed)
		})
	}
}

// With full preemption, as in the VM, threads are switched in the middle of the
// BPF programs, while CPU samples interrupt them.
func TestPreemptedProbesDoNotMixUpTheirStacks(t *testing.T) {
	rounds := rig.Sized(3000, 600)
	program := workload.Start(t, "heap-glibc", "rehearsed", rounds)
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.LargeRing, rig.PIDs(program))
	// The rules are cached first. The 30 threads would starve the reader, and fill the ring with copies of stacks.
	program.Step()
	r.Take()
	program.Finish()
	heap := r.Take()
	require.Empty(t, heap.Lost())
	cut, _ := heap.Cut("alloc_objects")
	assert.Equal(t, 30*rounds, heap.Under("alloc_objects", "dropped", "exchange"), cut)
	assert.Zero(t, heap.Under("inuse_objects", "dropped"))
}

func TestSampledTotalsAreUnbiased(t *testing.T) {
	// Each small site gives at least 2,000 samples: 10% is over four standard deviations.
	const rounds = 40000
	heap := rig.Record(t, workload.Start(t, "heap-glibc", "mixed", rounds), rig.ExactHeap, func(c *rig.Settings) { c.Heap.SampleBytes = 2000 })
	assert.InEpsilon(t, rounds*1000, heap.Under("alloc_space", "dropped"), 0.1)
	assert.InEpsilon(t, rounds*100, heap.Under("inuse_space", "kept"), 0.1)
	assert.InEpsilon(t, rounds, heap.Under("inuse_objects", "kept"), 0.1)
	assert.Equal(t, rounds*1000, heap.Under("alloc_space", "by_malloc"), "blocks above the sampling period are exact")
	assert.Less(t, heap.Health.Stacks["heap"], int64(rounds))
}

func TestSizeFiltersIncludeTheirBounds(t *testing.T) {
	heap := rig.Record(t, workload.Start(t, "heap-glibc", "family"), rig.ExactHeap, func(c *rig.Settings) { c.Heap.MinSize, c.Heap.MaxSize = 1280, 1920 })
	assert.Equal(t, map[string]int{"by_calloc": 1280, "by_aligned_alloc": 1920}, heap.ByLeaf("alloc_space"))
}

func TestYoungBlocksAreNotLeaks(t *testing.T) {
	heap := rig.Record(t, workload.Start(t, "heap-glibc", "hoard", 10), rig.ExactHeap, func(c *rig.Settings) { c.Leak.MinAge = config.Duration(time.Hour) })
	assert.Equal(t, 240, heap.Under("inuse_space"))
	leaked, sent := heap.Metric(profile.HeapLeaked)
	assert.True(t, sent)
	assert.Zero(t, leaked)
}

func TestAllocatedCoversTheIntervalAndItsMetricAccumulates(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hold_then_free", 10)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	program.Step()
	assert.Equal(t, 320, r.Take().Under("alloc_space"))
	program.Finish()
	heap := r.Take()
	assert.Zero(t, heap.Under("alloc_space")+heap.Under("inuse_space"))
	allocated, _ := heap.Metric(profile.HeapAllocated)
	assert.InDelta(t, 320, allocated, 0)
}

func TestTwoProcessesWithTheSameAddressAreKeptApart(t *testing.T) {
	// Children inherit the personality of the thread that starts them.
	const addrNoRandomize = 0x40000
	runtime.LockOSThread()
	before, _, errno := unix.Syscall(unix.SYS_PERSONALITY, addrNoRandomize, 0, 0)
	require.Zero(t, errno)
	first, second := workload.Start(t, "heap-static", "address"), workload.Start(t, "heap-static", "address")
	_, _, _ = unix.Syscall(unix.SYS_PERSONALITY, before, 0, 0)
	runtime.UnlockOSThread()

	r := rig.Start(t, rig.ExactHeap, rig.PIDs(first, second))
	require.Equal(t, first.Step(), second.Step())
	heap := r.Take()
	assert.Equal(t, 123, heap.Of(first.PID).Under("inuse_space"))
	assert.Equal(t, 123, heap.Of(second.PID).Under("inuse_space"))
}

func TestAnExitedProcessGetsOneLastSnapshot(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hoard", 10)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	program.Finish()
	program.Exit()
	last := r.Take()
	require.Len(t, last.Processes, 1)
	assert.False(t, last.Processes[0].Until.IsZero())
	assert.Equal(t, map[string]int{"kept": 240}, last.ByLeaf("inuse_space"))
	assert.Empty(t, r.Take().Processes)
}

func TestShortLivedBlocks(t *testing.T) {
	for byFree, leaf := range map[bool]string{false: "dropped", true: "release_early"} {
		t.Run(leaf, func(t *testing.T) {
			heap := rig.Record(t, workload.Start(t, "heap-glibc", "lifetimes", 1100), rig.ExactHeap, func(c *rig.Settings) {
				c.ShortLived = rig.ShortLived(time.Second, byFree)
			})
			assert.Equal(t, map[string]int{leaf: 700}, heap.ByLeaf("short_lived_space"))
			assert.Equal(t, 10, heap.Under("short_lived_objects", "lifetimes", "main"))
			count, _ := heap.Metric(profile.HeapShortLived)
			assert.InDelta(t, 10, count, 0)
		})
	}
}

func TestMappingsAreRangesApartFromTheAllocators(t *testing.T) {
	heap := rig.Record(t, workload.Start(t, "mappings", "ranges"), rig.ExactHeap, func(c *rig.Settings) { c.Heap.Mmap = true })
	pages := func(counts map[string]int) map[string]int {
		for name := range counts {
			counts[name] *= os.Getpagesize()
		}
		return counts
	}
	assert.Equal(t, pages(map[string]int{"whole": 3, "punched": 7, "overlaid": 16, "overlay": 4, "under_file": 5, "remapped": 111}),
		heap.ByLeaf("mmap_inuse_space"))
	assert.Equal(t, (3+5+10+20+4+6+2+100+50+11)*os.Getpagesize(), heap.Under("mmap_alloc_space"))
	assert.Equal(t, 8<<20, heap.ByLeaf("inuse_space")["ranges"])
}

func TestLeaksAreToldFromCachesInALiveProcess(t *testing.T) {
	cases := []struct{ patterns, leaks []string }{
		{[]string{"steady"}, []string{"steady"}},
		{[]string{"bursts", "table", "queue"}, []string{"bursts"}},
		{[]string{"random_cache"}, nil},
		{[]string{"fifo_cache"}, nil},
		{[]string{"fifo_cache", "random_cache", "steady"}, []string{"steady"}},
	}
	// The programs take their first step before the probes are attached.
	r := rig.Start(t, rig.ExactHeap, rig.OwnChildren, func(c *rig.Settings) { c.Leak.RequireGrowth = true })
	var programs []*workload.Program
	for _, c := range cases {
		cmd := workload.Command(t, "growth")
		cmd.Args = append(cmd.Args, c.patterns...)
		r.Stalled(func() { programs = append(programs, workload.StartCommand(t, cmd)) })
	}
	r.Settle()
	for step := 1; step <= 16; step++ {
		for _, program := range programs {
			program.Step()
		}
		heap := r.Take()
		for i, c := range cases {
			var named []string
			for name := range heap.Of(programs[i].PID).ByLeaf("leak_space") {
				named = append(named, name)
			}
			context := fmt.Sprint(c.patterns, " at step ", step)
			assert.Subset(t, c.leaks, named, context)
			if step >= 10 || step >= 5 && c.patterns[0] != "bursts" {
				assert.Equal(t, c.leaks, named, context)
			}
		}
	}
}
