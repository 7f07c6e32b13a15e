package sources_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

//test:arm64
func TestCUDABytesAreExactForEveryKindOfRuntime(t *testing.T) {
	for _, kind := range []string{"shared", "static", "private"} {
		t.Run(kind, func(t *testing.T) {
			program := workload.Start(t, "cuda-"+kind, "everything")
			r := rig.Start(t, rig.WithCUDA, rig.PIDs(program))
			if kind == "private" {
				require.ErrorContains(t, r.Take().Health.Trouble, "cuda has nothing to probe")
				require.Equal(t, "ready", program.Step())
				r.Settle()
			}
			rig.CheckEveryCUDACall(t, r, program)
		})
	}
}

//test:arm64
func TestCUDAIsTracedWithoutReturnProbes(t *testing.T) {
	program := workload.Start(t, "cuda-private", "everything")
	r := rig.Start(t, rig.WithCUDA, rig.PIDs(program), func(c *rig.Settings) { c.ReturnProbes = "unsafe" })
	require.False(t, r.Kernel().Features.ReturnProbes)
	program.Step()
	r.Settle()
	rig.CheckEveryCUDACall(t, r, program)
}

func TestCUDAThreadsThatReuseAddressesBalance(t *testing.T) {
	rounds := rig.Sized(1000, 50)
	f := rig.Record(t, workload.Start(t, "cuda-shared", "threads", rounds), rig.WithCUDA)
	assert.Empty(t, f.Lost())
	assert.Equal(t, map[string]int{"churn": 8 * rounds, "kept": 8}, f.ByLeaf("cuda_alloc_objects"))
	assert.Equal(t, map[string]int{"kept": 8000}, f.ByLeaf("cuda_inuse_space"))
}

//test:arm64
func TestACUDABoxCountsAsItsVolume(t *testing.T) {
	f := rig.Record(t, workload.Start(t, "cuda-shared", "boxes"), rig.WithCUDA)
	assert.Equal(t, map[string]int{"boxes": 300*7*11 + 2*3*5}, f.ByLeaf("cuda_alloc_space"))
	assert.Equal(t, map[string]int{"boxes": 300 * 7 * 11}, f.ByLeaf("cuda_inuse_space"))
}

func TestADeviceResetEndsItsBlocks(t *testing.T) {
	f := rig.Record(t, workload.Start(t, "cuda-shared", "reset"), rig.WithCUDA)
	assert.Equal(t, map[string]int{"kept": 1000}, f.ByLeaf("cuda_inuse_space"))
	assert.Empty(t, f.Samples("cuda_host_inuse_space"))
}

func TestACUDALeakIsToldFromACacheThatWasFull(t *testing.T) {
	leaky, clean := workload.Start(t, "cuda-shared", "steps", 40), workload.Start(t, "cuda-shared", "steps", 0)
	leaky.Step()
	clean.Step()
	r := rig.Start(t, rig.WithCUDA, rig.PIDs(leaky, clean))
	var f rig.Figures
	for range 8 {
		leaky.Step()
		clean.Step()
		f = r.Take()
		require.Empty(t, f.Of(clean.PID).Samples("cuda_leak_space"))
	}
	assert.Equal(t, map[string]int{"kept": 8 * 40 * 1000}, f.ByLeaf("cuda_leak_space"))
}

func TestLostCUDAFreesLeaveNothingInUse(t *testing.T) {
	program, flood := workload.Start(t, "cuda-shared", "hold_then_free", 400), workload.Start(t, "cuda-shared", "threads", 300)
	r := rig.Start(t, rig.WithCUDA, rig.PIDs(program, flood), func(c *rig.Settings) { c.Limits.RingBytes = 256 << 10 })
	program.Step()
	require.Equal(t, 400, r.Take().Under("cuda_inuse_objects"))
	r.Stalled(func() {
		flood.Finish()
		program.Finish()
	})
	f := r.Take().Of(program.PID)
	assert.Positive(t, f.Health.Lost["free"])
	assert.Zero(t, f.Under("cuda_inuse_space"))
}

func TestOtherProbesGoOnWhereThereIsNoCUDA(t *testing.T) {
	f := rig.Record(t, workload.Start(t, "heap-glibc", "hoard", 10), rig.ExactHeap, rig.WithCUDA)
	require.ErrorContains(t, f.Health.Trouble, "no selected process has mapped")
	assert.Equal(t, 10, f.Under("inuse_objects"))
}
