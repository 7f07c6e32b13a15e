package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func withCUDA(c *settings) {
	c.CUDA.Enabled = true
	leaksByGrowth(c)
	c.Limits.RingBytes = 16 << 20
}

func (f figures) copied() map[string]int64 {
	copied := map[string]int64{}
	for _, p := range f.processes {
		for _, m := range p.Metrics {
			if m.Name == profile.CUDACopied {
				copied[m.Direction] += m.Int
			}
		}
	}
	return copied
}

func checkEveryCUDACall(t *testing.T, r *recorder, program *workload.Program) {
	t.Helper()
	require.Equal(t, "held", program.Step())
	f := r.take()
	require.NoError(t, f.health.Trouble)
	device := map[string]int{"by_runtime": 0b111111 << 10, "by_driver": 0b11111 << 20}
	pinned := map[string]int{"by_runtime": 0b11 << 16, "by_driver": 1<<25 + 1<<33}
	copied := map[string]int64{"host_to_device": 3, "device_to_host": 4, "device_to_device": 8, "host_to_host": 16, "unknown": 32}
	assert.Equal(t, device, f.byLeaf("cuda_alloc_space"))
	assert.Equal(t, device, f.byLeaf("cuda_inuse_space"))
	assert.Equal(t, pinned, f.byLeaf("cuda_host_alloc_space"))
	assert.Equal(t, pinned, f.byLeaf("cuda_host_inuse_space"))
	assert.Equal(t, 11, f.under("cuda_alloc_objects", "everything", "main"))
	assert.Equal(t, 4, f.under("cuda_host_alloc_objects", "everything", "main"))
	assert.Equal(t, copied, f.copied())
	assert.Zero(t, f.health.Lost["unfinished_call"])

	program.Finish()
	f = r.take()
	inUse, sent := f.metric(profile.HeapInUse)
	assert.True(t, sent)
	assert.Zero(t, inUse)
	assert.Equal(t, copied, f.copied())
}

func TestCUDABytesAreExactForEveryKindOfRuntime(t *testing.T) {
	for _, kind := range []string{"shared", "static", "private"} {
		t.Run(kind, func(t *testing.T) {
			program := workload.Start(t, "cuda-"+kind, "everything")
			r := start(t, withCUDA, pids(program))
			if kind == "private" {
				require.ErrorContains(t, r.take().health.Trouble, "cuda has nothing to probe")
				require.Equal(t, "ready", program.Step())
				r.settle()
			}
			checkEveryCUDACall(t, r, program)
		})
	}
}

func TestCUDAIsTracedWithoutReturnProbes(t *testing.T) {
	program := workload.Start(t, "cuda-private", "everything")
	r := start(t, withCUDA, pids(program))
	r.Kernel().Features.ReturnProbes = false
	program.Step()
	r.settle()
	checkEveryCUDACall(t, r, program)
}

func TestCUDAThreadsThatReuseAddressesBalance(t *testing.T) {
	rounds := sized(1000, 50)
	f := record(t, workload.Start(t, "cuda-shared", "threads", rounds), withCUDA)
	assert.Empty(t, f.lost())
	assert.Equal(t, map[string]int{"churn": 8 * rounds, "kept": 8}, f.byLeaf("cuda_alloc_objects"))
	assert.Equal(t, map[string]int{"kept": 8000}, f.byLeaf("cuda_inuse_space"))
}

func TestADeviceResetEndsItsBlocks(t *testing.T) {
	f := record(t, workload.Start(t, "cuda-shared", "reset"), withCUDA)
	assert.Equal(t, map[string]int{"kept": 1000}, f.byLeaf("cuda_inuse_space"))
	assert.Empty(t, f.samples("cuda_host_inuse_space"))
}

func TestACUDALeakIsToldFromACacheThatWasFull(t *testing.T) {
	leaky, clean := workload.Start(t, "cuda-shared", "steps", 40), workload.Start(t, "cuda-shared", "steps", 0)
	leaky.Step()
	clean.Step()
	r := start(t, withCUDA, pids(leaky, clean))
	var f figures
	for range 8 {
		leaky.Step()
		clean.Step()
		f = r.take()
		require.Empty(t, f.of(clean.PID).samples("cuda_leak_space"))
	}
	assert.Equal(t, map[string]int{"kept": 8 * 40 * 1000}, f.byLeaf("cuda_leak_space"))
}

func TestLostCUDAFreesLeaveNothingInUse(t *testing.T) {
	program, flood := workload.Start(t, "cuda-shared", "hold_then_free", 400), workload.Start(t, "cuda-shared", "threads", 300)
	r := start(t, withCUDA, pids(program, flood), func(c *settings) { c.Limits.RingBytes = 256 << 10 })
	program.Step()
	require.Equal(t, 400, r.take().under("cuda_inuse_objects"))
	r.stalled(func() {
		flood.Finish()
		program.Finish()
	})
	f := r.take().of(program.PID)
	assert.Positive(t, f.health.Lost["free"])
	assert.Zero(t, f.under("cuda_inuse_space"))
}

func TestOtherProbesGoOnWhereThereIsNoCUDA(t *testing.T) {
	f := record(t, workload.Start(t, "heap-glibc", "hoard", 10), exactHeap, withCUDA)
	require.ErrorContains(t, f.health.Trouble, "no selected process has mapped")
	assert.Equal(t, 10, f.under("inuse_objects"))
}
