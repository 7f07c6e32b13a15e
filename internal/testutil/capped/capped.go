// Package capped runs tests of hostile input in a process with little memory and
// CPU time, so that a missing limit fails a test and does not exhaust the machine.
package capped

import (
	"os"
	"os/exec"
	"regexp"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	memoryBytes = 768 << 20
	// cpuSeconds is many times what any test needs.
	cpuSeconds = 60

	variable = "EBPFPROF_TEST_CAPPED"
)

// Run calls body in a child process that runs nothing but this test or subtest.
func Run(t *testing.T, body func()) {
	t.Helper()
	if output, err := run(t, body); output != nil || err != nil {
		require.NoError(t, err, "%.4000s", output)
		require.Contains(t, string(output), "--- PASS: "+t.Name()+" ")
	}
}

// run returns the child's output, or nil within the child.
func run(t *testing.T, body func()) ([]byte, error) {
	if os.Getenv(variable) != "" {
		for resource, limit := range map[int]uint64{syscall.RLIMIT_DATA: memoryBytes, syscall.RLIMIT_CPU: cpuSeconds} {
			require.NoError(t, syscall.Setrlimit(resource, &syscall.Rlimit{Cur: limit, Max: limit}))
		}
		// Garbage is not to count against the cap.
		debug.SetMemoryLimit(memoryBytes / 2)
		body()
		return nil, nil
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run="+pattern)
	// Each thread's stack and caches count too, so their number is fixed.
	cmd.Env = append(os.Environ(), variable+"=1", "GOMAXPROCS=2")
	output, err := cmd.CombinedOutput()
	return append([]byte{}, output...), err
}
