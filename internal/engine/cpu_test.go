package engine

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestCPUTimeFollowsTheProgramsOwnClock(t *testing.T) {
	program := workload.Start(t, "spin", "split", sized(3000, 8000))
	// An emulator that is kept waiting charges the program for that, but merges the ticks that it missed.
	r := start(t, withCPU, pids(program), func(c *settings) { c.CPU.Frequency = sized(997, 29) })
	milliseconds := program.StepInts()[0]
	cpu := r.take()
	assert.InEpsilon(t, 3, float64(cpu.under("samples", "heavy", "main"))/float64(cpu.under("samples", "light", "main")), 0.1)
	seconds, _ := cpu.metric(profile.CPUTime)
	assert.InEpsilon(t, milliseconds, seconds*1000, 0.1)
}

func TestCPUStacksCanBeUserOrKernelOnly(t *testing.T) {
	for _, want := range []profile.FrameKind{profile.FrameNative, profile.FrameKernel} {
		cpu := record(t, workload.Start(t, "chains-gcc-O2", "in_kernel", 300), withCPU, func(c *settings) {
			c.CPU.Stacks = map[profile.FrameKind]string{profile.FrameNative: config.UserStacksOnly, profile.FrameKernel: config.KernelStacksOnly}[want]
		})
		kinds := map[profile.FrameKind]bool{}
		for _, s := range cpu.samples("samples") {
			for _, frame := range s.Stack {
				kinds[frame.Kind] = true
			}
		}
		delete(kinds, "")
		assert.Equal(t, map[profile.FrameKind]bool{want: true}, kinds)
	}
}

func TestThreadsAreSelectedAndToldApart(t *testing.T) {
	run := func(rules func(c *settings, pid, worker int)) (figures, int) {
		program := workload.Start(t, "spin", "two_threads", 200)
		worker := int(program.StepInts()[0])
		r := start(t, withCPU, func(c *settings) { rules(c, program.PID, worker) }, byThread)
		program.Finish()
		return r.take(), worker
	}

	cpu, worker := run(func(c *settings, _, worker int) { c.Include = []config.Rule{{TID: new(worker), Children: new(false)}} })
	require.Positive(t, cpu.under("samples", "light"))
	assert.False(t, slices.ContainsFunc(cpu.samples("samples"), func(s profile.Sample) bool {
		return s.ThreadID != worker || s.ThreadName != "worker"
	}))

	cpu, _ = run(func(c *settings, pid, worker int) {
		c.Include, c.Exclude = []config.Rule{{PID: new(pid), Children: new(false)}}, []config.Rule{{TID: new(worker), Children: new(false)}}
	})
	assert.Positive(t, cpu.under("samples", "heavy"))
	assert.Zero(t, cpu.under("samples", "light"))
}

func TestARenamedProcessIsSelectedByItsNewName(t *testing.T) {
	program := workload.Start(t, "spin", "renamed", 200)
	r := start(t, withCPU, including(config.Rule{PID: new(program.PID), Comm: "^renamed", Children: new(false)}), byThread)
	program.Step()
	r.settle()
	program.Finish()
	cpu := r.take()
	assert.Positive(t, cpu.under("samples", "heavy", "main"))
	assert.Zero(t, cpu.under("samples", "light"))
}
