package budget_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

//test:arm64
func TestAProcessWithinItsBudgetIsTracedInFull(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hoard", 50)
	r := rig.Start(t, rig.Budgeted, rig.PIDs(program), func(c *rig.Settings) { c.Heap.SampleBytes = 1 })
	assert.Empty(t, r.Logs.FilterMessageSnippet("Cannot measure").All())
	program.Finish()
	heap := r.Take()
	assert.Equal(t, 50*24, heap.Under("inuse_space"))
	assert.Equal(t, "uprobe", heap.HeapSource())
	overhead, _ := heap.Metric(profile.HeapOverhead)
	assert.Positive(t, overhead)
}

//test:slow
func TestABusyProcessIsBackedOffAndReturnsWhenCalm(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "busy", 1000)
	r := rig.Start(t, rig.Budgeted, rig.PIDs(program), func(c *rig.Settings) { c.Heap.SampleBytes = 1 })
	program.Step()
	busy := r.Until(10*time.Millisecond, func(f rig.Figures) bool { return !f.HasInUse() })
	assert.Empty(t, busy.Samples("inuse_space"))
	if !r.Kernel().Features.UprobeMulti {
		r.Until(100*time.Millisecond, func(f rig.Figures) bool { return f.Health.FailedAttachments["over_budget"] == 1 })
		assert.Zero(t, workload.Breakpoints(t, program.PID))
		assert.Contains(t, r.Logs.FilterMessage("Cannot trace a heap").All()[0].ContextMap()["error"], "libebpfprof.so")
		return
	}
	r.Until(10*time.Millisecond, func(f rig.Figures) bool { return f.HeapSource() == "windows" })

	r.Until(100*time.Millisecond, rig.Figures.HasInUse)
	require.Equal(t, "calm", program.Step())
	calm := r.Take()
	assert.Equal(t, "uprobe", calm.HeapSource())
	assert.Equal(t, map[string]int{"kept": 10}, calm.ByLeaf("inuse_space"))
}

//test:slow
//test:timed
func TestWindowsFindAFewLargeBlocksThatLeakAmongManySmallOnes(t *testing.T) {
	program := workload.Start(t, "sleepy", 50000)
	r := rig.Start(t, rig.Budgeted, rig.WatchMemory(config.StacksWhileGrowing), rig.PIDs(program))
	if !r.Kernel().Features.UprobeMulti {
		t.Skip("windows need uprobe_multi")
	}
	program.Step()
	heap := r.Until(time.Second, func(f rig.Figures) bool { return f.Under("leak_space") > 0 })
	assert.Equal(t, "windows", heap.HeapSource())
	assert.Equal(t, []string{"lose"}, slices.Collect(maps.Keys(heap.ByLeaf("leak_space"))), "glibc's own frames are to be left out")
	assert.Equal(t, heap.Under("leak_space"), heap.Under("leak_space", "lose", "main"))
	assert.Positive(t, program.StepInts()[0], "it is to be unharmed")
}
