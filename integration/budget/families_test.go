package budget_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// untilBackedOff waits for a process to lose its full tracing, and returns the highest overhead that it showed.
func untilBackedOff(r *rig.Recorder, pid int) (overhead float64) {
	r.Until(50*time.Millisecond, func(f rig.Figures) bool {
		share, _ := f.Of(pid).Metric(profile.HeapOverhead)
		overhead = max(overhead, share)
		return !f.Of(pid).HasInUse()
	})
	return overhead
}

func TestAParentThatNeverAllocatesPaysForItsChildren(t *testing.T) {
	for name, children := range map[string]bool{"selected": true, "not selected": false} {
		t.Run(name, func(t *testing.T) {
			parent := workload.Start(t, "forking", "brief_children", 5)
			r := rig.Start(t, rig.Budgeted, rig.Including(config.Rule{PID: new(parent.PID), Children: &children}))
			require.True(t, r.Take().Of(parent.PID).HasInUse())
			parent.Resume()
			if r.Kernel().Features.UprobeMulti {
				assert.Positive(t, untilBackedOff(r, parent.PID))
				return
			}
			// The kernel cleans each child itself, and what is charged for that may fit the budget.
			r.Until(50*time.Millisecond, func(f rig.Figures) bool {
				share, _ := f.Of(parent.PID).Metric(profile.HeapOverhead)
				return share > 0
			})
		})
	}
}

func TestAChildInItsParentsMemoryIsChargedToo(t *testing.T) {
	parent := workload.Start(t, "forking", "busy_vfork_child")
	r := rig.Start(t, rig.Budgeted, rig.Including(config.Rule{PID: new(parent.PID), Children: new(false)}))
	parent.Resume()
	assert.Positive(t, untilBackedOff(r, parent.PID))
}

func TestABusyChildIsCleanedAndChargedWhileNoEventIsRead(t *testing.T) {
	parent := workload.Start(t, "forking", "busy_child")
	r := rig.Start(t, rig.ExactHeap, rig.Including(config.Rule{PID: new(parent.PID), Children: new(false)}))
	r.Take()
	r.Stalled(func() { rig.AwaitNoBreakpoints(t, r, int(parent.StepInts()[0])) })
	r.Until(20*time.Millisecond, func(f rig.Figures) bool {
		share, _ := f.Metric(profile.HeapCoreOverhead)
		return share > 0
	})
	assert.Positive(t, workload.Breakpoints(t, parent.PID))
}

func TestAnExecTakesTheProbesOffWhileNoEventIsRead(t *testing.T) {
	program := workload.Start(t, "processes", "execs", 0)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	r.Stalled(func() {
		require.Equal(t, "ready", program.Step())
		assert.Eventually(t, func() bool { return workload.Breakpoints(t, program.PID) == 0 }, rig.Patience, 20*time.Millisecond)
	})
}

//test:slow
func TestALeakIsNamedInALastingWorkerAmongBriefChildren(t *testing.T) {
	server := workload.Start(t, "forking", "leaking_worker")
	// An emulated trap is so dear that the worker's five calls a second would be over the floor.
	r := rig.Start(t, rig.Budgeted, rig.PIDs(server), func(c *rig.Settings) { c.Heap.MaxOverheadPercent *= config.Budget(rig.Sized(1, 10)) })
	server.Resume()
	f := r.Until(500*time.Millisecond, func(f rig.Figures) bool { return f.Under("leak_space") > 0 })
	assert.Equal(t, f.Under("leak_space"), f.Under("leak_space", "leak_in_worker", "main"))
	assert.Zero(t, f.Of(server.PID).Under("leak_space"))
}

func TestForkingParentsLeaveTheCollectorFewLinks(t *testing.T) {
	const count = 5
	var parents []*workload.Program
	for range count {
		parents = append(parents, workload.Start(t, "forking", "brief_children", 0))
	}
	r := rig.Start(t, rig.Budgeted, rig.PIDs(parents...))
	traced := rig.OpenDescriptors(t)
	for _, parent := range parents {
		parent.Resume()
	}
	// A few children get probes of their own. There are thousands.
	for range 20 {
		time.Sleep(100 * time.Millisecond)
		assert.Less(t, rig.OpenDescriptors(t), 3*traced)
	}
	assert.Empty(t, r.Take().Lost())
}
