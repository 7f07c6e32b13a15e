//go:build vm

package stacks_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

//test:arm64
func TestSignedReturnAddressesAreStrippedInGoAndInTheKernel(t *testing.T) {
	const depth = 16
	program := workload.Start(t, "link_register", "signed_frames")
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.UserStacksOnly, rig.PIDs(program))
	require.Greater(t, program.StepInts()[0], int64(depth/2), "the machine signs return addresses")
	cold := r.Take()
	program.Step()
	warm := r.Take()

	want := append(slices.Repeat([]string{"nest"}, depth), "signed_frames", "main")
	for _, f := range []rig.Figures{cold, warm} {
		samples := f.Samples("alloc_objects")
		require.Len(t, samples, 1)
		names := rig.Functions(samples[0])
		require.Greater(t, len(names), len(want), names)
		assert.Equal(t, want, names[:len(want)])
		assert.Positive(t, f.Under("samples", "nest"))
		assert.Equal(t, f.Under("samples", "nest"), f.Under("samples", "nest", "main"))
	}
	assert.EqualValues(t, 1, cold.Health.CopiedStacks["heap"])
	assert.EqualValues(t, 1, warm.Health.CopiedStacks["heap"], "the kernel walked the second stack")
}

//test:arm64
func TestTheKernelWalksFromAFunctionThatHasNoFrame(t *testing.T) {
	const sleeps = 20
	program := workload.Start(t, "link_register", "sleeps", sleeps)
	r := rig.Start(t, rig.OffCPU(config.OffCPU{MinDuration: 1, States: []string{config.Interruptible}}), rig.PIDs(program))
	program.Step()
	cold := r.Take().Health
	program.Step()
	warm := r.Take()
	assert.Positive(t, warm.Under("off_cpu", "frameless"))
	assert.Equal(t, warm.Under("off_cpu", "frameless"), warm.Under("off_cpu", "frameless", "sleeps", "main"))
	assert.GreaterOrEqual(t, warm.Health.Stacks["off_cpu"]-cold.Stacks["off_cpu"], int64(sleeps/2))
	// The wait at the checkpoint is listed, with a copy, as the interval ends.
	assert.LessOrEqual(t, warm.Health.CopiedStacks["off_cpu"]-cold.CopiedStacks["off_cpu"], int64(2))
}
