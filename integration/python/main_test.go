// Tests of Python: its frames in stacks, and its objects in scans.
package python_test

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestMain(m *testing.M) { rig.Main(m) }

// debian is stripped, and has the interpreter in the program. The virtual machines have it too.
const debian = "/usr/bin/python3.11"

func command(t *testing.T, python, script string, args ...string) *exec.Cmd {
	return exec.Command(python, append([]string{"-S", "-B", workload.Path(t, script)}, args...)...)
}

func start(t *testing.T, python, script string, args ...string) *workload.Program {
	return workload.StartCommand(t, command(t, python, script, args...))
}

// pythonFrames returns them as the workload prints them, leaf first.
func pythonFrames(s profile.Sample) (frames []string) {
	for _, f := range s.Stack {
		if line := f.Lines[0]; f.Kind == profile.FramePython {
			frames = append(frames, fmt.Sprintf("%s %s:%d", line.Function, line.File, line.Line))
		}
	}
	return frames
}
