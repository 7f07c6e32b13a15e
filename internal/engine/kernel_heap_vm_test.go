//go:build vm

package engine

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestKernelHeapOfTheWholeHost(t *testing.T) {
	require.NotEmpty(t, os.Getenv("EBPFPROF_TEST_VM"), "this profiles every process")
	const pipes = 8
	churn := workload.Start(t, "kernel_heap", "churn", 200)
	outlived := workload.Start(t, "kernel_heap", "outlived", pipes)
	excluded := workload.Start(t, "kernel_heap", "pipes", pipes)
	p, err := configure(kernelHeap(8<<10), func(c *settings) { c.Exclude = []config.Rule{{PID: new(excluded.PID), Children: new(false)}} }).start()
	require.NoError(t, err)
	t.Cleanup(func() { _, _, _ = p.collect(true) })
	r := &recorder{Engine: p, t: t}
	unowned := func(f figures) figures {
		return f.where(func(p profile.Process) bool { return p.ServiceName == "kernel-unowned" && p.PID == 0 })
	}

	t.Run("interrupts allocate for nobody", func(t *testing.T) {
		for range 8 {
			churn.Step()
			f := r.take()
			assert.Positive(t, f.of(churn.PID).under(kernelAllocated, "one_connection"))
			assert.Positive(t, unowned(f).under(kernelAllocated, "net_rx_action"))
			assert.Equal(t, unowned(f).under(kernelAllocated, "net_rx_action"), f.under(kernelAllocated, "net_rx_action"))
			assert.Zero(t, unowned(f).under(kernelAllocated, "one_connection"))
			assert.Zero(t, f.under(kernelLeaked))
		}
	})
	t.Run("an excluded process counts for nobody either", func(t *testing.T) {
		excluded.Step()
		assert.Less(t, r.take().with(kernelInUse, "pipe_write"), pipeBytes/4)
	})
	t.Run("blocks that outlive their process stay in view", func(t *testing.T) {
		outlived.Step()
		last := r.take()
		assert.InEpsilon(t, pipes*pipeBytes, last.with(kernelInUse, "pipe_write"), 0.05)
		assert.Zero(t, unowned(last).with(kernelInUse, "pipe_write"))
		assert.InEpsilon(t, pipes*pipeBytes, unowned(r.take()).with(kernelInUse, "pipe_write"), 0.05)
		outlived.Step()
		assert.Zero(t, unowned(r.take()).with(kernelInUse, "pipe_write"))
	})
}
