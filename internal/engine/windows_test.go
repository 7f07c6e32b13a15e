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

// budgeted is the receiver's default, but for the minimum age.
func budgeted(c *settings) {
	c.Heap = config.Default().Heap
	c.Leak = config.Leak{Enabled: true, MinAge: config.Duration(time.Second), RequireGrowth: true}
}

// until collects until a condition holds, and returns those figures.
func (r *recorder) until(every time.Duration, condition func(figures) bool) figures {
	r.t.Helper()
	for deadline := time.Now().Add(2 * patience); ; time.Sleep(every) {
		f := r.take()
		if condition(f) {
			return f
		}
		require.True(r.t, time.Now().Before(deadline), "the last figures were %+v", f)
	}
}

func (f figures) hasInUse() bool {
	_, sent := f.metric(profile.HeapInUse)
	return sent
}

func (f figures) heapSource() (source string) {
	for _, p := range f.processes {
		for _, m := range p.Metrics {
			if m.Name == profile.HeapOverhead {
				source = m.HeapSource
			}
		}
	}
	return source
}

func TestAProcessWithinItsBudgetIsTracedInFull(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hoard", 50)
	r := start(t, budgeted, pids(program), func(c *settings) { c.Heap.SampleBytes = 1 })
	assert.Empty(t, r.logs.FilterMessageSnippet("Cannot measure").All())
	program.Finish()
	heap := r.take()
	assert.Equal(t, 50*24, heap.under("inuse_space"))
	assert.Equal(t, "uprobe", heap.heapSource())
	overhead, _ := heap.metric(profile.HeapOverhead)
	assert.Positive(t, overhead)
}

func TestABusyProcessIsBackedOffAndReturnsWhenCalm(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "busy", 1000)
	r := start(t, budgeted, pids(program), func(c *settings) { c.Heap.SampleBytes = 1 })
	program.Step()
	busy := r.until(10*time.Millisecond, func(f figures) bool { return !f.hasInUse() })
	assert.Empty(t, busy.samples("inuse_space"))
	if !r.Kernel().Features.UprobeMulti {
		r.until(100*time.Millisecond, func(f figures) bool { return f.health.FailedAttachments["over_budget"] == 1 })
		assert.Zero(t, workload.Breakpoints(t, program.PID))
		assert.Contains(t, r.logs.FilterMessage("Cannot trace a heap").All()[0].ContextMap()["error"], "libebpfprof.so")
		return
	}
	r.until(10*time.Millisecond, func(f figures) bool { return f.heapSource() == "windows" })

	r.until(100*time.Millisecond, figures.hasInUse)
	require.Equal(t, "calm", program.Step())
	calm := r.take()
	assert.Equal(t, "uprobe", calm.heapSource())
	assert.Equal(t, map[string]int{"kept": 10}, calm.byLeaf("inuse_space"))
}
