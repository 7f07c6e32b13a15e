//go:build vm

package cpu_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestSamplingResumesOnACPUThatReturns(t *testing.T) {
	require.NotEmpty(t, os.Getenv("EBPFPROF_TEST_VM"), "this takes a CPU offline")
	setOnline := func(value string) {
		require.NoError(t, os.WriteFile("/sys/devices/system/cpu/cpu1/online", []byte(value), 0))
	}
	program := workload.Start(t, "spin", "pinned", 300)
	r := rig.Start(t, rig.WithCPU, rig.PIDs(program))
	for _, collectWhileOffline := range []bool{true, false} {
		setOnline("0")
		if collectWhileOffline {
			assert.NoError(t, r.Take().Health.Trouble)
		}
		setOnline("1")
		r.Take()
		program.Step()
		assert.Positive(t, r.Take().Under("samples", "heavy", "main"))
	}
}
