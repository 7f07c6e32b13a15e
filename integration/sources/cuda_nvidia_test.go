//go:build !vm

package sources_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// Building the programs also holds the stand-in's declarations against NVIDIA's headers.
//
//test:slow
//test:timed
func TestFailedCallsOfNVIDIAsRuntimeAreProbedAndRecordNothing(t *testing.T) {
	require.DirExists(t, "../../.cache/cuda", "scripts/install-cuda installs NVIDIA's runtime")
	for _, kind := range []string{"shared", "static"} {
		t.Run(kind, func(t *testing.T) {
			program := workload.Start(t, "nvidia-"+kind)
			r := rig.Start(t, rig.WithCUDA, rig.PIDs(program))
			probed := program.StepInts()
			assert.Equal(t, probed[1], probed[0])
			f := r.Take()
			require.NoError(t, f.Health.Trouble)
			allocated, sent := f.Metric(profile.HeapAllocated)
			assert.True(t, sent)
			assert.Zero(t, allocated)
			assert.Empty(t, f.Copied())
			assert.Zero(t, f.Health.Lost["unfinished_call"])
			program.Exit()
		})
	}
}
