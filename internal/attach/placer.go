package attach

import (
	"maps"
	"slices"
	"sync"

	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// PlacerOptions has what only some clients need. Both functions are called under the event lock.
type PlacerOptions struct {
	// Wants, unless it is nil, chooses among a process's files.
	Wants func(*process.Process, *process.Object) bool
	// NewTracer, unless it is nil, puts the probes under each process's budget. It is
	// called when a process is first looked at, which a brief one may never be.
	NewTracer func(*Session) Tracer
}

// Placer keeps one client's probes on the files that processes map. A probe embeds it, for the
// methods of package probe that are about processes and files. They need the event lock,
// unless they say otherwise.
type Placer struct {
	engine   *Engine
	client   Client
	options  PlacerOptions
	attacher *uprobe.Attacher
	running  sync.WaitGroup

	// Under the event lock.
	sessions map[*process.Process]*Session
	plans    map[question]*answer

	// latest is under Engine.mu. It keeps a session until its probes are gone.
	latest map[bpf.SharedProcessId]*Session
}

// NewPlacer returns a Placer that has attached nothing yet.
func (e *Engine) NewPlacer(c Client, o PlacerOptions) *Placer {
	p := &Placer{
		engine: e, client: c, options: o, attacher: e.attacher,
		sessions: map[*process.Process]*Session{},
		plans:    map[question]*answer{},
		latest:   map[bpf.SharedProcessId]*Session{},
	}
	if o.NewTracer != nil {
		// The budget depends on how soon probes come off.
		p.attacher = e.attacher.Apart()
	}
	return p
}

// Update implements process.Listener. It reads nothing of the process.
func (p *Placer) Update(target *process.Process) {
	if target.IsKernelThread() || target.Ended != 0 {
		return
	}
	p.engine.locked(func() {
		s := p.sessions[target]
		if s == nil {
			s = p.newSession(target)
			p.sessions[target], p.latest[target.ID] = s, s
		}
		s.changed = true
		s.wake()
	})
}

// Remove implements process.Listener.
func (p *Placer) Remove(target *process.Process) {
	if s := p.sessions[target]; s != nil {
		s.announceInterruption()
		delete(p.sessions, target)
		p.engine.locked(s.end)
	}
}

// MeterOf returns the slot in bpf/meters.h that a process's traps are to be charged to. It is for Client.Placed.
func (p *Placer) MeterOf(target *process.Process) (slot uint32) {
	p.engine.locked(func() {
		if s := p.sessions[target]; s != nil && s.meter != nil {
			slot = s.meter.slot
		}
	})
	return slot
}

// Sync tells the client of the interruptions under way. A client that keeps live blocks
// calls it before it reports them.
func (p *Placer) Sync() {
	for _, s := range p.sessions {
		s.announceInterruption()
	}
}

// Replan has the client asked again for the next process that maps a file.
func (p *Placer) Replan(o *process.Object) {
	maps.DeleteFunc(p.plans, func(q question, _ *answer) bool { return q.object == o })
}

// Forget implements probe.Forgetter.
func (p *Placer) Forget(o *process.Object) {
	p.Replan(o)
	p.engine.locked(func() {
		for _, s := range p.sessions {
			s.dropFile(o)
		}
	})
}

// Busy reports whether any file may still be about to get its probes.
func (p *Placer) Busy() bool { return len(p.working()) > 0 }

// Settle implements probe.Settler. It does not wait for new processes that cannot have probes yet.
func (p *Placer) Settle() {
	// The second round is for the files that the first has had opened in the background.
	for range 2 {
		p.engine.options.Do(func() {})
		for _, idle := range p.working() {
			<-idle
		}
	}
}

// working returns a channel for each worker that is running, which is closed when it has caught up.
func (p *Placer) working() (idle []chan struct{}) {
	p.engine.locked(func() {
		for _, s := range p.latest {
			if s.idle != nil && !s.ended {
				idle = append(idle, s.idle)
			}
		}
	})
	return idle
}

// Close detaches everything. It is called without the event lock, and no Update follows.
func (p *Placer) Close() {
	p.engine.locked(func() {
		for _, s := range slices.Collect(maps.Values(p.latest)) {
			s.end()
		}
	})
	p.running.Wait()
}
