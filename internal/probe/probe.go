// Package probe says what a probe is: one source of figures, such as the CPU sampler. The
// packages beneath it measure time and calls, and those in memory/source measure heaps.
// Probes never import each other.
//
// A probe implements Probe, and whichever of the other interfaces here it needs. Their methods
// are called under the event lock, one at a time, unless they say otherwise.
package probe

import (
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Env is what a probe is given when it starts.
type Env struct {
	// Config is valid, and its limits have been chosen. It does not change.
	Config  *config.Config
	Kernel  *kernel.Kernel
	Uprobes *attach.Engine
	Log     *zap.Logger
	// Do takes the event lock, handles the events sent so far, and calls f. It is
	// how a probe's own goroutines reach processes and the probe's state.
	Do func(f func())
	// CollectEarly asks for the interval to end now. It does not wait, and needs no lock.
	CollectEarly func()
	// These two need the event lock.
	Stacks     *stack.Resolver
	StackLimit *stack.Limit
}

// Probe is what every probe implements.
type Probe interface {
	// Collect ends the interval. Its error is for an operator to know of, and
	// does not void the figures.
	Collect(r *Report) error
	// Close detaches and releases everything. It is called without the lock, after
	// the last Collect.
	Close()
}

// EventHandler is a probe whose BPF programs send events.
type EventHandler interface {
	// Kinds lists the events that Handle takes.
	Kinds() []bpf.SharedEventKind
	Handle(from *process.Process, s kernel.Sample)
}

// StackPreparer is an EventHandler whose samples do not start at a return address.
type StackPreparer interface {
	// PrepareStack calls the stack.Resolver's Prepare that goes with the Resolve that Handle will call.
	PrepareStack(from *process.Process, s kernel.Sample) error
}

// Updater is a probe that hears of selected processes and their files, as process.Listener says.
type Updater interface{ Update(p *process.Process) }

// Remover is a probe that must act as soon as a process ends. The others see that at Collect.
type Remover interface{ Remove(p *process.Process) }

// Forgetter is a probe that keeps something for each file.
type Forgetter interface {
	// Forget drops what is known of a file that is about to be closed.
	Forget(o *process.Object)
}

// Settler is a probe that takes up a process in the background.
type Settler interface {
	// Settle returns once the selected processes are being profiled. It is called without the lock.
	Settle()
}

// Preparer is a probe with slow work to do for each Collect.
type Preparer interface {
	// Prepare is called without the lock, right before Collect.
	Prepare()
}

// Partial is a probe that may start without all that it was asked for.
type Partial interface {
	// Unavailable says what this host cannot do, and why. It is called once, right after the start.
	Unavailable() error
}

// Summarizer is a probe whose figures depend on those of the other probes and of the heaps.
type Summarizer interface {
	// Summarize is called once those are in r.
	Summarize(r *Report)
}

// Follower is a probe that decides by an interval's figures what to do next.
type Follower interface {
	// Follow is called once they are complete, and does not change them.
	Follow(r *Report)
}

// Sweeper is a probe that tidies up after the heaps of ended processes have had their last report.
type Sweeper interface{ Sweep(*profile.Health) }
