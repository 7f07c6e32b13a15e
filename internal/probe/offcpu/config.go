package offcpu

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Config configures the probe.
type Config struct {
	// MaxDuration is 0 for no limit.
	MinDuration, MaxDuration time.Duration
	// The states that count. Runnable is the wait for a CPU.
	Interruptible, Uninterruptible, Runnable bool
	// Stacks have both parts unless one is omitted.
	OmitUserStacks, OmitKernelStacks bool
	// AllowUnsafeKernel reads user stacks even on a kernel that this can lock up.
	AllowUnsafeKernel bool
}

func (c *Config) checkKernel(v kernel.Version) error {
	if !stack.CanLockUp(v) || c.OmitUserStacks || c.AllowUnsafeKernel {
		return nil
	}
	return fmt.Errorf("taking user stacks can lock up Linux %v: upgrade to 6.1.36, 6.3.10 or later, "+
		"or set cpu.allow_unsafe_kernel if this kernel has the fix", v)
}

func (c *Config) filter() bpf.OffCPUWaitFilter {
	f := bpf.OffCPUWaitFilter{
		MinDuration:  uint64(c.MinDuration),
		MaxDuration:  uint64(cmp.Or(c.MaxDuration, math.MaxInt64)),
		UserStacks:   !c.OmitUserStacks,
		KernelStacks: !c.OmitKernelStacks,
	}
	if c.Interruptible {
		f.States |= bpf.OffCPUWaitStateWAIT_INTERRUPTIBLE
	}
	if c.Uninterruptible {
		f.States |= bpf.OffCPUWaitStateWAIT_UNINTERRUPTIBLE
	}
	if c.Runnable {
		f.States |= bpf.OffCPUWaitStateWAIT_RUNNABLE
	}
	return f
}

// needsWakeups reports whether a wait can begin to count when its thread is woken.
func (c *Config) needsWakeups() bool { return c.Runnable && (!c.Interruptible || !c.Uninterruptible) }

// followsWaits reports whether a wait is known to count before it is over.
func (c *Config) followsWaits() bool { return c.MaxDuration == 0 }
