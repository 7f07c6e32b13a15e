package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/memory/source/kernelheap"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// A probe that fails after it has attached a program is closed, and gets no route.
func TestRecordsOfAProbeThatFailedToStartAreDropped(t *testing.T) {
	program := workload.Start(t, "family", "idle_children", 20)
	r := rig.Start(t, rig.WithCPU, rig.PIDs(program), func(c *rig.Settings) { c.KernelHeap.SampleBytes, c.Limits.LiveBlocks = 4096, 4096 })
	r.Stalled(func() {
		failed, err := kernelheap.Start(r.Env())
		require.NoError(t, err)
		program.Finish()
		failed.Close()
	})
	f := r.Take()
	assert.Zero(t, f.Under("kernel_alloc_space"))
	assert.EqualValues(t, 1, f.Health.Processes)
}
