package e2e

import (
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestCtrlZTakesTheProbesOffUntilRecordIsContinued(t *testing.T) {
	target := workload.Start(t, "heap-glibc", "hold_then_free", 100)
	c := newRecord(t, "--pid", strconv.Itoa(target.PID), "--leaks", "--exact", "--every-old-block", "--min-age", "1ms", "--interval", "200ms")
	c.Stdout, c.Stderr, c.Env = nil, nil, append(c.Env, "TERM=xterm")
	terminal, err := pty.StartWithSize(c.Cmd, &pty.Winsize{Rows: 30, Cols: 120})
	require.NoError(t, err)
	defer terminal.Close()
	go func() { _, _ = io.Copy(&c.stdout, terminal) }()
	c.stdout.await(t, "Recording to")
	target.Step()
	c.stdout.await(t, "hold_then_free")

	_, err = terminal.WriteString("\x1a")
	require.NoError(t, err)
	record, err := procfs.NewProc(c.Process.Pid)
	require.NoError(t, err)
	waitFor(t, "record to stop with its probes off", func() bool {
		stat, err := record.Stat()
		return err == nil && stat.State == "T" && workload.Breakpoints(t, target.PID) == 0
	})
	target.Step()

	require.NoError(t, c.Process.Signal(syscall.SIGCONT))
	waitFor(t, "the probes to return", func() bool { return workload.Breakpoints(t, target.PID) > 0 })
	// The summary is drawn anew after each interval.
	intervals := func() int { return strings.Count(c.stdout.String(), "Memory: ") }
	before := intervals()
	waitFor(t, "a whole interval", func() bool { return intervals() > before+1 })
	c.interrupt()
	c.stdout.await(t, "Saved.")
	assert.NotContains(t, summary(t, &c.stdout), "hold_then_free", "its blocks were freed unseen")
}

func TestANearlyIdleProcessIsShownByItsShareOfACoreAndLeavesFullTracing(t *testing.T) {
	// A burst costs 6,000 calls, which is more than it may spend at once.
	c := newRecord(t, "--heap", "--interval", "1s", "--", workload.Path(t, "forking"), "bursts", "7", "30", "2500")
	require.Zero(t, c.status())
	assert.Regexp(t, `[\d.]+% of a core when nearly idle \(floor 0\.5%\)`, summary(t, &c.stderr))
	assert.Contains(t, summary(t, &c.stderr), "heap by uprobe and windows")
}
