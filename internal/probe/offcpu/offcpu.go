// Package offcpu measures the time that threads are blocked.
package offcpu

import (
	"errors"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/probe"
)

// Config configures the probe.
type Config struct {
	// MaxDuration is 0 for no limit.
	MinDuration, MaxDuration time.Duration
	// The states that count. Runnable is the wait for a CPU.
	Interruptible, Uninterruptible, Runnable bool
	// AllowUnsafeKernel reads user stacks even on a kernel that this can lock up.
	AllowUnsafeKernel bool
}

// Start begins measuring.
func Start(probe.Env, Config) (probe.Probe, error) { return nil, errors.ErrUnsupported }
