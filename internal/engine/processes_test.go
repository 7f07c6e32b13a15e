package engine

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestAForkedChildIsFollowedWithAHeapOfItsOwn(t *testing.T) {
	program := workload.Start(t, "processes", "forks", 100)
	r := start(t, exactHeap, withCPU, pids(program))
	child := int(program.StepInts()[0])
	r.settle()
	program.Step()
	f := r.take()
	assert.Equal(t, map[string]int{"in_parent": 100}, f.of(program.PID).byLeaf("inuse_space"))
	assert.Equal(t, map[string]int{"in_child": 2000}, f.of(child).byLeaf("leak_space"))
	assert.Positive(t, f.of(child).under("samples", "in_child", "main"))
}

func TestAChildThatIsNotSelectedIsRidOfItsParentsProbes(t *testing.T) {
	program := workload.Start(t, "processes", "forks", 100)
	r := start(t, exactHeap, withCPU, including(config.Rule{PID: new(program.PID), Children: new(false)}))
	child := int(program.StepInts()[0])
	require.Positive(t, workload.Breakpoints(t, program.PID))
	if r.Kernel().Features.UprobeMulti {
		// Without uprobe_multi, the kernel removes each at its first hit.
		require.Eventually(t, func() bool { return workload.Breakpoints(t, child) == 0 }, patience, 20*time.Millisecond)
	}
	program.Step()
	assert.Empty(t, r.take().of(child).processes)
}

func TestExecEndsOneHeapAndStartsAnother(t *testing.T) {
	for _, scenario := range []string{"execs", "thread_execs"} {
		t.Run(scenario, func(t *testing.T) {
			program := workload.Start(t, "processes", scenario, 100)
			r := start(t, exactHeap, withCPU, pids(program))
			require.Equal(t, "ready", program.Step())
			r.settle()
			program.Finish()
			f := r.take()
			before := f.where(func(p profile.Process) bool { return !p.Until.IsZero() })
			assert.Equal(t, 100, before.under("inuse_space", "in_parent"))
			assert.Positive(t, before.under("samples", "in_parent"))
			after := f.where(func(p profile.Process) bool { return p.Until.IsZero() })
			assert.Positive(t, after.under("samples", "after_exec", "main"))
			assert.Equal(t, map[string]int{"after_exec": 30000}, r.take().of(program.PID).byLeaf("inuse_space"))
		})
	}
}

func TestAProcessWhoseMainThreadHasExitedIsStillProfiled(t *testing.T) {
	for _, startFirst := range []bool{true, false} {
		t.Run(fmt.Sprint("profiler first: ", startFirst), func(t *testing.T) {
			program := workload.Start(t, "processes", "main_exits", 100)
			var r *recorder
			if startFirst {
				r = start(t, exactHeap, withCPU, pids(program))
			}
			require.Equal(t, "alone", program.Step())
			require.Eventually(t, func() bool { return isZombie(t, program.PID) }, patience, time.Millisecond)
			if !startFirst {
				r = start(t, exactHeap, withCPU, pids(program))
			}
			r.settle()
			program.Finish()
			f := r.take()
			assert.Equal(t, 700, f.under("inuse_space", "survive"))
			assert.Equal(t, 709, f.under("alloc_space", "survive"))
			assert.Positive(t, f.under("samples", "in_survivor", "survive"))
		})
	}
}

func TestAReusedPidIsAnotherProcess(t *testing.T) {
	if !isolated(t) {
		return
	}
	program := workload.Start(t, "processes", "reuses_pid", 50)
	r := start(t, exactHeap, pids(program))
	pid := program.StepInts()[0]
	r.settle()
	byPID := start(t, withCPU, including(config.Rule{PID: new(int(pid)), Children: new(false)}))
	require.Equal(t, pid, program.StepInts()[0])
	r.settle()
	byPID.settle()
	program.Finish()

	owners := r.take().of(int(pid)).processes
	require.Len(t, owners, 2)
	assert.Equal(t, map[string]int{"in_first_owner": 111}, figures{processes: owners[:1]}.byLeaf("inuse_space"))
	assert.Equal(t, map[string]int{"in_second_owner": 222}, figures{processes: owners[1:]}.byLeaf("inuse_space"))
	cpu := byPID.take()
	assert.Positive(t, cpu.under("samples", "in_first_owner"))
	assert.Zero(t, cpu.under("samples", "in_second_owner"), "a pid rule means the process that had the pid")
}

func TestBriefProgramsAreNamedAndMergedByService(t *testing.T) {
	if !isolated(t) {
		return
	}
	cmd := workload.Command(t, "processes", "brief_programs", sized(1000, 100))
	cmd.Env = []string{"OTEL_SERVICE_NAME=batch"}
	program := workload.StartCommand(t, cmd)
	r := start(t, withCPU, userStacksOnly, func(c *settings) { c.CPU.Frequency = 99 })
	program.Finish()
	f := r.take().where(func(p profile.Process) bool { return p.ServiceName == "batch" })
	assert.LessOrEqual(t, len(f.processes), 2, "the parent, and its children as one")
	brief := f.of(0)
	require.Len(t, brief.processes, 1)
	assert.Greater(t, brief.under("samples", "in_child", "main"), sized(1500, 100))
	// A new child's stack is unmapped for a moment, while its first write copies the page.
	stacks, share := brief.cut("samples")
	for stack := range stacks {
		assert.Regexp(t, `(?i)fork.*stack_not_copied`, stack)
	}
	assert.Less(t, share, 0.02)
	assert.Zero(t, brief.under("samples", "[unreachable file]"))
}

func TestFramesAreNamedEvenIfTheProcessIsGoneWhenTheyAreRead(t *testing.T) {
	program := workload.Start(t, "processes", "brief_programs", 10)
	r := start(t, withCPU, pids(program))
	r.stalled(program.Finish)
	f := r.take()
	assert.Greater(t, f.under("samples", "in_child", "main"), 10)
	assert.Equal(t, "processes", f.processes[len(f.processes)-1].ServiceName)
}

func TestProcessesThatComeAndGoLeaveNoState(t *testing.T) {
	program := workload.Start(t, "processes", "churn", sized(10000, 200))
	r := start(t, exactHeap, withCPU, pids(program))
	r.take()
	descriptors := openDescriptors(t)
	program.Finish()
	program.Exit()
	assert.Empty(t, r.take().lost())

	r.take()
	health := r.take().health
	assert.Zero(t, health.Processes+health.OpenFiles+health.LiveBlocks+health.CacheBytes["stacks"])
	var key bpf.SharedTaskKey
	require.Error(t, r.Kernel().Selected.NextKey(nil, &key), "still selected: %+v", key)
	assert.Eventually(t, func() bool { return openDescriptors(t) < descriptors }, patience, 20*time.Millisecond)
}

func TestLostProcessEventsAreMadeUpFor(t *testing.T) {
	flood := workload.Start(t, "heap-glibc", "hold_then_free", 400)
	filler := workload.Start(t, "heap-glibc", "hoard", 5000)
	program := workload.Start(t, "processes", "forks", 0)
	r := start(t, exactHeap, pids(flood, filler, program), func(c *settings) { c.Limits.RingBytes = 256 << 10 })
	flood.Step()
	var child int
	r.stalled(func() {
		filler.Finish()
		flood.Finish()
		// Process events are small, and a few still fit.
		for range 3 {
			workload.Start(t, "spin", "split").Exit()
		}
		child = int(program.StepInts()[0])
		filler.Exit()
	})
	r.settle()
	program.Step()
	f := r.take()
	require.Positive(t, f.health.Lost["process_event"])
	assert.Equal(t, 2000, f.of(child).under("inuse_space", "in_child", "main"))
	assert.False(t, f.of(filler.PID).processes[0].Until.IsZero())
}

func TestStoppingLeavesNothingAttached(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hoard", 10)
	descriptors := openDescriptors(t)
	r := start(t, exactHeap, withCPU, pids(program))
	require.Positive(t, workload.Breakpoints(t, program.PID))
	program.Finish()

	last, _, err := r.Stop(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 240, figures{processes: last.Processes}.under("alloc_space"))
	assert.Zero(t, workload.Breakpoints(t, program.PID))
	assert.Equal(t, descriptors, openDescriptors(t))
	_, _, err = r.Stop(t.Context())
	assert.ErrorIs(t, err, errStopped)
}

func TestAFailedStartLeavesNothingAttached(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hoard", 10)
	descriptors := openDescriptors(t)
	// The heap probe is the last to start, and the kernel refuses a table this large.
	_, err := configure(exactHeap, withCPU, pids(program), func(c *settings) { c.Limits.LiveBlocks = 1 << 31 }).start()
	require.ErrorContains(t, err, "limits.live_blocks")
	assert.Equal(t, descriptors, openDescriptors(t))
	assert.Zero(t, workload.Breakpoints(t, program.PID))
}

func openDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}

func isZombie(t *testing.T, pid int) bool {
	p, err := procfs.NewProc(pid)
	require.NoError(t, err)
	stat, err := p.Stat()
	require.NoError(t, err)
	return stat.State == "Z"
}
