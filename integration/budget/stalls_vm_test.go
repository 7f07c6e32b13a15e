//go:build vm

package budget_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// confine moves a process to a cgroup of its own, and returns a function that writes that one's files.
func confine(t *testing.T, pid int) (set func(file, value string)) {
	require.NoError(t, os.WriteFile("/sys/fs/cgroup/cgroup.subtree_control", []byte("+cpu"), 0))
	directory := filepath.Join("/sys/fs/cgroup", t.Name())
	require.NoError(t, os.Mkdir(directory, 0o755))
	set = func(file, value string) {
		require.NoError(t, os.WriteFile(filepath.Join(directory, file), []byte(value), 0))
	}
	set("cgroup.procs", strconv.Itoa(pid))
	return set
}

// This is the limit that docs/limits.md states.
func TestAFrozenCollectorLeavesItsProbesOnUntilItIsThawed(t *testing.T) {
	serveAsCollector(t, rig.Budgeted)
	target := workload.Start(t, "heap-glibc", "busy", 1000)
	collector := collectorProcess(t, target)
	set := confine(t, collector.PID)
	set("cgroup.freeze", "1")
	target.Step()
	assert.Positive(t, workload.Breakpoints(t, target.PID))

	set("cgroup.freeze", "0")
	rig.AwaitBreakpoints(t, false, target)
	assert.Zero(t, collector.StepInts()[1])
}

func TestAThrottledCollectorStillTakesProbesOffABusyTarget(t *testing.T) {
	serveAsCollector(t, rig.Budgeted)
	target := workload.Start(t, "heap-glibc", "busy", 1000)
	collector := collectorProcess(t, target)
	confine(t, collector.PID)("cpu.max", "10000 100000")
	target.Step()
	rig.AwaitBreakpoints(t, false, target)
}
