package engine

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
)

// Env returns what the probes were started with.
func (e *Engine) Env() memory.Env { return e.env }

// DrainAndAskIfHeld must be called within Do. It reports whether a process's events are held.
func (e *Engine) DrainAndAskIfHeld(pid int) bool {
	s := &e.events.value
	s.drain()
	return s.tracker.IsHeld(uint32(pid), kernel.Now())
}

// HoldsEvents handles the events that can be handled now, and reports whether some are still held.
func (e *Engine) HoldsEvents() (held bool) {
	e.events.with(func(s *eventState) {
		s.drain()
		held = s.holdsEvents(kernel.Now())
	})
	return held
}
