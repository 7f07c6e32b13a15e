//go:build vm

package engine

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestSignedReturnAddressesAreStrippedInGoAndInTheKernel(t *testing.T) {
	const depth = 16
	program := workload.Start(t, "link_register", "signed_frames")
	r := start(t, exactHeap, withCPU, userStacksOnly, pids(program))
	require.Greater(t, program.StepInts()[0], int64(depth/2), "the machine signs return addresses")
	cold := r.take()
	program.Step()
	warm := r.take()

	want := append(slices.Repeat([]string{"nest"}, depth), "signed_frames", "main")
	for _, f := range []figures{cold, warm} {
		samples := f.samples("alloc_objects")
		require.Len(t, samples, 1)
		names := functions(samples[0])
		require.Greater(t, len(names), len(want), names)
		assert.Equal(t, want, names[:len(want)])
		assert.Positive(t, f.under("samples", "nest"))
		assert.Equal(t, f.under("samples", "nest"), f.under("samples", "nest", "main"))
	}
	assert.EqualValues(t, 1, cold.health.CopiedStacks["heap"])
	assert.EqualValues(t, 1, warm.health.CopiedStacks["heap"], "the kernel walked the second stack")
}

func TestTheKernelWalksFromAFunctionThatHasNoFrame(t *testing.T) {
	const sleeps = 20
	program := workload.Start(t, "link_register", "sleeps", sleeps)
	r := start(t, offCPU(config.OffCPU{MinDuration: 1, States: []string{config.Interruptible}}), pids(program))
	program.Step()
	cold := r.take().health
	program.Step()
	warm := r.take()
	assert.Positive(t, warm.under("off_cpu", "frameless"))
	assert.Equal(t, warm.under("off_cpu", "frameless"), warm.under("off_cpu", "frameless", "sleeps", "main"))
	assert.GreaterOrEqual(t, warm.health.Stacks["off_cpu"]-cold.Stacks["off_cpu"], int64(sleeps/2))
	// The wait at the checkpoint is listed, with a copy, as the interval ends.
	assert.LessOrEqual(t, warm.health.CopiedStacks["off_cpu"]-cold.CopiedStacks["off_cpu"], int64(2))
}
