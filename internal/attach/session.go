package attach

import (
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Session is one placer's probes in one process.
//
// Whatever can take long is done by its worker, a goroutine that runs only while there is
// work. Others change the fields under Engine.mu, and wake it. They can also take the probes
// off without it, as it may be waiting for the event lock or a file.
type Session struct {
	engine  *Engine
	placer  *Placer
	process *process.Process
	// predecessor is the same process's session from an earlier selection, or nil.
	predecessor *Session
	// ending is closed by end, and finished when the probes are gone.
	ending, finished chan struct{}

	// The worker writes these with Engine.mu held, and so may read them without.
	target uprobe.Target
	tracer Tracer
	meter  *meter

	// The rest is under Engine.mu.
	files       []*file
	requests    []string
	attachments map[*attachment]bool
	window      *Window
	// account is nil if there is no budget.
	account *budget.Account
	// counting is set once the account has a reading for the current period of tracing.
	counting bool
	// joinedAt is the meter's reading when the session got it, and final the session's last.
	joinedAt, final budget.Usage
	// work is the collector's CPU time for attaching and detaching that is yet to be charged.
	work time.Duration

	// admitted is set once a new process has waited its turn.
	admitted bool
	// changed is set when the process may have new files, or a new main thread.
	changed      bool
	interruption Interruption
	// ended is set once the process is no longer selected.
	ended bool
	timer *time.Timer
	// idle is nil unless the worker is running, and again makes it take another turn.
	idle  chan struct{}
	again bool
}

// newSession needs both locks.
func (p *Placer) newSession(target *process.Process) *Session {
	e := p.engine
	s := &Session{
		engine: e, placer: p, process: target, predecessor: p.latest[target.ID],
		ending: make(chan struct{}), finished: make(chan struct{}),
	}
	s.admitted = !s.isRationed()
	switch parent := p.latest[target.Parent()]; {
	case p.options.NewTracer == nil || e.options.Unlimited:
	case s.admitted:
		s.account = e.host.Open()
	case target.Origin == process.Forked && parent != nil:
		s.account = e.host.OpenNew(parent.account)
	default:
		s.account = e.host.OpenNew(nil)
	}
	return s
}

// isRationed reports whether the process must wait its turn for probes. New processes must,
// because there may be thousands a second.
func (s *Session) isRationed() bool {
	return !s.engine.options.Unlimited && s.process.Origin != process.Found
}

// Process returns the session's process.
func (s *Session) Process() *process.Process { return s.process }

// Target returns the thread through which the probes are attached. It is for a Tracer's methods.
func (s *Session) Target() uprobe.Target { return s.target }

// Meter returns the slot in bpf/meters.h that traps are to be charged to. It is for a
// Tracer's methods, from its first Add on.
func (s *Session) Meter() uint32 { return s.meter.slot }

// Usage returns what the probes have cost the process and its children so far. It is safe
// for concurrent use.
func (s *Session) Usage() (u budget.Usage) {
	s.engine.locked(func() { u = s.usage() })
	return u
}

func (s *Session) usage() budget.Usage {
	if s.meter == nil {
		return s.final
	}
	return s.meter.read().Since(s.joinedAt)
}

// IsPlacing reports whether any file may still get its probes. It is safe for concurrent use.
func (s *Session) IsPlacing() (placing bool) {
	s.engine.locked(func() {
		placing = s.changed || slices.ContainsFunc(s.files, func(f *file) bool { return f.state == found || f.state == planned })
	})
	return placing
}

// Sleep waits for the given time. It returns false at once if the session ends.
func (s *Session) Sleep(d time.Duration) bool { return s.sleep(d, nil) }

func (s *Session) sleep(d time.Duration, cutShort <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-cutShort:
	case <-s.ending:
		return false
	}
	return true
}

// The methods from here on need Engine.mu, except for run and finish.

// wake has the worker take a turn, once the process has been admitted.
func (s *Session) wake() {
	if !s.ended && s.admit() {
		s.startWorker()
	}
}

func (s *Session) startWorker() {
	s.again = true
	if s.idle == nil {
		s.idle = make(chan struct{})
		s.engine.sessions[s] = true
		s.placer.running.Go(s.run)
	}
}

func (s *Session) wakeAfter(wait time.Duration) {
	if s.timer == nil {
		s.timer = time.AfterFunc(wait, func() { s.engine.locked(s.wake) })
	} else {
		s.timer.Reset(wait)
	}
}

// admit makes a new process wait until its probes can be paid for. One that ends meanwhile
// has cost next to nothing.
func (s *Session) admit() bool {
	if s.admitted {
		return true
	}
	var wait time.Duration
	switch {
	case s.account == nil:
		wait = s.engine.host.WaitToAttach(kernel.Now().Sub(s.process.Began))
	case s.timer == nil && s.process.Origin == process.Forked:
		// It has only just been born, so its clock is not worth a system call.
		wait = s.account.Admit(0)
	default:
		wait = s.account.Admit(process.CPUTime(s.process.PID()))
	}
	if wait > 0 {
		s.wakeAfter(wait)
	}
	s.admitted = wait == 0
	return s.admitted
}

// end takes the probes off for good.
func (s *Session) end() {
	if s.ended {
		return
	}
	s.ended = true
	close(s.ending)
	s.removeAll()
	if s.admitted || s.predecessor != nil {
		s.startWorker()
	} else {
		s.release()
	}
}

// release gives back what an ended session holds, once its probes are gone.
func (s *Session) release() {
	if s.timer != nil {
		s.timer.Stop()
	}
	s.final = s.usage()
	s.chargeAttaching()
	if s.account != nil {
		s.account.Close(s.final)
	}
	if s.meter != nil {
		s.engine.leaveMeter(s)
	}
	if s.placer.latest[s.process.ID] == s {
		delete(s.placer.latest, s.process.ID)
	}
	delete(s.engine.sessions, s)
	close(s.finished)
}

// chargeAttaching charges the host for the work on a new process's probes.
func (s *Session) chargeAttaching() {
	switch {
	case !s.isRationed():
	case s.account != nil:
		s.account.ChargeAttaching(s.work)
	default:
		s.engine.host.ChargeAttaching(s.work)
	}
	s.work = 0
}

// run is the worker.
func (s *Session) run() {
	// A process that is selected again must not have two sets of probes.
	if s.predecessor != nil {
		<-s.predecessor.finished
		s.engine.locked(func() { s.predecessor = nil })
	}
	for {
		var again, ended bool
		s.engine.locked(func() {
			again, ended, s.again = s.again, s.ended, false
			if !again || ended {
				close(s.idle)
			}
			if !again && !ended {
				s.idle = nil
			}
		})
		switch {
		case ended:
			s.finish()
			return
		case !again:
			return
		}
		s.findFiles()
		s.recoverFromInterruption()
		s.planFiles()
		s.followBudget()
	}
}

// finish is the worker's last turn.
func (s *Session) finish() {
	s.awaitRemoval()
	if s.tracer != nil {
		s.tracer.Close()
	}
	s.engine.locked(s.release)
}
