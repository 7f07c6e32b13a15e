package faults_test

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
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestABusyTargetIsRidOfItsProbesWhileNoEventIsRead(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "busy", 1000)
	r := rig.Start(t, rig.Budgeted, rig.PIDs(program))
	require.Positive(t, workload.Breakpoints(t, program.PID))
	r.Stalled(func() {
		program.Step()
		assert.Eventually(t, func() bool { return workload.Breakpoints(t, program.PID) == 0 }, rig.Patience, 100*time.Millisecond)
	})
}

// Each is killed at a random moment, while it is attached to, read, or sampled in windows.
//
//test:slow
func TestTargetsThatDieAtAnyMomentLeaveNoErrorAndNoState(t *testing.T) {
	preload := workload.Command(t, "heap-glibc", "busy", 10000)
	preload.Env = []string{"LD_PRELOAD=" + workload.Path(t, "libebpfprof.so")}
	kinds := []*exec.Cmd{
		workload.Command(t, "heap-glibc", "busy", 10000), preload, workload.Command(t, "cuda-shared", "everything"),
		workload.Command(t, "goheap-plain", filepath.Join(t.TempDir(), "heap.pprof")),
	}
	r := rig.Start(t, rig.EveryProbe, rig.OwnChildren)
	r.Take()
	links, random := len(heldObjects(t, "link")), rand.New(rand.NewPCG(1, 2))
	for i := range rig.Sized(120, 12) {
		kind := kinds[i%len(kinds)]
		cmd := &exec.Cmd{Path: kind.Path, Args: kind.Args, Env: kind.Env, Stdin: strings.NewReader(strings.Repeat("\n", 1000))}
		require.NoError(t, cmd.Start())
		// From microseconds to a third of a second, and thirty times that in the VM.
		kill := time.AfterFunc(time.Duration(rig.Sized(10, 300)<<random.IntN(16))*time.Microsecond, func() { _ = cmd.Process.Kill() })
		if i%3 == 0 {
			r.Take()
		}
		_ = cmd.Wait()
		kill.Stop()
		assert.Contains(t, []string{"signal: killed", "exit status 0"}, cmd.ProcessState.String())
	}
	r.Settle()
	r.Take()
	r.Take()
	health := r.Take().Health
	assert.Zero(t, health.FailedAttachments["attach_error"]+health.FailedAttachments["go_unreadable"], health.FailedAttachments)
	assert.Zero(t, health.Processes+health.OpenFiles)
	assert.Eventually(t, func() bool { return len(heldObjects(t, "link")) <= links }, rig.Patience, 100*time.Millisecond)
}

//test:slow
//test:timed
func TestAWholeHostOfTwoThousandProcessesUnderChurn(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	const count = 2000
	crowd, churn := workload.Start(t, "crowd", "waiting", count), workload.Start(t, "processes", "churn", rig.Sized(3000, 100))
	known, sampled := workload.Start(t, "spin", "split", 300), rig.Preloaded(t, 1, "heap-glibc", "hoard", 10)
	crowd.Step()
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.BlockedTime, func(c *rig.Settings) { c.CPU.Frequency = 99 })
	churn.Resume()
	known.Finish()
	sampled.Finish()
	during := r.Take()
	assert.Positive(t, during.Of(known.PID).Under("samples", "heavy", "main"))
	assert.Equal(t, 240, during.Of(sampled.PID).Under("inuse_space", "kept", "hoard", "main"))
	waitingIn := func(f rig.Figures, functions ...string) int {
		return len(f.Where(func(p profile.Process) bool {
			return p.ExecutableName == "crowd" && rig.Figures{Processes: []profile.Process{p}}.Under("off_cpu", functions...) > 0
		}).Processes)
	}
	// An emulator can stand still for longer than a read's deadline. That stack is whole in the next interval.
	whole := waitingIn(during, "stand_by", "main")
	assert.GreaterOrEqual(t, whole, count-min(rig.Sized(0, 5), waitingIn(during, "[truncated: slow_target]")), during.Health)

	require.Equal(t, "done", churn.Await())
	next := r.Take()
	assert.Equal(t, count, waitingIn(next, "stand_by", "main"))
	assert.EqualValues(t, count+5, next.Health.Processes)
	assert.Less(t, rig.OpenDescriptors(t), 200)
	crowd.Finish()
	after := r.Take()
	assert.EqualValues(t, 5, after.Health.Processes)
	assert.NotEmpty(t, after.Of(os.Getpid()).Processes)
	assert.Empty(t, after.Lost())
}
