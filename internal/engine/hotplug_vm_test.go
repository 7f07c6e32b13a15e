//go:build vm

package engine

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestSamplingResumesOnACPUThatReturns(t *testing.T) {
	require.NotEmpty(t, os.Getenv("EBPFPROF_TEST_VM"), "this takes a CPU offline")
	setOnline := func(value string) {
		require.NoError(t, os.WriteFile("/sys/devices/system/cpu/cpu1/online", []byte(value), 0))
	}
	program := workload.Start(t, "spin", "pinned", 300)
	r := start(t, withCPU, pids(program))
	for _, collectWhileOffline := range []bool{true, false} {
		setOnline("0")
		if collectWhileOffline {
			assert.NoError(t, r.take().health.Trouble)
		}
		setOnline("1")
		r.take()
		program.Step()
		assert.Positive(t, r.take().under("samples", "heavy", "main"))
	}
}
