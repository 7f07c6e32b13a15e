// Tests of the scan of a heap: its blocks, which are lost, and what holds the rest.
package scan_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestMain(m *testing.M) { rig.Main(m) }

// finished runs a program to its second checkpoint.
func finished(t *testing.T, name string, args ...any) *workload.Program {
	program := workload.Start(t, name, args...)
	program.Step()
	return program
}

// stop returns once all threads of a process have stopped.
func stop(t *testing.T, pid int) {
	require.NoError(t, unix.Kill(pid, unix.SIGSTOP))
	require.Eventually(t, func() bool {
		paths, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/task/*/status")
		for _, path := range paths {
			if status, _ := os.ReadFile(path); !strings.Contains(string(status), "(stopped)") {
				return false
			}
		}
		return true
	}, rig.Patience, time.Millisecond)
}

// byType counts the blocks of the groups that have a state, and a root unless that is "".
func byType(r *scan.Result, state scan.State, root string) map[string]int {
	counts := map[string]int{}
	for _, g := range r.Groups {
		if g.State == state && (root == "" || g.Root == root) {
			counts[g.Type] += int(g.Blocks)
		}
	}
	return counts
}
