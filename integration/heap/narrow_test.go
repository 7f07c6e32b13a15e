package heap_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

//test:arm64
func TestA32BitProcessGetsRightFiguresOrARefusal(t *testing.T) {
	program := workload.Start(t, "narrow")
	r := rig.Start(t, rig.PIDs(program), rig.WithCPU, rig.BlockedTime, rig.ExactHeap, rig.KernelHeap(1),
		rig.Groups(profile.GroupSyscalls, profile.GroupLibc), rig.Symbols("", "^malloc$"))
	var f rig.Figures
	steps := 0
	for deadline := time.Now().Add(rig.Patience); f.Under("samples") == 0 || len(f.Health.FailedAttachments) < 2; steps++ {
		require.True(t, time.Now().Before(deadline), "no sample, or no refusal: %v", f.Health.FailedAttachments)
		program.Step()
		interval := r.Take()
		f.Processes, f.Health = append(f.Processes, interval.Processes...), interval.Health
	}

	t.Run("stacks have the kernel's frames, and say why there are no more", func(t *testing.T) {
		for _, sampleType := range []string{"samples", "off_cpu", rig.KernelAllocated} {
			assert.Positive(t, f.Under(sampleType, "[truncated: 32_bit]"), sampleType)
			assert.Equal(t, f.Under(sampleType), f.Under(sampleType, "[truncated: 32_bit]")+f.Under(sampleType, "[no stack]"), sampleType)
			for _, s := range f.Samples(sampleType) {
				for _, frame := range s.Stack[:len(s.Stack)-1] {
					assert.Equal(t, profile.FrameKernel, frame.Kind, rig.Functions(s))
				}
			}
		}
		assert.Positive(t, f.UnderPart("off_cpu", "nanosleep"))
		assert.Positive(t, f.UnderPart(rig.KernelAllocated, "pipe_write"))
		assert.Positive(t, f.Health.IncompleteStacks["32_bit"])
	})
	t.Run("syscalls have their own names", func(t *testing.T) {
		// The series are cumulative, so the last interval has it all.
		syscalls := r.Take().Calls(profile.GroupSyscalls)
		assert.GreaterOrEqual(t, syscalls.Bytes()["write"], 1000*steps)
		syscalls = syscalls.WorkOnly()
		assert.Equal(t, map[string]int{"pipe": 10 * steps, "close": 30 * steps, "nanosleep": 10 * steps}, syscalls.Counts())
		assert.Equal(t, map[string]int{"close": 10 * steps}, syscalls.Errors())
	})
	t.Run("its heap and its functions are refused", func(t *testing.T) {
		assert.Empty(t, f.Samples("alloc_space"))
		assert.Empty(t, f.Calls(profile.GroupFunctions))
		assert.Equal(t, map[string]int64{"no_allocator": 1, "32_bit": 1}, f.Health.FailedAttachments)
		assert.Contains(t, r.Logged("No heap profile", "error")[0], "32-bit")
		assert.Len(t, r.Logged("32-bit process", "pid"), 1)
	})
	program.Exit()
}
