package processes_test

import (
	"os"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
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
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program), func(c *rig.Settings) { c.Heap.Source = config.SourceGo })
	before := readCalls(t)
	program.Finish()
	r.Settle()
	assert.Less(t, readCalls(t)-before, children/2)
	assert.EqualValues(t, 1, r.Take().Health.Processes)
}

func TestAForkedChildThatIsGoneIsNamedAfterItsParent(t *testing.T) {
	cmd := workload.Command(t, "family", "busy_child", 100)
	cmd.Env = []string{"OTEL_SERVICE_NAME=shop"}
	program := workload.StartCommand(t, cmd)
	r := rig.Start(t, rig.WithCPU, rig.PIDs(program))
	r.Stalled(program.Finish)
	child := r.Take().Where(func(p profile.Process) bool { return p.PID != program.PID })
	require.Len(t, child.Processes, 1)
	assert.Equal(t, []string{"shop", "family"}, []string{child.Processes[0].ServiceName, child.Processes[0].ExecutableName})
	assert.Positive(t, child.Under("samples", "in_child", "main"))
}
