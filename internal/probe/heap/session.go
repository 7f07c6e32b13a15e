package heap

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf/link"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
)

const (
	// maxFiles is how many allocators one process can have: a bit each in its slot.
	maxFiles = 64
	// strayDelay lets most children exec, which frees them of probes at no cost.
	strayDelay = 50 * time.Millisecond
	// loadingTime is how long a new process gets to map its allocator.
	loadingTime = time.Second
)

// session is the tracing of one process. Attaching and detaching can take long,
// so each session has a goroutine for it.
type session struct {
	probe   *Probe
	process *process.Process
	// Signals to the goroutine. ended is closed.
	changed, strays, ended chan struct{}

	// Under the event lock.
	books *books
	// settled is closed when the goroutine has dealt with the changes so far.
	settled chan struct{}
	dirty   bool
	// lastBlocks is where the blocks were when the process ended.
	lastBlocks []uint64
	explained  bool

	// The goroutine's own.
	target uprobe.Target
	seen   map[*plan]bool
	plans  []*plan
	links  []link.Link
	slot   *slot
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (p *Probe) startSession(target *process.Process) *session {
	s := &session{
		probe:   p,
		process: target,
		changed: make(chan struct{}, 1),
		strays:  make(chan struct{}, 1),
		ended:   make(chan struct{}),
		seen:    map[*plan]bool{},
	}
	p.running.Go(s.run)
	return s
}

// poke has the goroutine look at the process again.
func (s *session) poke() {
	if !s.dirty {
		s.dirty, s.settled = true, make(chan struct{})
		signal(s.changed)
	}
}

// end stops the tracing. The books stay for the last Collect.
func (s *session) end() {
	if s.books != nil {
		s.lastBlocks = s.books.detach()
	}
	if s.dirty {
		s.dirty = false
		close(s.settled)
	}
	close(s.ended)
}

func (s *session) run() {
	var sweep <-chan time.Time
	for {
		select {
		case <-s.changed:
			s.update()
		case <-s.strays:
			if sweep == nil {
				sweep = time.After(strayDelay)
			}
		case <-sweep:
			sweep = nil
			s.sweepStrays()
		case <-s.ended:
			s.detach()
			if s.slot != nil {
				s.probe.programs.table.release(s.slot, s.lastBlocks)
			}
			return
		case <-s.probe.closing:
			s.detach()
			return
		}
	}
}

// update attaches to the allocators that the process has gained.
func (s *session) update() {
	p := s.probe
	p.attaching <- struct{}{}
	defer func() { <-p.attaching }()

	var fresh []*plan
	var settled chan struct{}
	target := s.target
	p.env.Do(func() {
		if !s.dirty {
			return
		}
		s.dirty, settled = false, s.settled
		if s.process.IsCurrent() {
			target = uprobe.Target{PID: s.process.PID(), Thread: s.process.LiveThread()}
			fresh = s.newPlans()
		}
	})
	if settled == nil {
		return
	}
	defer close(settled)

	if target != s.target && s.slot != nil {
		fresh = append(s.restart(), fresh...)
	}
	s.target = target
	for _, pl := range fresh {
		p.prepare(pl)
		if pl.err != nil {
			s.fail("unsafe_allocator", pl.err)
		} else if len(pl.functions) > 0 {
			if err := s.attach(pl); err != nil {
				s.fail("attach_error", err)
			}
		}
	}
}

func (s *session) newPlans() (fresh []*plan) {
	for object := range s.process.Objects() {
		pl := s.probe.plans[object]
		if pl == nil {
			pl = &plan{object: object, isProgram: object.ELF.Soname() == "" && object.ELF.Entry() != 0}
			s.probe.plans[object] = pl
		}
		if !s.seen[pl] {
			s.seen[pl] = true
			fresh = append(fresh, pl)
		}
	}
	return fresh
}

// fail reports an error, unless its cause is that the process has gone.
func (s *session) fail(reason string, err error) {
	s.probe.env.Do(func() {
		if s.process.IsCurrent() && s.process.IsAlive() {
			s.explained = true
			s.probe.fail(s.process, reason, err)
		}
	})
}

func (s *session) attach(pl *plan) (err error) {
	programs := s.probe.programs
	if len(s.plans) == maxFiles {
		return fmt.Errorf("the process has more than %d allocators", maxFiles)
	}
	if s.slot == nil {
		if s.slot, err = programs.table.claim(s.process.ID); err != nil {
			return err
		}
	}
	file := uint8(len(s.plans))
	links, err := programs.attach(s.target, pl.object, pl.probes(allFunctions), s.slot.index, file)
	if err != nil {
		return err
	}
	s.plans, s.links = append(s.plans, pl), append(s.links, links...)
	s.probe.env.Do(func() {
		if s.process.Ended != 0 {
			return
		}
		if s.books == nil {
			s.books = newBooks(s.probe, s.process)
		}
		s.books.attach(s.slot, pl)
		// Only now, with its frees seen too, do the file's calls count.
		atomic.OrUint64(&s.slot.Enabled, 1<<file)
	})
	return nil
}

func (s *session) detach() {
	if s.slot != nil {
		atomic.StoreUint64(&s.slot.Enabled, 0)
	}
	s.probe.programs.attacher.Detach(s.links)
	s.links = nil
}

// restart detaches, forgets the live blocks, and returns the plans to attach again.
func (s *session) restart() []*plan {
	s.detach()
	var blocks []uint64
	s.probe.env.Do(func() {
		if s.books != nil && s.process.Ended == 0 {
			blocks = s.books.detach()
			s.books.restart()
		}
	})
	s.probe.programs.table.release(s.slot, blocks)
	plans := s.plans
	s.slot, s.plans = nil, nil
	return plans
}

// sweepStrays takes breakpoints out of children that are not traced. A child
// inherits them with its parent's pages and, under uprobe_multi, goes on trapping.
// Detaching a probe cleans every process that nobody wants it in.
func (s *session) sweepStrays() {
	programs := s.probe.programs
	if !programs.attacher.UsesMulti(s.target) {
		return
	}
	for _, pl := range slices.Clone(s.plans) {
		links, _ := programs.attach(s.target, pl.object, pl.probes(allFunctions), 0, 0) // Slot 0 is never enabled.
		programs.attacher.Detach(links)
	}
}

func (s *session) collect(r *probe.Report) {
	if s.books != nil {
		s.books.collect(r)
		return
	}
	p := s.probe
	if !s.explained && !s.dirty && r.EndOf(s.process).Sub(s.process.Started()) > loadingTime {
		s.explained = true
		p.failures["no_allocator"]++
		if p.firstTime("no_allocator", s.process) {
			p.env.Log.Info("No heap profile for a process", append(describe(s.process), zap.Error(errNoAllocator))...)
		}
	}
}

var errNoAllocator = errors.New("none of its files has symbols for malloc and free, as with a stripped static " +
	"or a 32-bit program; heap.libraries and heap.symbol_prefixes can name another allocator")
