package processes_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestAForkedChildIsFollowedWithAHeapOfItsOwn(t *testing.T) {
	program := workload.Start(t, "processes", "forks", 100)
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.PIDs(program))
	child := int(program.StepInts()[0])
	r.Settle()
	program.Step()
	f := r.Take()
	assert.Equal(t, map[string]int{"in_parent": 100}, f.Of(program.PID).ByLeaf("inuse_space"))
	assert.Equal(t, map[string]int{"in_child": 2000}, f.Of(child).ByLeaf("leak_space"))
	assert.Positive(t, f.Of(child).Under("samples", "in_child", "main"))
}

func TestAChildThatIsNotSelectedIsRidOfItsParentsProbes(t *testing.T) {
	program := workload.Start(t, "processes", "forks", 100)
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.Including(config.Rule{PID: new(program.PID), Children: new(false)}))
	child := int(program.StepInts()[0])
	require.Positive(t, workload.Breakpoints(t, program.PID))
	if r.Kernel().Features.UprobeMulti {
		// Without uprobe_multi, the kernel removes each at its first hit.
		require.Eventually(t, func() bool { return workload.Breakpoints(t, child) == 0 }, rig.Patience, 20*time.Millisecond)
	}
	program.Step()
	assert.Empty(t, r.Take().Of(child).Processes)
}

func TestExecEndsOneHeapAndStartsAnother(t *testing.T) {
	for _, scenario := range []string{"execs", "thread_execs"} {
		t.Run(scenario, func(t *testing.T) {
			program := workload.Start(t, "processes", scenario, 100)
			r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.PIDs(program))
			require.Equal(t, "ready", program.Step())
			r.Settle()
			program.Finish()
			f := r.Take()
			before := f.Where(func(p profile.Process) bool { return !p.Until.IsZero() })
			assert.Equal(t, 100, before.Under("inuse_space", "in_parent"))
			assert.Positive(t, before.Under("samples", "in_parent"))
			after := f.Where(func(p profile.Process) bool { return p.Until.IsZero() })
			assert.Positive(t, after.Under("samples", "after_exec", "main"))
			assert.Equal(t, map[string]int{"after_exec": 30000}, r.Take().Of(program.PID).ByLeaf("inuse_space"))
		})
	}
}

func TestAProcessWhoseMainThreadHasExitedIsStillProfiled(t *testing.T) {
	for _, startFirst := range []bool{true, false} {
		t.Run(fmt.Sprint("profiler first: ", startFirst), func(t *testing.T) {
			program := workload.Start(t, "processes", "main_exits", 100)
			var r *rig.Recorder
			if startFirst {
				r = rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.PIDs(program))
			}
			require.Equal(t, "alone", program.Step())
			require.Eventually(t, func() bool { return isZombie(t, program.PID) }, rig.Patience, time.Millisecond)
			if !startFirst {
				r = rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.PIDs(program))
			}
			r.Settle()
			program.Finish()
			f := r.Take()
			assert.Equal(t, 700, f.Under("inuse_space", "survive"))
			assert.Equal(t, 709, f.Under("alloc_space", "survive"))
			assert.Positive(t, f.Under("samples", "in_survivor", "survive"))
		})
	}
}

func TestAReusedPidIsAnotherProcess(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	program := workload.Start(t, "processes", "reuses_pid", 50)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	pid := program.StepInts()[0]
	r.Settle()
	byPID := rig.Start(t, rig.WithCPU, rig.Including(config.Rule{PID: new(int(pid)), Children: new(false)}))
	require.Equal(t, pid, program.StepInts()[0])
	r.Settle()
	byPID.Settle()
	program.Finish()

	owners := r.Take().Of(int(pid)).Processes
	require.Len(t, owners, 2)
	assert.Equal(t, map[string]int{"in_first_owner": 111}, rig.Figures{Processes: owners[:1]}.ByLeaf("inuse_space"))
	assert.Equal(t, map[string]int{"in_second_owner": 222}, rig.Figures{Processes: owners[1:]}.ByLeaf("inuse_space"))
	cpu := byPID.Take()
	assert.Positive(t, cpu.Under("samples", "in_first_owner"))
	assert.Zero(t, cpu.Under("samples", "in_second_owner"), "a pid rule means the process that had the pid")
}

//test:slow
//test:timed
func TestBriefProgramsAreNamedAndMergedByService(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	cmd := workload.Command(t, "processes", "brief_programs", rig.Sized(1000, 100))
	cmd.Env = []string{"OTEL_SERVICE_NAME=batch"}
	program := workload.StartCommand(t, cmd)
	r := rig.Start(t, rig.WithCPU, rig.UserStacksOnly, func(c *rig.Settings) { c.CPU.Frequency = 99 })
	program.Finish()
	f := r.Take().Where(func(p profile.Process) bool { return p.ServiceName == "batch" })
	assert.LessOrEqual(t, len(f.Processes), 2, "the parent, and its children as one")
	brief := f.Of(0)
	require.Len(t, brief.Processes, 1)
	assert.Greater(t, brief.Under("samples", "in_child", "main"), rig.Sized(1500, 100))
	// A new child's stack is unmapped for a moment, while its first write copies the page.
	stacks, share := brief.Cut("samples")
	for stack := range stacks {
		assert.Regexp(t, `(?i)fork.*stack_not_copied`, stack)
	}
	assert.Less(t, share, 0.02)
	assert.Zero(t, brief.Under("samples", "[unreachable file]"))
}

func TestFramesAreNamedEvenIfTheProcessIsGoneWhenTheyAreRead(t *testing.T) {
	program := workload.Start(t, "processes", "brief_programs", 10)
	r := rig.Start(t, rig.WithCPU, rig.PIDs(program))
	r.Stalled(program.Finish)
	f := r.Take()
	assert.Greater(t, f.Under("samples", "in_child", "main"), 10)
	assert.Equal(t, "processes", f.Processes[len(f.Processes)-1].ServiceName)
}

//test:slow
func TestProcessesThatComeAndGoLeaveNoState(t *testing.T) {
	program := workload.Start(t, "processes", "churn", rig.Sized(10000, 200))
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.PIDs(program))
	r.Take()
	descriptors := rig.OpenDescriptors(t)
	program.Finish()
	program.Exit()
	assert.Empty(t, r.Take().Lost())

	r.Take()
	health := r.Take().Health
	assert.Zero(t, health.Processes+health.OpenFiles+health.LiveBlocks+health.CacheBytes["stacks"])
	var key bpf.SharedTaskKey
	require.Error(t, r.Kernel().Selected.NextKey(nil, &key), "still selected: %+v", key)
	assert.Eventually(t, func() bool { return rig.OpenDescriptors(t) < descriptors }, rig.Patience, 20*time.Millisecond)
}

func TestLostProcessEventsAreMadeUpFor(t *testing.T) {
	flood := workload.Start(t, "heap-glibc", "hold_then_free", 400)
	filler := workload.Start(t, "heap-glibc", "hoard", 5000)
	program := workload.Start(t, "processes", "forks", 0)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(flood, filler, program), func(c *rig.Settings) { c.Limits.RingBytes = 256 << 10 })
	flood.Step()
	var child int
	r.Stalled(func() {
		filler.Finish()
		flood.Finish()
		// Process events are small, and a few still fit.
		for range 3 {
			workload.Start(t, "spin", "split").Exit()
		}
		child = int(program.StepInts()[0])
		filler.Exit()
	})
	r.Settle()
	program.Step()
	f := r.Take()
	require.Positive(t, f.Health.Lost["process_event"])
	assert.Equal(t, 2000, f.Of(child).Under("inuse_space", "in_child", "main"))
	assert.False(t, f.Of(filler.PID).Processes[0].Until.IsZero())
}

func TestStoppingLeavesNothingAttached(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hoard", 10)
	descriptors := rig.OpenDescriptors(t)
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.PIDs(program))
	require.Positive(t, workload.Breakpoints(t, program.PID))
	program.Finish()

	last, _, err := r.Stop(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 240, rig.Figures{Processes: last.Processes}.Under("alloc_space"))
	assert.Zero(t, workload.Breakpoints(t, program.PID))
	assert.Equal(t, descriptors, rig.OpenDescriptors(t))
	_, _, err = r.Stop(t.Context())
	assert.ErrorContains(t, err, "the profiler has stopped")
}

func TestAFailedStartLeavesNothingAttached(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hoard", 10)
	descriptors := rig.OpenDescriptors(t)
	// The heap probe is the last to start, and the kernel refuses a table this large.
	_, err := rig.Configure(rig.ExactHeap, rig.WithCPU, rig.PIDs(program), func(c *rig.Settings) { c.Limits.LiveBlocks = 1 << 31 }).Start()
	require.ErrorContains(t, err, "limits.live_blocks")
	assert.Equal(t, descriptors, rig.OpenDescriptors(t))
	assert.Zero(t, workload.Breakpoints(t, program.PID))
}

func isZombie(t *testing.T, pid int) bool {
	p, err := procfs.NewProc(pid)
	require.NoError(t, err)
	stat, err := p.Stat()
	require.NoError(t, err)
	return stat.State == "Z"
}
