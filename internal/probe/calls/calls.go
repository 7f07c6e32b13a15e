// Package calls counts and times calls: of the kernel by syscalls, within the kernel,
// and in user space. The kernel adds them up, and no event is sent.
package calls

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Probe counts calls.
type Probe struct {
	env probe.Env
	// kernelProbes is as in Start.
	kernelProbes []KernelProbe
	table        *table
	numbers      numbering
	// links are those of syscalls and kernel functions.
	links kernel.Links
	// inKernel and inUserSpace are nil if there is nothing to probe there.
	inKernel    *kernelFunctions
	inUserSpace *userFunctions
	unavailable error

	totals totals
}

var _ interface {
	process.Listener
	probe.Forgetter
	probe.Settler
	probe.Partial
} = (*Probe)(nil)

// Start begins counting. A group that this host cannot count is turned off, and the
// others go on. A kernel pattern that matches too much is an error.
// kernelProbes is how kernel functions may be probed, the best way first. Nil is every way.
func Start(env probe.Env, kernelProbes []KernelProbe) (probe.Probe, error) {
	p, c := &Probe{env: env, kernelProbes: kernelProbes}, &env.Config.Calls
	inKernel, err := chooseKernelFunctions(env, c)
	if err != nil {
		return nil, err
	}
	if p.table, err = newTable(env.Kernel, env.Config); err != nil {
		return nil, err
	}
	p.totals = newTotals(p)
	if c.UsesUprobes() {
		p.inUserSpace, err = startUserFunctions(p)
		p.turnOff("functions in user space", err)
	}
	if len(inKernel) > 0 {
		p.inKernel = startKernelFunctions(p, inKernel)
	}
	if c.Has(profile.GroupSyscalls) {
		p.turnOff(profile.GroupSyscalls, p.startSyscalls())
	}
	return p, nil
}

func (p *Probe) turnOff(what string, cause error) {
	if cause != nil {
		p.env.Log.Error("Some calls cannot be counted on this host", zap.String("calls", what), zap.Error(cause))
		p.unavailable = errors.Join(p.unavailable, fmt.Errorf("calls of %s are not counted: %w", what, cause))
	}
}

// Unavailable says which groups this host cannot count, and why.
func (p *Probe) Unavailable() error { return p.unavailable }

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) {
	p.totals.open(target)
	if p.inUserSpace != nil {
		p.inUserSpace.Update(target)
	}
}

// Remove implements process.Listener.
func (p *Probe) Remove(target *process.Process) {
	if p.inUserSpace != nil {
		_ = p.table.started.Delete(&target.ID)
		p.inUserSpace.Remove(target)
	}
}

// Forget implements probe.Forgetter.
func (p *Probe) Forget(o *process.Object) {
	if p.inUserSpace != nil {
		p.inUserSpace.Forget(o)
	}
}

// Settle implements probe.Settler.
func (p *Probe) Settle() {
	if p.inUserSpace != nil {
		p.inUserSpace.Settle()
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	trouble := p.totals.collect(r)
	if p.inKernel != nil {
		r.Health.Lost["kernel_call"] += kernel.RecursionMisses(p.inKernel.programs...)
	}
	if p.inUserSpace != nil {
		trouble = errors.Join(trouble, p.inUserSpace.collect(r.Health))
	}
	return trouble
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	if p.inUserSpace != nil {
		p.inUserSpace.close()
	}
	p.env.Uprobes.Attacher().Detach(p.links)
	if p.inKernel != nil {
		p.inKernel.close()
	}
	p.table.close()
}
