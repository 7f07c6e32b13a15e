//go:build !vm

package budget_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

//test:slow
//test:timed
func TestWindowsNameTheLeakOfABusyProgram(t *testing.T) {
	for _, allocator := range []string{"glibc", "jemalloc", "tcmalloc", "mimalloc"} {
		t.Run(allocator, func(t *testing.T) {
			cmd := workload.Command(t, "hot-"+allocator, 600, 100)
			require.NoError(t, cmd.Start())
			defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
			r := rig.Start(t, rig.Budgeted, rig.Including(config.Rule{PID: new(cmd.Process.Pid), Children: new(false)}), func(c *rig.Settings) {
				c.ShortLived = rig.ShortLived(time.Millisecond, false)
			})
			var all rig.Figures
			// The interval in which windows begin can have a single block from the tracing before them, and no estimate.
			r.Until(time.Second, func(f rig.Figures) bool { return f.HeapSource() == "windows" })
			time.Sleep(time.Second)
			r.Until(time.Second, func(f rig.Figures) bool {
				if f.HeapSource() == "windows" {
					assert.False(t, f.HasInUse())
					all.Processes = append(all.Processes, f.Processes...)
				}
				assert.Equal(t, f.Under("leak_space"), f.Under("leak_space", "leak", "main"))
				// A verdict can come before an estimate of the allocation rate.
				return f.Under("leak_space") > 0 && all.Under("alloc_space") > 0
			})
			assert.InDelta(t, 1/2.155, float64(all.Under("alloc_space", "transient"))/float64(all.Under("alloc_space")), 0.1)
			assert.Positive(t, all.Under("short_lived_space", "transient"))
			assert.Zero(t, all.Under("short_lived_space", "leak"))
		})
	}
}

//test:slow
//test:timed
func TestWindowsFindAMapThatOnlyGrowsAndEstimateItsSize(t *testing.T) {
	program := workload.Start(t, "service-glibc", 0, 200)
	r := rig.Start(t, rig.Budgeted, rig.PIDs(program))
	program.Step()
	// The first verdict rests on a few blocks, so the size is taken from a later one.
	verdicts := 0
	heap := r.Until(time.Second, func(f rig.Figures) bool {
		if f.Under("leak_space") > 0 {
			verdicts++
		}
		return verdicts == 8
	})
	remembered := program.StepInts()[4]
	assert.Equal(t, "windows", heap.HeapSource())
	assert.Equal(t, heap.Under("leak_space"), heap.Under("leak_space", "remember"))
	share := float64(heap.Under("leak_space")) / float64(remembered)
	t.Logf("the leak is %.2f of what the map holds", share)
	assert.True(t, share > 1.0/3 && share < 3, "the size is not within a factor of 3")
}
