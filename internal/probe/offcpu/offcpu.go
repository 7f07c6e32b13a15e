// Package offcpu measures the time that threads are off their CPUs. The kernel
// reports a wait when it ends. Those still going on are listed before each
// collection, and charged up to its end.
package offcpu

import (
	"errors"
	"time"

	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// name is the probe's in telemetry.
const name = "off_cpu"

// Probe measures off-CPU time.
type Probe struct {
	env       probe.Env
	programs  programs
	processes map[*process.Process]*waits

	// Prepare leaves these for Collect: when it began, how many samples had been
	// lost by then, and its error.
	listed     kernel.Time
	lostBefore int64
	trouble    error
}

var _ interface {
	probe.EventHandler
	probe.StackPreparer
	probe.Preparer
} = (*Probe)(nil)

// Start begins measuring.
func Start(env probe.Env) (probe.Probe, error) {
	spec, err := bpf.LoadOffCPU()
	if err != nil {
		return nil, err
	}
	return start(env, spec)
}

func start(env probe.Env, spec *ebpf.CollectionSpec) (probe.Probe, error) {
	if err := checkKernel(env.Config, env.Kernel.Features.Version); err != nil {
		return nil, err
	}
	p := &Probe{env: env, processes: map[*process.Process]*waits{}}
	err := p.programs.open(env.Kernel, spec, &env.Config.OffCPU)
	if err == nil && followsWaits(&env.Config.OffCPU) {
		// This enters the threads that are blocked already. None is selected yet.
		err = p.programs.listWaits(func() {})
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Kinds implements probe.EventHandler.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{bpf.SharedEventKindEVENT_OFF_CPU, bpf.SharedEventKindEVENT_ON_CPU}
}

// PrepareStack implements probe.StackPreparer.
func (p *Probe) PrepareStack(from *process.Process, s kernel.Sample) error {
	switch {
	case s.Event.Kind == bpf.SharedEventKindEVENT_ON_CPU:
		return p.env.Stacks.PrepareStopped(from, s)
	case p.needsStack(p.processes[from], s):
		return p.env.Stacks.PrepareBlocked(from, s)
	}
	return nil
}

// needsStack reports a listed wait whose whole stack is not known, and can still be read.
// If the thread has run, its stack may have changed, and it has sent its own. a may be nil.
func (p *Probe) needsStack(a *waits, s kernel.Sample) bool {
	wait := kernel.Payload[bpf.SharedListedWait](s)
	id := waitID{wait.Task, kernel.Time(wait.Since)}
	if a != nil && a.followed[id] != nil && !a.followed[id].cut {
		return false
	}
	return p.programs.isGoingOn(id, wait.Slot)
}

// Handle implements probe.EventHandler.
func (p *Probe) Handle(from *process.Process, s kernel.Sample) {
	a := p.processes[from]
	if a == nil {
		a = newWaits(from.Began, p.env.StackLimit)
		p.processes[from] = a
	}
	stacks := p.env.Stacks
	if s.Event.Kind == bpf.SharedEventKindEVENT_ON_CPU {
		ended := kernel.Payload[bpf.SharedEndedWait](s)
		a.end(waitID{ended.Task, kernel.Time(ended.Since)}, s.Time(), ended.Weight, stacks.ResolveStopped(from, s, name), stacks.Thread(s))
		return
	}
	wait := kernel.Payload[bpf.SharedListedWait](s)
	id, slot := waitID{wait.Task, kernel.Time(wait.Since)}, wait.Slot
	if w := a.followed[id]; w != nil {
		w.seen = s.Time()
	}
	if !p.needsStack(a, s) {
		return
	}
	if resolved := stacks.ResolveBlocked(from, s, name); p.programs.isGoingOn(id, slot) {
		a.follow(id, &followed{slot: slot, thread: stacks.Thread(s), seen: s.Time(), cut: stack.WasSlow(resolved)}, resolved)
	}
}

// Prepare implements probe.Preparer.
func (p *Probe) Prepare() {
	if !followsWaits(&p.env.Config.OffCPU) {
		return
	}
	p.listed, p.lostBefore = kernel.Now(), p.programs.lost(bpf.OffCPUWaitLossWAIT_LOSS_RING_FULL)
	drain := func() { p.env.Do(func() {}) }
	drain()
	p.trouble = p.programs.listWaits(drain)
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	lost := p.programs.lost(bpf.OffCPUWaitLossWAIT_LOSS_RING_FULL)
	r.Health.Lost["off_cpu_sample"] = lost
	r.Health.Lost["off_cpu_table_full"] = p.programs.lost(bpf.OffCPUWaitLossWAIT_LOSS_TABLE_FULL)
	r.Health.Lost["off_cpu_switch"] = p.programs.lost(bpf.OffCPUWaitLossWAIT_LOSS_END_UNSEEN)
	for from, a := range p.processes {
		p.chargeFollowed(a, r.EndOf(from), lost == p.lostBefore)
		figures := r.For(from)
		waited := figures.AddProfile(profile.OffCPU(), 0, "")
		for place, nanoseconds := range a.interval.Flush() {
			a.total += waited.Add(place, nanoseconds)
		}
		figures.Metrics = append(figures.Metrics, profile.Metric{Name: profile.OffCPUTime, Float: time.Duration(a.total).Seconds()})
		if from.Ended != 0 {
			a.share.ReleaseAll()
			delete(p.processes, from)
		}
	}
	return errors.Join(p.trouble, p.programs.interrupters.refresh())
}

// chargeFollowed counts the waits that Prepare saw. They have gone on until end,
// unless the news of their own end may have been lost.
func (p *Probe) chargeFollowed(a *waits, end kernel.Time, nothingLost bool) {
	for id, w := range a.followed {
		switch {
		case w.seen >= p.listed && nothingLost:
			a.charge(w, end)
		case w.seen >= p.listed:
			a.charge(w, min(w.seen, end))
		case w.over:
			a.drop(id)
		default:
			// Were it dropped with its end still to come, it would count twice.
			_, current := p.programs.current(id, w.slot)
			w.over = !current
		}
	}
}

// Close implements probe.Probe.
func (p *Probe) Close() { p.programs.close() }
