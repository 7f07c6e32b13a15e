// Package bench measures what the built collector costs, beside its peers. Run it
// with `make bench`. It needs root and two CPUs.
package bench

import (
	"bufio"
	"flag"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Targets run on one CPU, and whatever watches or drives them on the other.
var targetCPU, otherCPU string

func TestMain(m *testing.M) {
	flag.StringVar(&targetCPU, "target-cpu", "1", "the CPU of the targets")
	flag.StringVar(&otherCPU, "other-cpu", "0", "the CPU of the profilers")
	m.Run()
}

func onCPU(cpu string, command ...string) *exec.Cmd {
	return exec.Command("taskset", append([]string{"-c", cpu}, command...)...)
}

// held is a command whose process exists, so that it can be selected, but that
// runs only when released.
type held struct {
	*exec.Cmd
	gate io.Closer
}

func hold(b *testing.B, environment, command []string) *held {
	script := []string{"sh", "-c", `read -r _; exec env "$@" </dev/null`, "sh"}
	cmd := onCPU(targetCPU, slices.Concat(script, environment, command)...)
	cmd.Stdout, cmd.Stderr = &strings.Builder{}, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	gate, err := cmd.StdinPipe()
	require.NoError(b, err)
	start(b, cmd)
	return &held{cmd, gate}
}

func (h *held) release() { _ = h.gate.Close() }

// start runs cmd until the benchmark ends, at the latest.
func start(b *testing.B, cmd *exec.Cmd) {
	require.NoError(b, cmd.Start())
	b.Cleanup(func() { stop(cmd, syscall.SIGKILL) })
}

func stop(cmd *exec.Cmd, signal os.Signal) {
	if cmd.ProcessState == nil {
		_ = cmd.Process.Signal(signal)
		_ = cmd.Wait()
	}
}

// cpuOf returns what a command that has ended used.
func cpuOf(cmd *exec.Cmd) time.Duration {
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

// startUntil starts cmd, and returns when it has printed the given text.
func startUntil(b *testing.B, cmd *exec.Cmd, text string) {
	output, err := cmd.StdoutPipe()
	require.NoError(b, err)
	cmd.Stderr = cmd.Stdout
	start(b, cmd)
	lines := bufio.NewReader(output)
	for said := ""; !strings.Contains(said, text); {
		line, err := lines.ReadString('\n')
		said += line
		require.NoError(b, err, said)
	}
	go func() { _, _ = io.Copy(io.Discard, lines) }()
}
