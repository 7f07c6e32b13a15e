package config

import "slices"

// CPU configures the sampling of running threads.
type CPU struct {
	Enabled   bool   `mapstructure:"enabled" default:"true"`
	Frequency int    `mapstructure:"frequency" default:"19" check:"range=1..10000"`
	Stacks    string `mapstructure:"stacks" default:"all" check:"one_of=all user kernel"`
	// AllowUnsafeKernel takes user stacks even on a kernel that this can lock up. It holds for off_cpu too.
	AllowUnsafeKernel bool `mapstructure:"allow_unsafe_kernel"`
}

// OffCPU says which waits count as off-CPU time.
type OffCPU struct {
	Enabled     bool     `mapstructure:"enabled"`
	MinDuration Duration `mapstructure:"min_duration" default:"100us" check:"not_negative"`
	// MaxDuration is 0 for no limit.
	MaxDuration Duration `mapstructure:"max_duration"`
	States      []string `mapstructure:"states" default:"[interruptible, uninterruptible]" check:"one_of=interruptible uninterruptible runnable"`
	Stacks      string   `mapstructure:"stacks" default:"all" check:"one_of=all user kernel"`
}

// The values of cpu.stacks and off_cpu.stacks that leave a part of each stack out.
const (
	UserStacksOnly   = "user"
	KernelStacksOnly = "kernel"
)

// The values of off_cpu.states. Runnable is the wait for a CPU.
const (
	Interruptible   = "interruptible"
	Uninterruptible = "uninterruptible"
	Runnable        = "runnable"
)

// Counts reports whether a wait in the given state counts.
func (o *OffCPU) Counts(state string) bool { return slices.Contains(o.States, state) }

func (o *OffCPU) checkTogether(p problems) {
	p.at("max_duration").require(o.MaxDuration == 0 || o.MaxDuration >= max(0, o.MinDuration),
		"must be 0, for no limit, or at least off_cpu.min_duration")
	p.at("states").require(len(o.States) > 0, "is empty, so no wait would count")
}
