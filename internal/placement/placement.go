// Package placement keeps uprobes on the files that selected processes map, for
// probes that stay attached as long as their process lives.
package placement

import (
	"maps"
	"slices"
	"sync"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
)

// concurrentWork bounds how many processes have files read or probes attached at once.
const concurrentWork = 4

// maxRequests bounds the requests of one process. Further ones go unanswered.
const maxRequests = 32

// Stage is probes that are attached together, after those of the stages before.
// The upper half of each cookie is left 0, for is_for_this_process in bpf/uprobe.h.
type Stage struct {
	Program uprobe.Program
	Sites   []uprobe.Site
}

// Plan is the probes of a file.
type Plan struct {
	Stages []Stage
	// Request, unless it is empty, is put to every file of the processes that get these
	// probes. It is how a function is followed into another file.
	Request string
}

// question is what a plan answers.
type question struct {
	object  *process.Object
	request string
}

// Client says where probes go, and hears what became of them.
type Client interface {
	// Plan returns the probes of a file, if any. It is called once for each file and
	// request, the first of which is empty, without the event lock and several at once.
	Plan(o *process.Object, request string) (Plan, error)
	// Placed is called under the lock when a file's probes are in place in a process,
	// or with the reason why none of them is.
	Placed(p *process.Process, o *process.Object, err error)
	// Interrupted is called under the lock when calls up to now may have gone unseen.
	Interrupted(p *process.Process)
}

// Placer has the methods of probe.Probe that are about processes and files. A
// probe embeds it.
type Placer struct {
	// Wants, unless it is nil, chooses among a process's files. It is called under the lock.
	Wants func(*process.Process, *process.Object) bool

	env     probe.Env
	client  Client
	working chan struct{}
	running sync.WaitGroup

	// Under the event lock.
	sessions map[*process.Process]*session
	plans    map[question]func() (Plan, error)
	// leaving has the sessions that are still detaching.
	leaving map[bpf.SharedProcessId]*session
}

// New returns a Placer that has attached nothing yet.
func New(env probe.Env, c Client) *Placer {
	return &Placer{
		env:      env,
		client:   c,
		working:  make(chan struct{}, concurrentWork),
		sessions: map[*process.Process]*session{},
		plans:    map[question]func() (Plan, error){},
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
	s.update()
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

// Replan has the client asked again for the next process that maps a file. It needs the lock.
func (p *Placer) Replan(o *process.Object) {
	maps.DeleteFunc(p.plans, func(q question, _ func() (Plan, error)) bool { return q.object == o })
}

// Forget implements probe.Probe.
func (p *Placer) Forget(o *process.Object) {
	p.Replan(o)
	for _, s := range p.sessions {
		s.forget(o)
	}
}

// Busy reports whether any file is still waiting for its probes. It needs the lock.
func (p *Placer) Busy() bool {
	for _, s := range p.sessions {
		select {
		case <-s.work.idle():
		default:
			return true
		}
	}
	return false
}

// Settle implements probe.Probe.
func (p *Placer) Settle() {
	var sessions []*session
	p.env.Do(func() { sessions = slices.Collect(maps.Values(p.sessions)) })
	for _, s := range sessions {
		// A request makes more work, and each round answers at least one.
		var idle, done <-chan struct{}
		for range maxRequests + 1 {
			if p.env.Do(func() { idle = s.work.idle() }); idle == done {
				break
			}
			<-idle
			done = idle
		}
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
