package engine

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestABusyTargetIsRidOfItsProbesWhileNoEventIsRead(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "busy", 1000)
	r := start(t, budgeted, pids(program))
	require.Positive(t, workload.Breakpoints(t, program.PID))
	r.stalled(func() {
		program.Step()
		assert.Eventually(t, func() bool { return workload.Breakpoints(t, program.PID) == 0 }, patience, 100*time.Millisecond)
	})
}

// Each is killed at a random moment, while it is attached to, read, or sampled in windows.
func TestTargetsThatDieAtAnyMomentLeaveNoErrorAndNoState(t *testing.T) {
	preload := workload.Command(t, "heap-glibc", "busy", 10000)
	preload.Env = []string{"LD_PRELOAD=" + workload.Path(t, "libebpfprof.so")}
	kinds := []*exec.Cmd{
		workload.Command(t, "heap-glibc", "busy", 10000), preload, workload.Command(t, "cuda-shared", "everything"),
		workload.Command(t, "goheap-plain", filepath.Join(t.TempDir(), "heap.pprof")),
	}
	r := start(t, everyProbe, ownChildren)
	r.take()
	links, random := len(heldObjects(t, "link")), rand.New(rand.NewPCG(1, 2))
	for i := range sized(120, 12) {
		kind := kinds[i%len(kinds)]
		cmd := &exec.Cmd{Path: kind.Path, Args: kind.Args, Env: kind.Env, Stdin: strings.NewReader(strings.Repeat("\n", 1000))}
		require.NoError(t, cmd.Start())
		// From microseconds to a third of a second, and thirty times that in the VM.
		kill := time.AfterFunc(time.Duration(sized(10, 300)<<random.IntN(16))*time.Microsecond, func() { _ = cmd.Process.Kill() })
		if i%3 == 0 {
			r.take()
		}
		_ = cmd.Wait()
		kill.Stop()
		assert.Contains(t, []string{"signal: killed", "exit status 0"}, cmd.ProcessState.String())
	}
	r.settle()
	r.take()
	r.take()
	health := r.take().health
	assert.Zero(t, health.FailedAttachments["attach_error"]+health.FailedAttachments["go_unreadable"], health.FailedAttachments)
	assert.Zero(t, health.Processes+health.OpenFiles)
	assert.Eventually(t, func() bool { return len(heldObjects(t, "link")) <= links }, patience, 100*time.Millisecond)
}

func TestAWholeHostOfTwoThousandProcessesUnderChurn(t *testing.T) {
	if !isolated(t) {
		return
	}
	const count = 2000
	crowd, churn := workload.Start(t, "crowd", "waiting", count), workload.Start(t, "processes", "churn", sized(3000, 100))
	known, sampled := workload.Start(t, "spin", "split", 300), preloaded(t, 1, "heap-glibc", "hoard", 10)
	crowd.Step()
	r := start(t, exactHeap, withCPU, blockedTime, func(c *settings) { c.CPU.Frequency = 99 })
	churn.Resume()
	known.Finish()
	sampled.Finish()
	during := r.take()
	assert.Positive(t, during.of(known.PID).under("samples", "heavy", "main"))
	assert.Equal(t, 240, during.of(sampled.PID).under("inuse_space", "kept", "hoard", "main"))
	waiting := during.where(func(p profile.Process) bool {
		return figures{processes: []profile.Process{p}}.under("off_cpu", "stand_by", "main") > 0
	})
	assert.Len(t, waiting.processes, count)

	require.Equal(t, "done", churn.Await())
	assert.EqualValues(t, count+5, r.take().health.Processes)
	assert.Less(t, openDescriptors(t), 200)
	crowd.Finish()
	after := r.take()
	assert.EqualValues(t, 5, after.health.Processes)
	assert.NotEmpty(t, after.of(os.Getpid()).processes)
	assert.Empty(t, after.lost())
}
