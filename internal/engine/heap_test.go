package engine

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
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// allocators leaves two under emulation, where each takes seconds to attach to and
// what is tested is the kernel.
func allocators(names ...string) []string { return names[:sized(len(names), 2)] }

// forEachAllocator runs scenarios of heap.c. One profiler serves them all, as
// loading it is slow under emulation.
func forEachAllocator(t *testing.T, args []any, check func(*testing.T, *workload.Program, func() figures)) {
	programs := map[string]*workload.Program{}
	options := []option{exactHeap}
	for _, name := range allocators("glibc", "musl", "jemalloc", "tcmalloc", "mimalloc", "static") {
		programs[name] = workload.Start(t, "heap-"+name, args...)
		options = append(options, pids(programs[name]))
	}
	r := start(t, options...)
	for name, program := range programs {
		t.Run(name, func(t *testing.T) {
			check(t, program, func() figures {
				program.Finish()
				f := r.take().of(program.PID)
				require.Empty(t, f.lost())
				return f
			})
		})
	}
}

func TestEveryAllocatorFunctionIsCountedOnceWithItsCaller(t *testing.T) {
	forEachAllocator(t, []any{"family"}, func(t *testing.T, _ *workload.Program, finish func() figures) {
		heap := finish()
		live, allocated, blocks := map[string]int{}, map[string]int{}, map[string]int{}
		for i, name := range []string{"by_malloc", "by_calloc", "by_aligned_alloc", "by_memalign", "by_valloc", "by_posix_memalign"} {
			live[name], allocated[name], blocks[name] = 640*(i+1), 640*(i+1)+64, 2
		}
		assert.Equal(t, live, heap.byLeaf("inuse_space"))
		assert.Equal(t, live, heap.byLeaf("leak_space"))
		assert.Equal(t, allocated, heap.byLeaf("alloc_space"))
		assert.Equal(t, blocks, heap.byLeaf("alloc_objects"))
		assert.Equal(t, 12, heap.under("alloc_objects", "family", "main"))
		for name, want := range map[profile.MetricName]float64{
			profile.HeapAllocated: 640*21 + 64*6, profile.HeapAllocations: 12, profile.HeapInUse: 640 * 21, profile.HeapLeaked: 640 * 21,
		} {
			got, _ := heap.metric(name)
			assert.InDelta(t, want, got, 0, name)
		}
	})
}

func TestPvallocCountsTheBytesAskedFor(t *testing.T) {
	heap := record(t, workload.Start(t, "heap-glibc", "pvalloc"), exactHeap)
	assert.Equal(t, map[string]int{"by_pvalloc": 5000}, heap.byLeaf("inuse_space"))
}

func TestFailedAllocationsRecordNothing(t *testing.T) {
	forEachAllocator(t, []any{"failures"}, func(t *testing.T, _ *workload.Program, finish func() figures) {
		heap := finish()
		assert.Equal(t, map[string]int{"kept": 100}, heap.byLeaf("alloc_space"))
		assert.Equal(t, map[string]int{"kept": 100}, heap.byLeaf("inuse_space"))
	})
}

func TestReallocKeepsTheOldBlockOnlyOnFailure(t *testing.T) {
	forEachAllocator(t, []any{"resizes"}, func(t *testing.T, _ *workload.Program, finish func() figures) {
		heap := finish()
		assert.Equal(t, map[string]int{"kept": 700, "resize_moves": 3000000, "resize_shrinks": 4000, "resize_from_null": 900}, heap.byLeaf("inuse_space"))
		assert.Equal(t, 4, heap.under("inuse_objects"))
		assert.Equal(t, 700+3000000+4000+900+16+5000+300+50, heap.under("alloc_space"))
	})
}

func TestNestedCallsAreCountedOnce(t *testing.T) {
	forEachAllocator(t, []any{"nested"}, func(t *testing.T, _ *workload.Program, finish func() figures) {
		heap := finish()
		assert.Equal(t, 400, heap.under("alloc_space", "first_call"))
		assert.Equal(t, 64<<20, heap.under("alloc_space", "kept"))
		assert.Equal(t, 1, heap.byLeaf("alloc_objects")["by_calloc"])
	})
}

func TestThreadsThatFreeEachOthersBlocksLeaveNone(t *testing.T) {
	rounds := sized(500, 50)
	forEachAllocator(t, []any{"balanced", rounds}, func(t *testing.T, _ *workload.Program, finish func() figures) {
		heap := finish()
		assert.Equal(t, 30*rounds*48, heap.under("alloc_space", "dropped"))
		assert.Zero(t, heap.under("inuse_space", "dropped"))
	})
}

func TestRandomCallsMatchTheProgramsOwnLedger(t *testing.T) {
	for seed := range sized(3, 1) {
		forEachAllocator(t, []any{"ledger", seed}, func(t *testing.T, program *workload.Program, finish func() figures) {
			want := program.StepInts()
			heap := finish()
			got := []int64{
				int64(heap.byLeaf("alloc_space")["random_calls"]),
				int64(heap.byLeaf("alloc_objects")["random_calls"]),
				int64(heap.byLeaf("inuse_space")["random_calls"]),
			}
			assert.Equal(t, want, got, "seed %d", seed)
		})
	}
}

// With full preemption, as in the VM, threads are switched in the middle of the
// BPF programs, while CPU samples interrupt them.
func TestPreemptedProbesDoNotMixUpTheirStacks(t *testing.T) {
	rounds := sized(3000, 600)
	program := workload.Start(t, "heap-glibc", "balanced", rounds)
	heap := record(t, program, exactHeap, withCPU, func(c *settings) { c.Limits.RingBytes = 64 << 20 })
	require.Empty(t, heap.lost())
	assert.Equal(t, 30*rounds, heap.under("alloc_objects", "dropped", "exchange"))
	assert.Zero(t, heap.under("inuse_objects", "dropped"))
}

func TestSampledTotalsAreUnbiased(t *testing.T) {
	// Each small site gives at least 2,000 samples: 10% is over four standard deviations.
	const rounds = 40000
	heap := record(t, workload.Start(t, "heap-glibc", "mixed", rounds), exactHeap, func(c *settings) { c.Heap.SampleBytes = 2000 })
	assert.InEpsilon(t, rounds*1000, heap.under("alloc_space", "dropped"), 0.1)
	assert.InEpsilon(t, rounds*100, heap.under("inuse_space", "kept"), 0.1)
	assert.InEpsilon(t, rounds, heap.under("inuse_objects", "kept"), 0.1)
	assert.Equal(t, rounds*1000, heap.under("alloc_space", "by_malloc"), "blocks above the sampling period are exact")
	assert.Less(t, heap.health.Stacks["heap"], int64(rounds))
}

func TestSizeFiltersIncludeTheirBounds(t *testing.T) {
	heap := record(t, workload.Start(t, "heap-glibc", "family"), exactHeap, func(c *settings) { c.Heap.MinSize, c.Heap.MaxSize = 1280, 1920 })
	assert.Equal(t, map[string]int{"by_calloc": 1280, "by_aligned_alloc": 1920}, heap.byLeaf("alloc_space"))
}

func TestYoungBlocksAreNotLeaks(t *testing.T) {
	heap := record(t, workload.Start(t, "heap-glibc", "hoard", 10), exactHeap, func(c *settings) { c.Leak.MinAge = config.Duration(time.Hour) })
	assert.Equal(t, 240, heap.under("inuse_space"))
	leaked, sent := heap.metric(profile.HeapLeaked)
	assert.True(t, sent)
	assert.Zero(t, leaked)
}

func TestAllocatedCoversTheIntervalAndItsMetricAccumulates(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hold_then_free", 10)
	r := start(t, exactHeap, pids(program))
	program.Step()
	assert.Equal(t, 320, r.take().under("alloc_space"))
	program.Finish()
	heap := r.take()
	assert.Zero(t, heap.under("alloc_space")+heap.under("inuse_space"))
	allocated, _ := heap.metric(profile.HeapAllocated)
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

	r := start(t, exactHeap, pids(first, second))
	require.Equal(t, first.Step(), second.Step())
	heap := r.take()
	assert.Equal(t, 123, heap.of(first.PID).under("inuse_space"))
	assert.Equal(t, 123, heap.of(second.PID).under("inuse_space"))
}

func TestAnExitedProcessGetsOneLastSnapshot(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hoard", 10)
	r := start(t, exactHeap, pids(program))
	program.Finish()
	program.Exit()
	last := r.take()
	require.Len(t, last.processes, 1)
	assert.False(t, last.processes[0].Until.IsZero())
	assert.Equal(t, map[string]int{"kept": 240}, last.byLeaf("inuse_space"))
	assert.Empty(t, r.take().processes)
}

func TestShortLivedBlocks(t *testing.T) {
	for byFree, leaf := range map[bool]string{false: "dropped", true: "release_early"} {
		t.Run(leaf, func(t *testing.T) {
			heap := record(t, workload.Start(t, "heap-glibc", "lifetimes", 1100), exactHeap, func(c *settings) {
				c.ShortLived = shortLived(time.Second, byFree)
			})
			assert.Equal(t, map[string]int{leaf: 700}, heap.byLeaf("short_lived_space"))
			assert.Equal(t, 10, heap.under("short_lived_objects", "lifetimes", "main"))
			count, _ := heap.metric(profile.HeapShortLived)
			assert.InDelta(t, 10, count, 0)
		})
	}
}

func TestMappingsAreRangesApartFromTheAllocators(t *testing.T) {
	heap := record(t, workload.Start(t, "mappings", "ranges"), exactHeap, func(c *settings) { c.Heap.Mmap = true })
	pages := func(counts map[string]int) map[string]int {
		for name := range counts {
			counts[name] *= os.Getpagesize()
		}
		return counts
	}
	assert.Equal(t, pages(map[string]int{"whole": 3, "punched": 7, "overlaid": 16, "overlay": 4, "under_file": 5, "remapped": 111}),
		heap.byLeaf("mmap_inuse_space"))
	assert.Equal(t, (3+5+10+20+4+6+2+100+50+11)*os.Getpagesize(), heap.under("mmap_alloc_space"))
	assert.Equal(t, 8<<20, heap.byLeaf("inuse_space")["ranges"])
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
	r := start(t, exactHeap, ownChildren, func(c *settings) { c.Leak.RequireGrowth = true })
	var programs []*workload.Program
	for _, c := range cases {
		cmd := workload.Command(t, "growth")
		cmd.Args = append(cmd.Args, c.patterns...)
		r.stalled(func() { programs = append(programs, workload.StartCommand(t, cmd)) })
	}
	r.settle()
	for step := 1; step <= 16; step++ {
		for _, program := range programs {
			program.Step()
		}
		heap := r.take()
		for i, c := range cases {
			var named []string
			for name := range heap.of(programs[i].PID).byLeaf("leak_space") {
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
