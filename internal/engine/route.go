package engine

import (
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Held events are tried again after a pause that doubles between these.
const (
	shortestPause = 250 * time.Microsecond
	longestPause  = 16 * time.Millisecond
)

// do implements probe.Env.Do. If events are held for a slow process, it waits for
// them with the lock free, for at most slowio.Deadline.
func (p *Profiler) do(f func()) {
	p.events.Lock()
	defer p.events.Unlock()
	p.catchUp()
	f()
}

// poll handles the events that can be handled now, and reports whether some are still
// held. It should then be called again soon.
func (p *Profiler) poll() (busy bool) {
	p.events.Lock()
	defer p.events.Unlock()
	p.drain()
	return p.isBusy(kernel.Now())
}

func (p *Profiler) isBusy(by kernel.Time) bool { return p.routes != nil && p.tracker.IsBusy(by) }

// catchUp drains until none of the events so far is held. It is called with the event lock,
// and gives that up while it waits.
func (p *Profiler) catchUp() {
	p.drain()
	for by, pause := kernel.Now(), shortestPause; p.isBusy(by); pause = min(2*pause, longestPause) {
		p.events.Unlock()
		time.Sleep(pause)
		p.events.Lock()
		p.drain()
	}
}

// drain handles or holds the events so far, and reports whether it got to all of them.
func (p *Profiler) drain() bool {
	// Once the probes are being closed, events must not reach them.
	if p.routes == nil {
		return true
	}
	began := kernel.Now()
	if !p.kernel.Ring.Drain(p.route) {
		p.tracker.Resume()
		return false
	}
	p.drained = began
	if err := p.tracker.Settle(began); err != nil {
		p.trouble = err
	}
	return true
}

func (p *Profiler) route(r kernel.Record) {
	switch e := r.Event(); {
	case e.Kind < bpf.SharedEventKindEVENT_REGISTERS:
		p.tracker.Handle(kernel.As[bpf.SharedLifecycle](r))
	case e.Kind <= bpf.SharedEventKindEVENT_STACK_PAGE:
		p.resolver.AddPart(r)
	case p.routes[e.Kind] == nil:
		// Its probe failed to start after it had attached a program.
		p.resolver.Done(r.Sample())
	case p.tracker.IsHeld(e.Process.Pid, kernel.Time(e.Time)) || p.handle(r.Sample(), false) != nil:
		p.hold(slices.Clone(r).Sample(), len(r))
	}
}

// handle is a process.Step that gives a sample to its probe.
func (p *Profiler) handle(s kernel.Sample, force bool) (waitsFor *process.Process) {
	to := p.routes[s.Event.Kind]
	from, err := p.tracker.Find(s)
	if from != nil && !force {
		if from.IsWorthWaiting(err) {
			return from
		}
		if own, ok := to.(stack.Preparer); ok {
			err = own.PrepareStack(from, s)
		} else {
			err = p.resolver.Prepare(from, s, true)
		}
		if from.IsWorthWaiting(err) {
			return from
		}
	}
	// The kernel also allocates for no process at all.
	if from != nil || s.Event.Kind == bpf.SharedEventKindEVENT_KERNEL_ALLOC {
		to.Handle(from, s)
	}
	p.resolver.Done(s)
	return nil
}

// hold queues a sample that has been copied out of the ring.
func (p *Profiler) hold(s kernel.Sample, size int) {
	parts := p.resolver.PutAside(s)
	p.tracker.Hold(s.Event.Process.Pid, size+parts.Size(), func(force bool) *process.Process {
		p.resolver.TakeUp(s, parts)
		waitsFor := p.handle(s, force)
		if waitsFor != nil {
			p.resolver.PutAside(s)
		}
		return waitsFor
	})
}
