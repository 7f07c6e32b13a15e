package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// awaitNoBreakpoints waits for a child to be cleaned. Without uprobe_multi the kernel does that,
// but only for the breakpoints that are hit.
func awaitNoBreakpoints(t *testing.T, r *recorder, child int) {
	if r.Kernel().Features.UprobeMulti {
		require.Eventually(t, func() bool { return workload.Breakpoints(t, child) == 0 }, patience, 20*time.Millisecond)
	}
}

// untilBackedOff waits for a process to lose its full tracing, and returns the highest overhead that it showed.
func (r *recorder) untilBackedOff(pid int) (overhead float64) {
	r.t.Helper()
	r.until(50*time.Millisecond, func(f figures) bool {
		share, _ := f.of(pid).metric(profile.HeapOverhead)
		overhead = max(overhead, share)
		return !f.of(pid).hasInUse()
	})
	return overhead
}

func TestAParentThatNeverAllocatesPaysForItsChildren(t *testing.T) {
	for name, children := range map[string]bool{"selected": true, "not selected": false} {
		t.Run(name, func(t *testing.T) {
			parent := workload.Start(t, "forking", "brief_children", 5)
			r := start(t, budgeted, including(config.Rule{PID: new(parent.PID), Children: &children}))
			require.True(t, r.take().of(parent.PID).hasInUse())
			parent.Resume()
			if r.Kernel().Features.UprobeMulti {
				assert.Positive(t, r.untilBackedOff(parent.PID))
				return
			}
			// The kernel cleans each child itself, and what is charged for that may fit the budget.
			r.until(50*time.Millisecond, func(f figures) bool {
				share, _ := f.of(parent.PID).metric(profile.HeapOverhead)
				return share > 0
			})
		})
	}
}

func TestAChildInItsParentsMemoryIsChargedToo(t *testing.T) {
	parent := workload.Start(t, "forking", "busy_vfork_child")
	r := start(t, budgeted, including(config.Rule{PID: new(parent.PID), Children: new(false)}))
	parent.Resume()
	assert.Positive(t, r.untilBackedOff(parent.PID))
}

func TestABusyChildIsCleanedAndChargedWhileNoEventIsRead(t *testing.T) {
	parent := workload.Start(t, "forking", "busy_child")
	r := start(t, exactHeap, including(config.Rule{PID: new(parent.PID), Children: new(false)}))
	r.take()
	r.stalled(func() { awaitNoBreakpoints(t, r, int(parent.StepInts()[0])) })
	r.until(20*time.Millisecond, func(f figures) bool {
		share, _ := f.metric(profile.HeapCoreOverhead)
		return share > 0
	})
	assert.Positive(t, workload.Breakpoints(t, parent.PID))
}

func TestAnExecTakesTheProbesOffWhileNoEventIsRead(t *testing.T) {
	program := workload.Start(t, "processes", "execs", 0)
	r := start(t, exactHeap, pids(program))
	r.stalled(func() {
		require.Equal(t, "ready", program.Step())
		assert.Eventually(t, func() bool { return workload.Breakpoints(t, program.PID) == 0 }, patience, 20*time.Millisecond)
	})
}

func TestALeakIsNamedInALastingWorkerAmongBriefChildren(t *testing.T) {
	server := workload.Start(t, "forking", "leaking_worker")
	// An emulated trap is so dear that the worker's five calls a second would be over the floor.
	r := start(t, budgeted, pids(server), func(c *settings) { c.Heap.MaxOverheadPercent *= config.Budget(sized(1, 10)) })
	server.Resume()
	f := r.until(500*time.Millisecond, func(f figures) bool { return f.under("leak_space") > 0 })
	assert.Equal(t, f.under("leak_space"), f.under("leak_space", "leak_in_worker", "main"))
	assert.Zero(t, f.of(server.PID).under("leak_space"))
}

func TestForkingParentsLeaveTheCollectorFewLinks(t *testing.T) {
	const count = 5
	var parents []*workload.Program
	for range count {
		parents = append(parents, workload.Start(t, "forking", "brief_children", 0))
	}
	r := start(t, budgeted, pids(parents...))
	traced := openDescriptors(t)
	for _, parent := range parents {
		parent.Resume()
	}
	// A few children get probes of their own. There are thousands.
	for range 20 {
		time.Sleep(100 * time.Millisecond)
		assert.Less(t, openDescriptors(t), 3*traced)
	}
	assert.Empty(t, r.take().lost())
}
