package attach

import (
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// maxOverrun is how long probes stay on after a window, however busy the collector is.
const maxOverrun = 8 * time.Millisecond

// Window is probes that are on for a moment, up to a cost. Its exported methods are for
// Tracer.Sample, in the order in which they stand here.
type Window struct {
	session *Session
	maxCost time.Duration
	// over is closed when the window has to end.
	over chan struct{}

	// Under Engine.mu.
	from budget.Usage
	// deadline is nil until the window is over.
	deadline           *time.Timer
	tooCostly, removed bool
}

// OpenWindow attaches the stages that stagesOf returns for each of the process's files. Unless
// it fails, Close must follow.
func (s *Session) OpenWindow(maxCost time.Duration, stagesOf func(*process.Object) []Stage) (*Window, error) {
	w := &Window{session: s, maxCost: maxCost, over: make(chan struct{})}
	var files []*file
	s.engine.locked(func() { s.window, files = w, slices.Clone(s.files) })
	// The first probes trap while the others are being attached.
	w.Begin()
	for _, f := range files {
		if stages := stagesOf(f.object); len(stages) > 0 {
			if err := s.attach(f, stages); err != nil {
				w.Close()
				return nil, err
			}
		}
	}
	return w, nil
}

// Begin returns the reading from which the window's cost counts.
func (w *Window) Begin() budget.Usage {
	s := w.session
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	w.from = s.usage()
	s.allow(w.from.Traps + w.maxCost)
	return w.from
}

// Wait lets the window last for the given time, or until its cost is reached. The probes then
// stay on for a short while. It returns false if the session has ended.
func (w *Window) Wait(length time.Duration) (goesOn bool) {
	goesOn = w.session.sleep(length, w.over)
	w.session.engine.locked(w.cutShort)
	return goesOn
}

// Remove begins to take the probes off. It reports whether they were on until now.
func (w *Window) Remove() (intact bool) {
	w.session.engine.locked(func() {
		intact = !w.removed
		w.session.removeAll()
	})
	return intact
}

// Close returns once the probes are gone. It reports whether the window reached its cost.
func (w *Window) Close() (tooCostly bool) {
	s := w.session
	w.Remove()
	s.awaitRemoval()
	s.engine.locked(func() {
		w.deadline.Stop()
		s.window, tooCostly = nil, w.tooCostly
	})
	return tooCostly
}

// enforce ends the window if it has reached its cost, and otherwise asks for a notice when
// it does. It needs Engine.mu.
func (w *Window) enforce() {
	s := w.session
	now := s.usage()
	if left := w.maxCost - now.Since(w.from).Cost(); left > 0 {
		s.allow(now.Traps + left)
		return
	}
	w.tooCostly = true
	w.cutShort()
}

// cutShort ends the window. It needs Engine.mu.
func (w *Window) cutShort() {
	if w.deadline != nil {
		return
	}
	close(w.over)
	s := w.session
	w.deadline = time.AfterFunc(maxOverrun, func() {
		s.engine.locked(func() {
			if s.window == w {
				s.removeAll()
			}
		})
	})
}
