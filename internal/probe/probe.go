// Package probe is what every probe implements and is given. Probes never
// import each other.
package probe

import (
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Probe is one source of figures. Its methods are called under the event lock,
// one at a time, unless they say otherwise.
type Probe interface {
	process.Listener
	// Kinds lists the events that Handle takes.
	Kinds() []bpf.SharedEventKind
	Handle(p *process.Process, s kernel.Sample)
	// Collect ends the interval. Its error is for an operator to know of, and
	// does not void the figures.
	Collect(r *Report) error
	// Forget drops what is known of a file that is about to be closed.
	Forget(o *process.Object)
	// Settle returns once the selected processes are being profiled. It is called
	// without the lock.
	Settle()
	// Close detaches and releases everything. It is called without the lock, after
	// the last Collect.
	Close()
}

// Env is what probes share.
type Env struct {
	Kernel  *kernel.Kernel
	Uprobes *attach.Engine
	Stacks  *stack.Resolver
	Budget  *stack.Budget
	Log     *zap.Logger
	// Journal is nil unless single events are wanted.
	Journal *Journal
	// Do takes the event lock, handles the events sent so far, and calls f. It is
	// how a probe's own goroutines reach processes and the probe's state.
	Do func(f func())
	// HeapSource returns the source that a process's heap is to be measured by. It
	// is for heap probes, under the lock, and changes only before an Update.
	HeapSource func(*process.Process) HeapSource
}

// Passive is embedded by probes that attach nothing to single processes.
type Passive struct{}

// Update does nothing.
func (Passive) Update(*process.Process) {}

// Remove does nothing.
func (Passive) Remove(*process.Process) {}

// Forget does nothing.
func (Passive) Forget(*process.Object) {}

// Settle does nothing.
func (Passive) Settle() {}

// Preparer is a probe with slow work to do for each Collect.
type Preparer interface {
	// Prepare is called without the lock, right before Collect.
	Prepare()
}
