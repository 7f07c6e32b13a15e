package budget_test

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// collectorVariable has the pids that the process of collectorProcess is to profile.
const collectorVariable = "EBPFPROF_TEST_COLLECT"

// collectorProcess starts a copy of the running test as a process of its own, in which
// serveAsCollector takes over. Each of its steps returns the figures of the targets.
func collectorProcess(t *testing.T, targets ...*workload.Program) *workload.Program {
	var ids []string
	for _, target := range targets {
		ids = append(ids, strconv.Itoa(target.PID))
	}
	name, _, _ := strings.Cut(t.Name(), "/")
	cmd := exec.Command(os.Args[0], "-test.run=^"+name+"$")
	cmd.Env = append(os.Environ(), collectorVariable+"="+strings.Join(ids, " "))
	// The kernel ignores SIGTSTP in a process group that no shell could continue.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return workload.StartCommand(t, cmd)
}

// serveAsCollector returns at once, unless this is the process of collectorProcess. At each
// step that one prints how many heaps have figures of what is in use, and their leaked bytes.
func serveAsCollector(t *testing.T, options ...rig.Option) {
	var rules []config.Rule
	for id := range strings.FieldsSeq(os.Getenv(collectorVariable)) {
		pid, err := strconv.Atoi(id)
		require.NoError(t, err)
		rules = append(rules, config.Rule{PID: new(pid), Children: new(false)})
	}
	if rules == nil {
		return
	}
	r := rig.Start(t, append(options, rig.Including(rules...))...)
	for line := "ready"; ; {
		fmt.Println(line)
		if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
			t.FailNow()
		}
		r.Settle()
		f := r.Take()
		measured := f.Where(func(p profile.Process) bool { return rig.Figures{Processes: []profile.Process{p}}.HasInUse() })
		line = fmt.Sprint(len(measured.Processes), f.Under("leak_space"))
	}
}

func awaitState(t *testing.T, pid int, stopped bool) {
	t.Helper()
	p, err := procfs.NewProc(pid)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		stat, err := p.Stat()
		return err == nil && stat.State == "T" == stopped
	}, rig.Patience, 5*time.Millisecond)
}

// holders returns a process traced by uprobes and one by USDT. Each allocates 100 blocks at its
// first step, and frees them at its second.
func holders(t *testing.T) []*workload.Program {
	return []*workload.Program{workload.Start(t, "heap-glibc", "hold_then_free", 100), rig.Preloaded(t, 1, "heap-glibc", "hold_then_free", 100)}
}

func stepAll(programs []*workload.Program) {
	for _, p := range programs {
		p.Step()
	}
}

func TestAStoppedCollectorTakesItsProbesOffAndResumesWithoutAFalseLeak(t *testing.T) {
	serveAsCollector(t, rig.ExactHeap, rig.Symbols("libc", "^getppid$"))
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGTSTP} {
		t.Run(signal.String(), func(t *testing.T) {
			targets := holders(t)
			collector := collectorProcess(t, targets...)
			stepAll(targets)
			require.Positive(t, collector.StepInts()[1], "every block that is held counts as leaked")

			require.NoError(t, syscall.Kill(collector.PID, signal))
			rig.AwaitBreakpoints(t, false, targets...)
			awaitState(t, collector.PID, true)
			stepAll(targets)
			awaitState(t, collector.PID, true)

			require.NoError(t, syscall.Kill(collector.PID, syscall.SIGCONT))
			rig.AwaitBreakpoints(t, true, targets...)
			assert.Equal(t, []int64{2, 0}, collector.StepInts())
		})
	}
}

func TestAStopThatIsTakenBackAtOnceLeavesTheCollectorRunning(t *testing.T) {
	serveAsCollector(t, rig.ExactHeap)
	target := workload.Start(t, "heap-glibc", "hoard", 10)
	collector := collectorProcess(t, target)
	// The pauses let the SIGCONT come before, during and after the removal of the probes.
	for pause := 50 * time.Microsecond; pause < 300*time.Millisecond; pause *= 4 {
		require.NoError(t, syscall.Kill(collector.PID, syscall.SIGSTOP))
		time.Sleep(pause)
		require.NoError(t, syscall.Kill(collector.PID, syscall.SIGCONT))
		require.Eventually(t, func() bool { return collector.StepInts()[0] == 1 }, rig.Patience, 20*time.Millisecond)
	}
	target.Finish()
	assert.Equal(t, []int64{1, 240}, collector.StepInts())
}

func TestProbesComeOffWhileNoEventIsReadAndReturnWithoutAFalseLeak(t *testing.T) {
	targets, device := holders(t), workload.Start(t, "cuda-shared", "everything")
	all := []*workload.Program{targets[0], targets[1], device}
	r := rig.Start(t, rig.ExactHeap, rig.WithCUDA, rig.PIDs(all...), func(c *rig.Settings) { c.StallPatience = time.Duration(rig.Sized(2, 5)) * time.Second })
	stepAll(targets)
	require.Positive(t, r.Take().Under("leak_space"))
	r.Stalled(func() {
		rig.AwaitBreakpoints(t, false, all...)
		stepAll(targets)
	})
	assert.Zero(t, r.Take().Under("leak_space"))
	rig.AwaitBreakpoints(t, true, all...)
	r.Settle()
	assert.Zero(t, r.Take().Under("leak_space"))
	assert.NotEmpty(t, r.Logs.FilterMessageSnippet("uprobes are taken off").All())
	rig.CheckEveryCUDACall(t, r, device)
}
