package engine

import (
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Held events are tried again after a pause that doubles between these.
const (
	shortestPause = 250 * time.Microsecond
	longestPause  = 2 * time.Millisecond
)

// eventState is what the event lock guards, together with the probes' own state and the heaps.
type eventState struct {
	ring     *kernel.Ring
	tracker  *process.Tracker
	resolver *stack.Resolver
	// routes is nil until the probes have started, and again once they are being closed.
	routes map[bpf.SharedEventKind]probe.EventHandler
	// drained is the time up to which all events have been handled.
	drained kernel.Time
	// trouble is the tracker's, since the last interval.
	trouble error
}

// Do takes the event lock, handles the events sent so far, and calls f. If events are held
// for a slow process, it first waits for them with the lock free, until they pass their deadline.
func (e *Engine) Do(f func()) { e.do(func(*eventState) { f() }) }

func (e *Engine) do(f func(*eventState)) {
	var by kernel.Time
	e.when(func(s *eventState) bool {
		s.drain()
		if by == 0 {
			by = kernel.Now()
		}
		return !s.holdsEvents(by)
	}, f)
}

// when calls f under the event lock, as soon as ready says so under the same hold of it.
func (e *Engine) when(ready func(*eventState) bool, f func(*eventState)) {
	for pause, done := shortestPause, false; ; pause = min(2*pause, longestPause) {
		e.events.with(func(s *eventState) {
			done = ready(s)
			if done {
				f(s)
			}
		})
		if done {
			return
		}
		time.Sleep(pause)
	}
}

// holdsEvents reports whether an event that came by the given time is waiting for a slow process.
func (s *eventState) holdsEvents(by kernel.Time) bool { return s.routes != nil && s.tracker.IsBusy(by) }

// drain handles or holds the events so far, and reports whether it got to all of them.
func (s *eventState) drain() bool {
	if s.routes == nil {
		return true
	}
	began := kernel.Now()
	if !s.ring.Drain(s.route) {
		s.tracker.Resume()
		return false
	}
	s.drained = began
	if err := s.tracker.Settle(began); err != nil {
		s.trouble = err
	}
	return true
}

// route gives a record from the ring to whoever takes its kind.
func (s *eventState) route(r kernel.Record) {
	switch e := r.Event(); {
	case e.Kind < bpf.SharedEventKindEVENT_REGISTERS:
		s.tracker.Handle(kernel.As[bpf.SharedLifecycle](r))
	case e.Kind <= bpf.SharedEventKindEVENT_STACK_PAGE:
		s.resolver.AddPart(r)
	case s.routes[e.Kind] == nil:
		// Its probe failed to start after it had attached a program.
		s.resolver.Done(r.Sample())
	case s.tracker.IsHeld(e.Process.Pid, kernel.Time(e.Time)) || s.handle(r.Sample(), false) != nil:
		s.hold(slices.Clone(r).Sample(), len(r))
	}
}

// handle is a process.Step that gives a sample to its probe.
func (s *eventState) handle(sample kernel.Sample, force bool) (waitsFor *process.Process) {
	to := s.routes[sample.Event.Kind]
	from, err := s.tracker.Find(sample)
	if from != nil && !force {
		if from.IsWorthWaiting(err) {
			return from
		}
		if own, ok := to.(probe.StackPreparer); ok {
			err = own.PrepareStack(from, sample)
		} else {
			err = s.resolver.Prepare(from, sample, true)
		}
		if from.IsWorthWaiting(err) {
			return from
		}
	}
	// The kernel also allocates for no process at all.
	if from != nil || sample.Event.Kind == bpf.SharedEventKindEVENT_KERNEL_ALLOC {
		to.Handle(from, sample)
	}
	s.resolver.Done(sample)
	return nil
}

// hold queues a sample that has been copied out of the ring.
func (s *eventState) hold(sample kernel.Sample, size int) {
	parts := s.resolver.PutAside(sample)
	s.tracker.Hold(sample.Event.Process.Pid, size+parts.Size(), func(force bool) *process.Process {
		s.resolver.TakeUp(sample, parts)
		waitsFor := s.handle(sample, force)
		if waitsFor != nil {
			s.resolver.PutAside(sample)
		}
		return waitsFor
	})
}
