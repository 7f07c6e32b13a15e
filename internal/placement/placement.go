// Package placement keeps uprobes on the files that selected processes map, for
// probes that stay attached as long as their process lives.
package placement

import (
	"slices"
	"sync"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
)

// concurrentWork bounds how many processes have files read or probes attached at once.
const concurrentWork = 4

// Stage is probes that are attached together, after those of the stages before.
// The upper half of each cookie is left 0, for is_for_this_process in bpf/uprobe.h.
type Stage struct {
	Program uprobe.Program
	Sites   []uprobe.Site
}

// Client says where probes go, and hears what became of them.
type Client interface {
	// Plan returns the probes of a file, if any. It is called once for each file,
	// without the event lock, and for several files at once.
	Plan(o *process.Object) ([]Stage, error)
	// Placed is called under the lock when a file's probes are in place in a process,
	// or with the reason why none of them is.
	Placed(p *process.Process, o *process.Object, err error)
	// Interrupted is called under the lock when calls up to now may have gone unseen.
	Interrupted(p *process.Process)
}

// Placer has the methods of probe.Probe that are about processes and files. A
// probe embeds it.
type Placer struct {
	env      probe.Env
	client   Client
	attacher *uprobe.Attacher
	working  chan struct{}
	running  sync.WaitGroup

	// Under the event lock.
	sessions map[*process.Process]*session
	plans    map[*process.Object]func() ([]Stage, error)
	// leaving has the sessions that are still detaching.
	leaving map[bpf.SharedProcessId]*session
}

// New returns a Placer that has attached nothing yet.
func New(env probe.Env, c Client) *Placer {
	return &Placer{
		env:      env,
		client:   c,
		attacher: uprobe.NewAttacher(env.Kernel.Features),
		working:  make(chan struct{}, concurrentWork),
		sessions: map[*process.Process]*session{},
		plans:    map[*process.Object]func() ([]Stage, error){},
		leaving:  map[bpf.SharedProcessId]*session{},
	}
}

// Update implements process.Listener.
func (p *Placer) Update(target *process.Process) {
	if target.IsKernelThread() || !target.IsCurrent() {
		return
	}
	s := p.sessions[target]
	if s == nil {
		s = newSession(p, target)
		p.sessions[target] = s
	}
	s.follow(target.LiveThread())
	var fresh []*file
	for o := range target.Objects() {
		if p.plans[o] == nil {
			p.plans[o] = sync.OnceValues(func() ([]Stage, error) { return p.client.Plan(o) })
		}
		if s.files[o] == nil {
			s.files[o] = &file{object: o, plan: p.plans[o]}
			fresh = append(fresh, s.files[o])
		}
	}
	if fresh != nil {
		s.attach(fresh)
	}
}

// Remove implements process.Listener.
func (p *Placer) Remove(target *process.Process) {
	s := p.sessions[target]
	if s == nil {
		return
	}
	delete(p.sessions, target)
	s.detachAll()
	p.leaving[target.ID] = s
	s.queue(func() {
		p.env.Do(func() {
			if p.leaving[target.ID] == s {
				delete(p.leaving, target.ID)
			}
		})
	})
}

// Escaped implements process.Listener.
func (p *Placer) Escaped(parent, _ *process.Process) {
	if s := p.sessions[parent]; s != nil {
		s.sweepStrays()
	}
}

// Forget implements probe.Probe.
func (p *Placer) Forget(o *process.Object) {
	delete(p.plans, o)
	for _, s := range p.sessions {
		if f := s.files[o]; f != nil {
			delete(s.files, o)
			s.detach([]*file{f})
		}
	}
}

// Busy reports whether any file is still waiting for its probes. It needs the lock.
func (p *Placer) Busy() bool {
	return slices.ContainsFunc(p.pending(), func(idle chan struct{}) bool {
		select {
		case <-idle:
			return false
		default:
			return true
		}
	})
}

func (p *Placer) pending() (waits []chan struct{}) {
	for _, s := range p.sessions {
		waits = append(waits, s.idle)
	}
	return waits
}

// Settle implements probe.Probe.
func (p *Placer) Settle() {
	var waits []chan struct{}
	p.env.Do(func() { waits = p.pending() })
	for _, idle := range waits {
		<-idle
	}
}

// Close detaches everything. It is called without the lock.
func (p *Placer) Close() {
	p.env.Do(func() {
		for _, s := range p.sessions {
			s.detachAll()
		}
	})
	p.running.Wait()
}
