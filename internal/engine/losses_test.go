package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestAColdBurstLosesNoByte(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hoard", 10000)
	r := start(t, exactHeap, pids(program), func(c *settings) { c.Limits.RingBytes = 0 })
	// At its worst, nothing is read until the burst is over.
	r.stalled(program.Finish)
	heap := r.take()
	assert.Empty(t, heap.lost())
	assert.Equal(t, map[string]int{"kept": 240000}, heap.byLeaf("inuse_space"))
	assert.Positive(t, heap.health.IncompleteStacks["ring_full"])
}

func TestLostFreesAreCountedAndLeaveNoFalseLeak(t *testing.T) {
	program, flood := workload.Start(t, "heap-glibc", "hold_then_free", 400), workload.Start(t, "heap-glibc", "hoard", 5000)
	r := start(t, exactHeap, pids(program, flood), func(c *settings) { c.Limits.RingBytes = 256 << 10 })
	program.Step()
	require.Equal(t, 400, r.take().under("inuse_objects"))
	r.stalled(func() {
		flood.Finish()
		program.Finish()
	})
	heap := r.take().of(program.PID)
	assert.Positive(t, heap.health.Lost["free"])
	require.ErrorContains(t, heap.health.Trouble, "free")
	assert.Zero(t, heap.under("leak_space"))
}

func TestLostAllocationsAreCountedExactly(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hold_then_free", 5000)
	r := start(t, exactHeap, pids(program), func(c *settings) { c.Limits.RingBytes = 256 << 10 })
	r.stalled(func() { program.Step() })
	heap := r.take()
	assert.Positive(t, heap.health.Lost["allocation"])
	assert.EqualValues(t, 5000, int64(heap.under("inuse_objects"))+heap.health.Lost["allocation"])
}

func TestAGreedyProcessLeavesRoomForOthers(t *testing.T) {
	greedy, modest := workload.Start(t, "heap-glibc", "hold_then_free", 3000), workload.Start(t, "heap-glibc", "hoard", 150)
	r := start(t, exactHeap, pids(greedy, modest), func(c *settings) { c.Limits.LiveBlocks = 1000 })
	greedy.Step()
	modest.Finish()
	heap := r.take()
	assert.Equal(t, 150, heap.of(modest.PID).under("inuse_objects"))
	assert.Equal(t, 750, heap.of(greedy.PID).under("inuse_objects"))
	assert.Equal(t, 3000, heap.of(greedy.PID).under("alloc_objects"))
	assert.Equal(t, map[string]int64{"live_blocks_full": 2250}, heap.lost())

	greedy.Finish()
	assert.Zero(t, r.take().of(greedy.PID).under("leak_space"))
}

func TestTwentyThousandStacksStayDistinct(t *testing.T) {
	count := sized(20000, 1000)
	program := workload.Start(t, "heap-glibc", "distinct_stacks", count)
	r := start(t, exactHeap, pids(program))
	for program.Step() != "done" {
		r.settle()
	}
	heap := r.take()
	distinct := len(heap.samples("inuse_objects"))
	assert.Equal(t, count, distinct)
	assert.Equal(t, count, heap.under("inuse_objects", "kept", "distinct_stacks", "main"))
}

func TestStacksBeyondTheBudgetAreCountedAndNeverLeaks(t *testing.T) {
	heap := record(t, workload.Start(t, "heap-glibc", "distinct_stacks", 2000), exactHeap, func(c *settings) { c.Limits.CacheBytes = 512 << 10 })
	merged := heap.under("inuse_objects", "[too many stacks]")
	assert.Positive(t, merged)
	assert.Equal(t, 2000, heap.under("inuse_objects"))
	assert.EqualValues(t, merged, heap.health.Lost["stack_table_full"])
	assert.Equal(t, 2000-merged, heap.under("leak_objects"))
	assert.LessOrEqual(t, heap.health.CacheBytes["stacks"], int64(256<<10))
}
