package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/memory/source/kernelheap"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// A probe that fails after it has attached a program is closed, and gets no route.
func TestRecordsOfAProbeThatFailedToStartAreDropped(t *testing.T) {
	program := workload.Start(t, "family", "idle_children", 20)
	r := start(t, withCPU, pids(program), func(c *settings) { c.KernelHeap.SampleBytes, c.Limits.LiveBlocks = 4096, 4096 })
	r.stalled(func() {
		failed, err := kernelheap.Start(r.Env())
		require.NoError(t, err)
		program.Finish()
		failed.Close()
	})
	f := r.take()
	assert.Zero(t, f.under("kernel_alloc_space"))
	assert.EqualValues(t, 1, f.health.Processes)
}
