//go:build !vm

package engine

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// Building the programs also holds the stand-in's declarations against NVIDIA's headers.
func TestFailedCallsOfNVIDIAsRuntimeAreProbedAndRecordNothing(t *testing.T) {
	if _, err := os.Stat("../../.cache/cuda"); err != nil {
		t.Skip("scripts/install-cuda has not installed NVIDIA's runtime")
	}
	for _, kind := range []string{"shared", "static"} {
		t.Run(kind, func(t *testing.T) {
			program := workload.Start(t, "nvidia-"+kind)
			r := start(t, withCUDA, pids(program))
			probed := program.StepInts()
			assert.Equal(t, probed[1], probed[0])
			f := r.take()
			require.NoError(t, f.health.Trouble)
			allocated, sent := f.metric(profile.HeapAllocated)
			assert.True(t, sent)
			assert.Zero(t, allocated)
			assert.Empty(t, f.copied())
			assert.Zero(t, f.health.Lost["unfinished_call"])
			program.Exit()
		})
	}
}
