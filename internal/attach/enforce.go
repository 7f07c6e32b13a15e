package attach

import (
	"sync/atomic"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel/cputime"
)

// enforce acts on what the probes have cost so far. It needs Engine.mu and nothing else, so
// the budget holds while the worker and the event loop are stuck.
func (s *Session) enforce() {
	switch {
	case s.window != nil:
		s.window.enforce()
	case !s.counting || !s.mayAttach():
	case s.account.Settle(s.usage()):
		s.allow(s.account.Allowance())
	default:
		s.interrupt(OverBudget)
	}
}

// allow has the kernel send a notice when Usage.Traps reaches a value. It needs Engine.mu.
func (s *Session) allow(traps time.Duration) {
	atomic.StoreUint64(&s.meter.shared.AllowanceNs, uint64(s.joinedAt.Traps+traps))
}

// interrupt takes the probes off, and leaves the rest to the worker. It needs Engine.mu.
func (s *Session) interrupt(why Interruption) {
	if s.interruption == notInterrupted {
		s.interruption, s.counting = why, false
	}
	if s.tracer != nil && len(s.attachments) > 0 {
		s.tracer.Pause()
	}
	s.removeAll()
	s.wake()
}

// follow starts afresh if the thread through which the probes were attached has exited, since the kernel
// may have removed them. It needs Engine.mu.
func (s *Session) follow(target uprobe.Target) {
	if target != s.target && s.meter != nil {
		if s.account != nil && s.account.State() != budget.Tracing {
			s.account.Retry()
		}
		s.interrupt(ThreadExited)
	}
	s.target = target
}

// announceInterruption tells the client of one that is under way. It needs the event lock.
func (s *Session) announceInterruption() {
	var why Interruption
	s.engine.locked(func() { why = s.interruption })
	if why != notInterrupted && s.placer.sessions[s.process] == s {
		s.placer.client.Interrupted(s.process, why)
	}
}

// Only the session's worker calls the methods from here on.

// recoverFromInterruption sees an interruption through, so that probes may go on again.
func (s *Session) recoverFromInterruption() {
	e := s.engine
	var why Interruption
	e.locked(func() { why = s.interruption })
	if why == notInterrupted {
		return
	}
	e.options.Do(s.announceInterruption)
	s.awaitRemoval()
	// Programs that were already running may have sent more.
	e.options.Do(s.announceInterruption)
	if s.tracer != nil {
		s.tracer.Reset()
	}

	var backedOff bool
	e.locked(func() {
		s.interruption = notInterrupted
		s.chargeAttaching()
		for _, f := range s.files {
			if f.state == placed {
				f.state = planned
			}
		}
		backedOff = why == OverBudget && s.account.State() == budget.Sampling
		if backedOff {
			s.account.Removed(s.usage())
		}
	})
	if backedOff && !s.tracer.StartSampling() {
		e.locked(s.account.Rest)
	}
}

// followBudget does what the process's budget allows now.
func (s *Session) followBudget() {
	state := budget.Waiting
	s.engine.locked(func() { state = s.nextState() })
	switch state {
	case budget.Tracing:
		s.placeFiles()
	case budget.Sampling:
		s.sample()
	}
}

// nextState returns Tracing or Sampling, or Waiting if there is nothing to do for now. It needs Engine.mu.
func (s *Session) nextState() budget.State {
	a := s.account
	switch {
	case !s.mayAttach():
		return budget.Waiting
	case a == nil:
		return budget.Tracing
	case a.State() != budget.Tracing:
		was := a.State()
		if wait := a.Next(s.usage()); wait > 0 {
			s.wakeAfter(wait)
			return budget.Waiting
		}
		if was == budget.Sampling && a.State() == budget.Tracing {
			s.interrupt(Calm)
			return budget.Waiting
		}
	}
	if a.State() == budget.Tracing && !s.counting {
		s.counting = true
		a.Begin(s.usage())
		s.allow(a.Allowance())
	}
	return a.State()
}

func (s *Session) sample() {
	var w budget.Window
	own := cputime.Of(func() { w = s.tracer.Sample() })
	s.engine.locked(func() {
		w.Work, s.work = own+s.work, 0
		s.account.AfterWindow(s.usage(), w)
		s.again = true
	})
}
