package heap

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf/link"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/cputime"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/usdt"
)

const (
	// maxFiles is how many allocators one process can have: a bit each in its slot.
	maxFiles = 63
	// loadingTime is how long a new process gets to map its allocator.
	loadingTime = time.Second
)

// session is the tracing of one process. Attaching and detaching can take long,
// so each session has a goroutine for it.
type session struct {
	probe   *Probe
	process *process.Process
	// Signals to the goroutine. ended is closed.
	changed, strays, alarm, ended chan struct{}

	// Under the event lock.
	books *books
	// settled is closed when the goroutine has dealt with the changes so far.
	settled chan struct{}
	dirty   bool
	// lastBlocks is where the blocks were when the process ended.
	lastBlocks []uint64
	explained  bool
	// dismissed is set when another source has taken the process over.
	dismissed bool

	// The goroutine's own.
	target uprobe.Target
	seen   map[*plan]bool
	plans  []*plan
	links  []link.Link
	slot   *slot
	throttle
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func received(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (p *Probe) startSession(target *process.Process) *session {
	s := &session{
		probe:   p,
		process: target,
		changed: make(chan struct{}, 1),
		strays:  make(chan struct{}, 1),
		alarm:   make(chan struct{}, 1),
		ended:   make(chan struct{}),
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
		case <-s.alarm:
			s.onAlarm()
		case <-s.due:
			s.onDue()
		case <-s.strays:
			if sweep == nil {
				sweep = time.After(uprobe.StrayDelay)
			}
		case <-sweep:
			sweep = nil
			s.sweepStrays()
		case <-s.ended:
			if s.slot != nil {
				atomic.StoreUint64(&s.slot.Enabled, 0)
				s.detach()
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
	// A new process waits until the host can afford it. One that ends meanwhile has cost nothing.
	rationed := p.config.MaxOverhead > 0 && s.process.Origin != process.Found
	for rationed && len(s.plans) == 0 && p.attachBudget.isSpent() {
		if !s.pause(time.Duration(rand.Int64N(int64(time.Second))), nil) {
			return
		}
	}
	for waiting := true; waiting; {
		select {
		case p.attaching <- struct{}{}:
			waiting = false
		case <-s.alarm:
			s.onAlarm()
		}
	}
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

	moved := target != s.target && len(s.plans) > 0
	s.target = target
	if moved {
		s.resume()
	}
	// Files are read before any is probed, because no alarm is answered meanwhile.
	for _, pl := range fresh {
		p.prepare(pl)
	}
	for _, pl := range fresh {
		if received(s.alarm) {
			s.onAlarm()
		}
		switch {
		case pl.err != nil:
			s.fail("unsafe_allocator", pl.err)
		case len(pl.functions) == 0:
		case len(s.plans) == maxFiles:
			s.fail("attach_error", fmt.Errorf("the process has more than %d allocators", maxFiles))
		default:
			if s.plans = append(s.plans, pl); s.backedOff {
				continue
			}
			if cost := cputime.Of(func() { s.attach(len(s.plans) - 1) }); rationed {
				p.attachBudget.reserve((1 + detachFactor) * cost)
			}
		}
	}
}

// isWanted reports whether the session's figures are. It needs the event lock.
func (s *session) isWanted() bool { return s.process.Ended == 0 && !s.dismissed }

func (s *session) newPlans() (fresh []*plan) {
	// Libraries come and go, so only those that are mapped or probed are remembered.
	before := s.seen
	s.seen = map[*plan]bool{}
	for _, pl := range s.plans {
		s.seen[pl] = true
	}
	for object := range s.process.Objects() {
		if object.ELF.Soname() == usdt.PreloadSoname {
			continue // It only passes calls on to the allocator.
		}
		pl := s.probe.plans[object]
		if pl == nil {
			pl = &plan{object: object, isProgram: object.IsProgram()}
			s.probe.plans[object] = pl
			s.probe.unseen = slices.DeleteFunc(s.probe.unseen, object.IsNamed)
		}
		if s.seen[pl] = true; !before[pl] {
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

// attach starts full tracing of one of the plans.
func (s *session) attach(file int) {
	programs, pl := s.probe.programs, s.plans[file]
	var links []link.Link
	var err error
	if s.slot == nil {
		if s.slot, err = programs.table.claim(s.process.ID); err == nil {
			s.openAccount()
		}
	}
	if err == nil {
		links, err = programs.attach(s.target, pl.object, pl.probes(allFunctions), s.slot.index, uint8(file))
	}
	if err != nil {
		s.fail("attach_error", err)
		return
	}
	s.links = append(s.links, links...)
	s.probe.env.Do(func() {
		if !s.isWanted() {
			return
		}
		if s.books == nil {
			s.books = newBooks(s.probe, s.process)
		}
		s.books.attach(s.slot, pl)
		// Only now, with its frees seen too, do the file's calls count.
		atomic.OrUint64(&s.slot.Enabled, 1<<file)
	})
}

// detach removes the probes. What they cost until they are gone is still charged.
func (s *session) detach() {
	s.probe.programs.attacher.Detach(s.links)
	s.links = nil
	if s.slot != nil {
		atomic.StoreUint64(&s.slot.Enabled, 0)
	}
}

// sweepStrays takes breakpoints out of children that are not traced. A child
// inherits them with its parent's pages and, under uprobe_multi, goes on trapping.
// Detaching a probe cleans every process that nobody wants it in.
func (s *session) sweepStrays() {
	programs := s.probe.programs
	if s.backedOff || !programs.attacher.UsesMulti(s.target) {
		return
	}
	// Detaching takes too long for the session's own goroutine, which has alarms to answer.
	target, plans := s.target, slices.Clone(s.plans)
	s.probe.running.Go(func() {
		for _, pl := range plans {
			links, _ := programs.attach(target, pl.object, pl.probes(allFunctions), 0, 0) // Slot 0 is never enabled.
			programs.attacher.Detach(links)
		}
	})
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
		p.notices.About("no_allocator", s.process).Info("No heap profile for a process", zap.Error(errNoAllocator))
	}
}

var errNoAllocator = errors.New("none of its files has symbols for malloc and free, as with a stripped static " +
	"or a 32-bit program; heap.libraries and heap.symbol_prefixes can name another allocator")
