package placement

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
)

// session is the probes of one process. Its fields are under the event lock.
// Attaching and detaching can take long, so they are queued and done without it.
type session struct {
	*Placer
	process  *process.Process
	target   uprobe.Target
	files    map[question]*file
	requests []string
	work     queue
	// sweepIsDue is set from a child's escape until its sweep begins.
	sweepIsDue bool
	// sweeping is held throughout one, and everPlaced belongs to the queue.
	sweeping   sync.Mutex
	everPlaced bool
}

// file is one file's probes in one process.
type file struct {
	object *process.Object
	plan   func() (Plan, error)
	// dropped spares the work of attaching what is already queued to be detached.
	dropped atomic.Bool
	// placed is under the event lock, and links belongs to the queue.
	placed bool
	links  []link.Link
}

func newSession(p *Placer, target *process.Process) *session {
	s := &session{Placer: p, process: target, files: map[question]*file{}, requests: []string{""}}
	// A process that is selected again must not have two sets of probes.
	if before := p.leaving[target.ID]; before != nil {
		s.work = before.work
	}
	return s
}

func (s *session) queue(work func()) { s.work.add(&s.running, work) }

// follow lets go of the probes if their thread has exited, since the kernel may
// have removed them. The files are then added afresh.
func (s *session) follow(thread int) {
	if thread != s.target.Thread && len(s.files) > 0 {
		s.detachAll()
		s.queue(func() {
			if s.everPlaced {
				s.env.Do(func() { s.client.Interrupted(s.process) })
			}
		})
	}
	s.target = uprobe.Target{PID: s.process.PID(), Thread: thread}
}

// update attaches what the process's files and requests call for, and is not there yet.
func (s *session) update() {
	var fresh []*file
	for o := range s.process.Objects() {
		if s.Wants != nil && !s.Wants(s.process, o) {
			continue
		}
		for _, request := range s.requests {
			q := question{o, request}
			if s.plans[q] == nil {
				client := s.client
				s.plans[q] = sync.OnceValues(func() (Plan, error) { return client.Plan(o, request) })
			}
			if s.files[q] == nil {
				s.files[q] = &file{object: o, plan: s.plans[q]}
				fresh = append(fresh, s.files[q])
			}
		}
	}
	if fresh != nil {
		s.attach(fresh)
	}
}

func (s *session) forget(o *process.Object) {
	for _, request := range s.requests {
		if q := (question{o, request}); s.files[q] != nil {
			s.detach([]*file{s.files[q]})
			delete(s.files, q)
		}
	}
}

// owner is what is_for_this_process in bpf/uprobe.h expects.
func (s *session) owner() uint32 { return uint32(s.process.ID.StartTime) + s.process.ID.ExecCount }

func (s *session) attach(files []*file) {
	target, owner := s.target, s.owner()
	s.queue(func() {
		s.working <- struct{}{}
		defer func() { <-s.working }()
		for _, f := range files {
			if f.dropped.Load() {
				continue
			}
			plan, err := f.plan()
			if err == nil && len(plan.Stages) == 0 && plan.Request == "" {
				continue
			}
			if err == nil {
				f.links, err = s.place(target, f.object, plan.Stages, owner)
				s.everPlaced = s.everPlaced || len(f.links) > 0
			}
			s.env.Do(func() { s.conclude(f, plan.Request, err) })
		}
	})
}

func (s *session) conclude(f *file, request string, err error) {
	// An error says nothing if its cause is that the process has gone.
	if f.dropped.Load() || !s.process.IsCurrent() || err != nil && !s.process.IsAlive() {
		return
	}
	f.placed = err == nil
	s.client.Placed(s.process, f.object, err)
	if f.placed && !slices.Contains(s.requests, request) && len(s.requests) <= maxRequests {
		s.requests = append(s.requests, request)
		s.update()
	}
}

// place attaches all of the stages or none.
func (s *session) place(t uprobe.Target, o *process.Object, stages []Stage, owner uint32) (links []link.Link, _ error) {
	for _, stage := range stages {
		sites := slices.Clone(stage.Sites)
		for i := range sites {
			sites[i].Cookie |= uint64(owner) << 32
		}
		more, err := s.env.Uprobes.Attach(t, o, stage.Program, sites)
		if links = append(links, more...); err != nil {
			s.env.Uprobes.Detach(links)
			return nil, err
		}
	}
	return links, nil
}

func (s *session) detachAll() {
	files := slices.Collect(maps.Values(s.files))
	clear(s.files)
	s.detach(files)
}

func (s *session) detach(files []*file) {
	for _, f := range files {
		f.dropped.Store(true)
	}
	s.queue(func() {
		var links []link.Link
		for _, f := range files {
			links, f.links = append(links, f.links...), nil
		}
		s.env.Uprobes.Detach(links)
	})
}

// sweepStrays takes breakpoints out of children that are not selected. A child
// inherits them with its parent's pages and, under uprobe_multi, goes on trapping.
// Detaching a probe cleans every process that nobody wants it in.
func (s *session) sweepStrays() {
	if s.sweepIsDue || !s.env.Uprobes.UsesMulti(s.target) {
		return
	}
	s.sweepIsDue = true
	s.running.Go(func() {
		s.sweeping.Lock()
		defer s.sweeping.Unlock()
		time.Sleep(uprobe.StrayDelay)
		var files []*file
		var target uprobe.Target
		s.env.Do(func() {
			s.sweepIsDue, target = false, s.target
			files = slices.DeleteFunc(slices.Collect(maps.Values(s.files)), func(f *file) bool { return !f.placed })
		})
		for _, f := range files {
			plan, _ := f.plan()
			// The probes name another owner, so they do nothing.
			links, _ := s.place(target, f.object, plan.Stages, ^s.owner())
			s.env.Uprobes.Detach(links)
		}
	})
}
