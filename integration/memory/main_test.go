// Tests of a process's memory as a whole: its growth, its regions, leaking mappings, and how it ends.
package memory_test

import (
	"testing"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestMain(m *testing.M) { rig.Main(m) }

// stepKiB is by how much the workloads grow in each interval.
const stepKiB, stepBytes = 2048, stepKiB << 10

// grow runs a program for some intervals, and returns the figures of the last.
func grow(r *rig.Recorder, program *workload.Program, intervals int) (last rig.Figures) {
	for range intervals {
		program.Step()
		last = r.Take().Of(program.PID)
	}
	return last
}
