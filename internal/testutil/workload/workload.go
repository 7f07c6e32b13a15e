// Package workload builds and drives the programs of testdata/workloads, for
// tests and benchmarks.
package workload

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Sources returns the directory of the programs' sources.
func Sources() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "../../../testdata/workloads")
}

// Build returns the path of an up-to-date program or library of the Makefile.
// Where there is no compiler, EBPFPROF_WORKLOADS names a directory of built ones.
func Build(name string) (string, error) {
	if built := os.Getenv("EBPFPROF_WORKLOADS"); built != "" {
		return filepath.Join(built, name), nil
	}
	// By user, so that root's files do not stand in the way of another's.
	out := filepath.Join(Sources(), "../../.cache", "workloads-"+strconv.Itoa(os.Geteuid()))
	if err := os.MkdirAll(out, 0o755); err != nil {
		return "", err
	}
	path := filepath.Join(out, name)
	if log, err := exec.Command("make", "-s", "-C", Sources(), "OUT="+out, path).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", name, err, log)
	}
	return path, nil
}

// Path is Build for tests.
func Path(t testing.TB, name string) string {
	t.Helper()
	path, err := Build(name)
	require.NoError(t, err)
	return path
}

// Command returns the command for a program of the Makefile.
func Command(t testing.TB, name string, args ...any) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Path(t, name))
	for _, arg := range args {
		cmd.Args = append(cmd.Args, fmt.Sprint(arg))
	}
	return cmd
}

// Program is a running program that stops at checkpoints: it writes a line, and
// waits for a byte.
type Program struct {
	PID int
	t   testing.TB
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

// Start runs a program of the Makefile up to its first checkpoint.
func Start(t testing.TB, name string, args ...any) *Program {
	t.Helper()
	return StartCommand(t, Command(t, name, args...))
}

// StartCommand runs cmd up to its first checkpoint. It is killed when the test ends.
func StartCommand(t testing.TB, cmd *exec.Cmd) *Program {
	t.Helper()
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = os.Stderr
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		if cmd.ProcessState == nil {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
	})
	p := &Program{PID: cmd.Process.Pid, t: t, cmd: cmd, in: in, out: bufio.NewReader(out)}
	require.Equal(t, "ready", p.Await())
	return p
}

// Resume lets the program leave its checkpoint.
func (p *Program) Resume() {
	p.t.Helper()
	_, err := io.WriteString(p.in, "\n")
	require.NoError(p.t, err)
}

// Await returns the line of the program's next checkpoint.
func (p *Program) Await() string {
	p.t.Helper()
	line, err := p.out.ReadString('\n')
	if err != nil {
		p.t.Fatalf("%v ended before its next checkpoint: %v", p.cmd, p.cmd.Wait())
	}
	return strings.TrimSpace(line)
}

// Step runs the program to its next checkpoint, and returns that line.
func (p *Program) Step() string {
	p.t.Helper()
	p.Resume()
	return p.Await()
}

// StepInts is Step for a line of numbers.
func (p *Program) StepInts() (numbers []int64) {
	p.t.Helper()
	for field := range strings.FieldsSeq(p.Step()) {
		n, err := strconv.ParseInt(field, 0, 64)
		require.NoError(p.t, err)
		numbers = append(numbers, n)
	}
	return numbers
}

// Finish runs the program to its last checkpoint.
func (p *Program) Finish() {
	p.t.Helper()
	for line := ""; line != "done"; {
		line = p.Step()
	}
}

// Exit has the program exit from its checkpoint, which it must do cleanly.
func (p *Program) Exit() {
	p.t.Helper()
	require.NoError(p.t, p.in.Close())
	require.NoError(p.t, p.cmd.Wait())
}
