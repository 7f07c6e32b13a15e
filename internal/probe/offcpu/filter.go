package offcpu

import (
	"cmp"
	"fmt"
	"math"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

func checkKernel(c *config.Config, v kernel.Version) error {
	if !stack.CanLockUp(v) || c.OffCPU.Stacks == config.KernelStacksOnly || c.CPU.AllowUnsafeKernel {
		return nil
	}
	return fmt.Errorf("taking user stacks can lock up Linux %v: upgrade to 6.1.36, 6.3.10 or later, "+
		"or set cpu.allow_unsafe_kernel if this kernel has the fix", v)
}

// filterOf tells the programs which waits count.
func filterOf(c *config.OffCPU) bpf.OffCPUWaitFilter {
	f := bpf.OffCPUWaitFilter{
		MinDuration:  uint64(c.MinDuration),
		MaxDuration:  uint64(cmp.Or(c.MaxDuration, math.MaxInt64)),
		UserStacks:   c.Stacks != config.KernelStacksOnly,
		KernelStacks: c.Stacks != config.UserStacksOnly,
	}
	if c.Counts(config.Interruptible) {
		f.States |= bpf.OffCPUWaitStateWAIT_INTERRUPTIBLE
	}
	if c.Counts(config.Uninterruptible) {
		f.States |= bpf.OffCPUWaitStateWAIT_UNINTERRUPTIBLE
	}
	if c.Counts(config.Runnable) {
		f.States |= bpf.OffCPUWaitStateWAIT_RUNNABLE
	}
	return f
}

// needsWakeups reports whether a wait can begin to count when its thread is woken.
func needsWakeups(c *config.OffCPU) bool {
	return c.Counts(config.Runnable) && (!c.Counts(config.Interruptible) || !c.Counts(config.Uninterruptible))
}

// followsWaits reports whether a wait is known to count before it is over.
func followsWaits(c *config.OffCPU) bool { return c.MaxDuration == 0 }
