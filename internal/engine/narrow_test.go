package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestA32BitProcessGetsRightFiguresOrARefusal(t *testing.T) {
	program := workload.Start(t, "narrow")
	r := start(t, pids(program), withCPU, blockedTime, exactHeap, kernelHeap(1),
		groups(profile.GroupSyscalls, profile.GroupLibc), symbols("", "^malloc$"))
	var f figures
	steps := 0
	for deadline := time.Now().Add(patience); f.under("samples") == 0 || len(f.health.FailedAttachments) < 2; steps++ {
		require.True(t, time.Now().Before(deadline), "no sample, or no refusal: %v", f.health.FailedAttachments)
		program.Step()
		interval := r.take()
		f.processes, f.health = append(f.processes, interval.processes...), interval.health
	}

	t.Run("stacks have the kernel's frames, and say why there are no more", func(t *testing.T) {
		for _, sampleType := range []string{"samples", "off_cpu", kernelAllocated} {
			assert.Positive(t, f.under(sampleType, "[truncated: 32_bit]"), sampleType)
			assert.Equal(t, f.under(sampleType), f.under(sampleType, "[truncated: 32_bit]")+f.under(sampleType, "[no stack]"), sampleType)
			for _, s := range f.samples(sampleType) {
				for _, frame := range s.Stack[:len(s.Stack)-1] {
					assert.Equal(t, profile.FrameKernel, frame.Kind, functions(s))
				}
			}
		}
		assert.Positive(t, f.with("off_cpu", "nanosleep"))
		assert.Positive(t, f.with(kernelAllocated, "pipe_write"))
		assert.Positive(t, f.health.IncompleteStacks["32_bit"])
	})
	t.Run("syscalls have their own names", func(t *testing.T) {
		// The series are cumulative, so the last interval has it all.
		syscalls := r.take().calls(profile.GroupSyscalls)
		assert.GreaterOrEqual(t, syscalls.bytes()["write"], 1000*steps)
		syscalls = syscalls.workOnly()
		assert.Equal(t, map[string]int{"pipe": 10 * steps, "close": 30 * steps, "nanosleep": 10 * steps}, syscalls.counts())
		assert.Equal(t, map[string]int{"close": 10 * steps}, syscalls.errors())
	})
	t.Run("its heap and its functions are refused", func(t *testing.T) {
		assert.Empty(t, f.samples("alloc_space"))
		assert.Empty(t, f.calls(profile.GroupFunctions))
		assert.Equal(t, map[string]int64{"no_allocator": 1, "32_bit": 1}, f.health.FailedAttachments)
		assert.Contains(t, r.logged("No heap profile", "error")[0], "32-bit")
		assert.Len(t, r.logged("32-bit process", "pid"), 1)
	})
	program.Exit()
}
