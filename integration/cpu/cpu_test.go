package cpu_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

//test:slow
//test:timed
func TestCPUTimeFollowsTheProgramsOwnClock(t *testing.T) {
	program := workload.Start(t, "spin", "split", rig.Sized(3000, 8000))
	// An emulator that is kept waiting charges the program for that, but merges the ticks that it missed.
	r := rig.Start(t, rig.WithCPU, rig.PIDs(program), func(c *rig.Settings) { c.CPU.Frequency = rig.Sized(997, 29) })
	milliseconds := program.StepInts()[0]
	cpu := r.Take()
	assert.InEpsilon(t, 3, float64(cpu.Under("samples", "heavy", "main"))/float64(cpu.Under("samples", "light", "main")), 0.1)
	seconds, _ := cpu.Metric(profile.CPUTime)
	assert.InEpsilon(t, milliseconds, seconds*1000, 0.1)
}

func TestCPUStacksCanBeUserOrKernelOnly(t *testing.T) {
	for _, want := range []profile.FrameKind{profile.FrameNative, profile.FrameKernel} {
		cpu := rig.Record(t, workload.Start(t, "chains-gcc-O2", "in_kernel", 300), rig.WithCPU, func(c *rig.Settings) {
			c.CPU.Stacks = map[profile.FrameKind]string{profile.FrameNative: config.UserStacksOnly, profile.FrameKernel: config.KernelStacksOnly}[want]
		})
		kinds := map[profile.FrameKind]bool{}
		for _, s := range cpu.Samples("samples") {
			for _, frame := range s.Stack {
				kinds[frame.Kind] = true
			}
		}
		delete(kinds, "")
		assert.Equal(t, map[profile.FrameKind]bool{want: true}, kinds)
	}
}

func TestThreadsAreSelectedAndToldApart(t *testing.T) {
	run := func(rules func(c *rig.Settings, pid, worker int)) (rig.Figures, int) {
		program := workload.Start(t, "spin", "two_threads", 200)
		worker := int(program.StepInts()[0])
		r := rig.Start(t, rig.WithCPU, func(c *rig.Settings) { rules(c, program.PID, worker) }, rig.ByThread)
		program.Finish()
		return r.Take(), worker
	}

	cpu, worker := run(func(c *rig.Settings, _, worker int) {
		c.Include = []config.Rule{{TID: new(worker), Children: new(false)}}
	})
	require.Positive(t, cpu.Under("samples", "light"))
	assert.False(t, slices.ContainsFunc(cpu.Samples("samples"), func(s profile.Sample) bool {
		return s.ThreadID != worker || s.ThreadName != "worker"
	}))

	cpu, _ = run(func(c *rig.Settings, pid, worker int) {
		c.Include, c.Exclude = []config.Rule{{PID: new(pid), Children: new(false)}}, []config.Rule{{TID: new(worker), Children: new(false)}}
	})
	assert.Positive(t, cpu.Under("samples", "heavy"))
	assert.Zero(t, cpu.Under("samples", "light"))
}

func TestARenamedProcessIsSelectedByItsNewName(t *testing.T) {
	program := workload.Start(t, "spin", "renamed", 200)
	r := rig.Start(t, rig.WithCPU, rig.Including(config.Rule{PID: new(program.PID), Comm: "^renamed", Children: new(false)}), rig.ByThread)
	program.Step()
	r.Settle()
	program.Finish()
	cpu := r.Take()
	assert.Positive(t, cpu.Under("samples", "heavy", "main"))
	assert.Zero(t, cpu.Under("samples", "light"))
}
