//go:build vm

package sources_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestKernelHeapOfTheWholeHost(t *testing.T) {
	const pipes = 8
	churn := workload.Start(t, "kernel_heap", "churn", 200)
	outlived := workload.Start(t, "kernel_heap", "outlived", pipes)
	excluded := workload.Start(t, "kernel_heap", "pipes", pipes)
	r := rig.Start(t, rig.KernelHeap(8<<10), func(c *rig.Settings) { c.Exclude = []config.Rule{{PID: new(excluded.PID), Children: new(false)}} })
	unowned := func(f rig.Figures) rig.Figures {
		return f.Where(func(p profile.Process) bool { return p.ServiceName == "kernel-unowned" && p.PID == 0 })
	}

	t.Run("interrupts allocate for nobody", func(t *testing.T) {
		for range 8 {
			churn.Step()
			f := r.Take()
			assert.Positive(t, f.Of(churn.PID).Under(rig.KernelAllocated, "one_connection"))
			assert.Positive(t, unowned(f).Under(rig.KernelAllocated, "net_rx_action"))
			assert.Equal(t, unowned(f).Under(rig.KernelAllocated, "net_rx_action"), f.Under(rig.KernelAllocated, "net_rx_action"))
			assert.Zero(t, unowned(f).Under(rig.KernelAllocated, "one_connection"))
			assert.Zero(t, f.Under(rig.KernelLeaked))
		}
	})
	t.Run("an excluded process counts for nobody either", func(t *testing.T) {
		excluded.Step()
		assert.Less(t, r.Take().UnderPart(rig.KernelInUse, "pipe_write"), rig.PipeBytes/4)
	})
	t.Run("blocks that outlive their process stay in view", func(t *testing.T) {
		outlived.Step()
		last := r.Take()
		assert.InEpsilon(t, pipes*rig.PipeBytes, last.UnderPart(rig.KernelInUse, "pipe_write"), 0.05)
		assert.Zero(t, unowned(last).UnderPart(rig.KernelInUse, "pipe_write"))
		assert.InEpsilon(t, pipes*rig.PipeBytes, unowned(r.Take()).UnderPart(rig.KernelInUse, "pipe_write"), 0.05)
		outlived.Step()
		assert.Zero(t, unowned(r.Take()).UnderPart(rig.KernelInUse, "pipe_write"))
	})
}
