package e2e

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestNothingFromACommandsEntryPointOnIsMissed(t *testing.T) {
	for _, early := range []string{"shared", "static", "signal", "exec", "fork"} {
		t.Run(early, func(t *testing.T) {
			program := "early-shared"
			if early == "static" {
				program = "early-static"
			}
			c := newRecord(t, "--heap", "--exact", "--", workload.Path(t, program))
			c.Env = append(c.Env, "EARLY="+early)
			require.Equal(t, 7, c.status())
			assert.Subset(t, c.results().byLeaf(t, "inuse_space"), map[string]int64{"in_constructor": 111, "main": 222})
			assert.NotContains(t, summary(t, &c.stderr), "leak_space", "blocks that are allocated once do not grow")
		})
	}
}

func TestACommandThatEndsWhileItIsLoadedLeavesNoRecording(t *testing.T) {
	c := newRecord(t, workload.Path(t, "early-shared"))
	c.Env = append(c.Env, "EARLY=exit")
	assert.Equal(t, 9, c.status())
	assert.Regexp(t, `^ebpfprof: .* ended with status 9 while it was being loaded\n$`, c.stderr.String())
	assert.NoFileExists(t, c.recording())
}

func TestACommandKeepsItsArgumentsStreamsAndStatus(t *testing.T) {
	c := newTool(t, "record", "sh", "-c", `printf '%s|' "$0" "$@"; cat; grep Tracer /proc/$$/status; echo complaint >&2; exit 42`, "--pid", "", "a b")
	c.Stdin = strings.NewReader("input\n")
	assert.Equal(t, 42, c.status())
	assert.Equal(t, "--pid||a b|input\nTracerPid:\t0\n", c.stdout.String())
	assert.Contains(t, c.stderr.String(), "\ncomplaint\n")
	saved, err := filepath.Glob(filepath.Join(c.Dir, "ebpfprof-*.jsonl"))
	require.NoError(t, err)
	assert.Len(t, saved, 1)
}

func TestACommandGetsTheToolsSignals(t *testing.T) {
	c := newRecord(t, "--cpu", "sh", "-c", `trap 'echo usr1' USR1; trap 'exit 5' INT; echo up; while :; do sleep 0.05; done`)
	c.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	require.NoError(t, c.Start())
	c.stdout.await(t, "up")
	require.NoError(t, c.Process.Signal(syscall.SIGUSR1))
	c.stdout.await(t, "usr1")
	require.NoError(t, c.Process.Signal(syscall.SIGINT))
	assert.Equal(t, 5, c.status())
}

func TestACommandThatDiesOfCtrlCTakesTheToolWithIt(t *testing.T) {
	c := newRecord(t, "--off-cpu", "sh", "-c", "sleep 0.1; kill -INT $$")
	c.status()
	assert.Equal(t, syscall.SIGINT, c.ProcessState.Sys().(syscall.WaitStatus).Signal())
	assert.Positive(t, c.results().under(t, "off_cpu", "hrtimer_nanosleep"))
}

func TestReportsThatNobodyReadsHoldNothingUp(t *testing.T) {
	for _, reader := range []string{"gone", "stuck"} {
		t.Run(reader, func(t *testing.T) {
			c := newRecord(t, "--heap", "--exact", "--trace-allocations", "--interval", "100ms", "--duration", "2s", "sh", "-c",
				`trap 'echo terminated; exit' TERM; i=0; while [ $((i += 1)) -lt 5000 ]; do :; done; while :; do sleep 0.1; done`)
			from, to, err := os.Pipe()
			require.NoError(t, err)
			if c.Stderr = to; reader == "gone" {
				require.NoError(t, from.Close())
			}
			require.NoError(t, errors.Join(c.Start(), to.Close()))
			c.stdout.await(t, "terminated")
			_ = from.Close()
			c.status()
			assert.Greater(t, c.results().profile(t, "alloc_space").DurationNanos, int64(time.Second))
		})
	}
}

func TestADurationEndsACommand(t *testing.T) {
	c := newRecord(t, "--off-cpu", "--duration", "300ms", "sleep", "600")
	assert.Zero(t, c.status())
	assert.Positive(t, c.results().under(t, "off_cpu", "hrtimer_nanosleep"))
}

func TestOnATerminalThereIsAStatusLineAndCtrlCArrivesOnce(t *testing.T) {
	c := newRecord(t, "--interval", "200ms", "sh", "-c", `trap 'echo "got $((n += 1))"' INT; echo up; until read -r _; do :; done; echo "in all $n"`)
	c.Stdout, c.Stderr, c.Env = nil, nil, append(c.Env, "TERM=xterm")
	terminal, err := pty.StartWithSize(c.Cmd, &pty.Winsize{Rows: 30, Cols: 120})
	require.NoError(t, err)
	defer terminal.Close()
	go func() { _, _ = io.Copy(&c.stdout, terminal) }()
	c.stdout.await(t, "up\r\n")
	_, err = terminal.WriteString("\x03")
	require.NoError(t, err)
	c.stdout.await(t, "got 1")
	c.stdout.await(t, "no events lost \x1b[m")
	_, err = terminal.WriteString("\n")
	require.NoError(t, err)
	require.Zero(t, c.status())

	c.stdout.await(t, "Saved.")
	assert.Contains(t, c.stdout.String(), "in all 1\r\n")
	assert.Regexp(t, `(?s)\x1b\[1;29r.*\x1b\[30;1H\x1b\[2K\x1b\[7m \d+s, \d+ samples?, heap by uprobe, overhead [\d.]+%( of a core when nearly idle \(floor 0\.5%\))?, no events lost .*\x1b\[r`, c.stdout.String())
}

func TestUnderSudoTheCommandAndTheRecordingAreTheUsers(t *testing.T) {
	c := newRecord(t, "sh", "-c", `echo "$(id -u) $(id -G) $USER $HOME"`)
	c.Env = append(c.Env, "SUDO_UID=65534", "SUDO_GID=65534", "SUDO_USER=nobody")
	require.Zero(t, c.status())
	assert.Equal(t, "65534 65534 nobody /nonexistent\n", c.stdout.String())
	assert.Equal(t, "65534:65534\n", output(t, "stat", "-c", "%u:%g", c.recording()))

	another := newRecord(t, "true")
	another.Env = c.Env
	require.NoError(t, os.WriteFile(another.recording(), nil, 0o600))
	require.Zero(t, another.status())
	assert.Equal(t, "0\n", output(t, "stat", "-c", "%u", another.recording()), "a file that was there is not given away")
}
