package heap_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestAColdBurstLosesNoByte(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hoard", 10000)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program), func(c *rig.Settings) { c.Limits.RingBytes = 0 })
	// At its worst, nothing is read until the burst is over.
	r.Stalled(program.Finish)
	heap := r.Take()
	assert.Empty(t, heap.Lost())
	assert.Equal(t, map[string]int{"kept": 240000}, heap.ByLeaf("inuse_space"))
	assert.Positive(t, heap.Health.IncompleteStacks["ring_full"])
}

func TestLostFreesAreCountedAndLeaveNoFalseLeak(t *testing.T) {
	program, flood := workload.Start(t, "heap-glibc", "hold_then_free", 400), workload.Start(t, "heap-glibc", "hoard", 5000)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program, flood), func(c *rig.Settings) { c.Limits.RingBytes = 256 << 10 })
	program.Step()
	require.Equal(t, 400, r.Take().Under("inuse_objects"))
	r.Stalled(func() {
		flood.Finish()
		program.Finish()
	})
	heap := r.Take().Of(program.PID)
	assert.Positive(t, heap.Health.Lost["free"])
	require.ErrorContains(t, heap.Health.Trouble, "free")
	assert.Zero(t, heap.Under("leak_space"))
}

func TestLostAllocationsAreCountedExactly(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hold_then_free", 5000)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program), func(c *rig.Settings) { c.Limits.RingBytes = 256 << 10 })
	r.Stalled(func() { program.Step() })
	heap := r.Take()
	assert.Positive(t, heap.Health.Lost["allocation"])
	assert.EqualValues(t, 5000, int64(heap.Under("inuse_objects"))+heap.Health.Lost["allocation"])
}

func TestAGreedyProcessLeavesRoomForOthers(t *testing.T) {
	greedy, modest := workload.Start(t, "heap-glibc", "hold_then_free", 3000), workload.Start(t, "heap-glibc", "hoard", 150)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(greedy, modest), func(c *rig.Settings) { c.Limits.LiveBlocks = 1000 })
	greedy.Step()
	modest.Finish()
	heap := r.Take()
	assert.Equal(t, 150, heap.Of(modest.PID).Under("inuse_objects"))
	assert.Equal(t, 750, heap.Of(greedy.PID).Under("inuse_objects"))
	assert.Equal(t, 3000, heap.Of(greedy.PID).Under("alloc_objects"))
	assert.Equal(t, map[string]int64{"live_blocks_full": 2250}, heap.Lost())

	greedy.Finish()
	assert.Zero(t, r.Take().Of(greedy.PID).Under("leak_space"))
}

func TestTwentyThousandStacksStayDistinct(t *testing.T) {
	count := rig.Sized(20000, 1000)
	program := workload.Start(t, "heap-glibc", "distinct_stacks", count)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	for program.Step() != "done" {
		r.Settle()
	}
	heap := r.Take()
	distinct := len(heap.Samples("inuse_objects"))
	assert.Equal(t, count, distinct)
	assert.Equal(t, count, heap.Under("inuse_objects", "kept", "distinct_stacks", "main"))
}

func TestStacksBeyondTheBudgetAreCountedAndNeverLeaks(t *testing.T) {
	heap := rig.Record(t, workload.Start(t, "heap-glibc", "distinct_stacks", 2000), rig.ExactHeap, func(c *rig.Settings) { c.Limits.CacheBytes = 512 << 10 })
	merged := heap.Under("inuse_objects", "[too many stacks]")
	assert.Positive(t, merged)
	assert.Equal(t, 2000, heap.Under("inuse_objects"))
	assert.EqualValues(t, merged, heap.Health.Lost["stack_table_full"])
	assert.Equal(t, 2000-merged, heap.Under("leak_objects"))
	assert.LessOrEqual(t, heap.Health.CacheBytes["stacks"], int64(256<<10))
}
