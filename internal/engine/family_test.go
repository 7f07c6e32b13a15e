package engine

import (
	"os"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// readCalls counts this process's system calls that read.
func readCalls(t *testing.T) int {
	self, err := procfs.NewProc(os.Getpid())
	require.NoError(t, err)
	counts, err := self.IO()
	require.NoError(t, err)
	return int(counts.SyscR)
}

func TestNothingIsReadOfAForkedChildThatReportsNothing(t *testing.T) {
	const children = 200
	program := workload.Start(t, "family", "idle_children", children)
	r := start(t, exactHeap, pids(program), func(c *settings) { c.Heap.Source = config.SourceGo })
	before := readCalls(t)
	program.Finish()
	r.settle()
	assert.Less(t, readCalls(t)-before, children/2)
	assert.EqualValues(t, 1, r.take().health.Processes)
}

func TestAForkedChildThatIsGoneIsNamedAfterItsParent(t *testing.T) {
	cmd := workload.Command(t, "family", "busy_child", 100)
	cmd.Env = []string{"OTEL_SERVICE_NAME=shop"}
	program := workload.StartCommand(t, cmd)
	r := start(t, withCPU, pids(program))
	r.stalled(program.Finish)
	child := r.take().where(func(p profile.Process) bool { return p.PID != program.PID })
	require.Len(t, child.processes, 1)
	assert.Equal(t, []string{"shop", "family"}, []string{child.processes[0].ServiceName, child.processes[0].ExecutableName})
	assert.Positive(t, child.under("samples", "in_child", "main"))
}
