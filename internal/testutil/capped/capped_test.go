package capped

import (
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABodyThatTakesTooMuchMemoryFails(t *testing.T) {
	if output, err := run(t, func() { runtime.KeepAlive(make([]byte, memoryBytes)) }); output != nil {
		require.Error(t, err)
		// The collector of garbage does not check all of its own allocations.
		require.Regexp(t, "out of memory|cannot allocate memory|SIGSEGV", string(output))
	}
}

func TestABodyHasLimitedCPUTime(t *testing.T) {
	Run(t, func() {
		var limit syscall.Rlimit
		require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_CPU, &limit))
		require.EqualValues(t, cpuSeconds, limit.Max)
	})
}
