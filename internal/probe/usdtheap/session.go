package usdtheap

import (
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/usdt"
)

// session is the probes of one process. Its fields are under the event lock.
// Attaching and detaching can take long, so they are queued and done without it.
type session struct {
	probe   *Probe
	process *process.Process
	books   *books
	// thread is the one that the probes hang on.
	thread int
	files  []*file
	// attached is set once a file's probes are in place, and broken if some could not be.
	attached, broken bool
	work             probe.Queue
}

// file is one file's probes in one process.
type file struct {
	object *process.Object
	heap   *usdt.Heap
	// firstCookie is that of the first site, and the rest follow.
	firstCookie uint64
	// attachment belongs to the queue.
	attachment attachment
}

func newSession(p *Probe, target *process.Process) *session {
	return &session{probe: p, process: target, books: newBooks(p, target)}
}

func (s *session) queue(work func()) { s.work.Add(&s.probe.running, work) }

// follow lets go of the probes if their thread has exited, since the kernel may
// have removed them. The files are then added afresh.
func (s *session) follow(thread int) {
	if thread != s.thread && s.files != nil {
		s.end()
		s.queue(func() {
			s.probe.env.Do(func() {
				if s.process.Ended == 0 {
					s.books.forgetUntil(kernel.Now())
				}
			})
		})
	}
	s.thread = thread
}

// add attaches to a file, unless it has been, or may announce the same blocks as
// one that has. Copies of one sampler can be inlined in several files, but two
// samplers are likely to be one above the other.
func (s *session) add(object *process.Object, heap *usdt.Heap) {
	isPreload := object.ELF.Soname() == usdt.PreloadSoname
	if slices.ContainsFunc(s.files, func(f *file) bool {
		return f.object == object || f.heap.Provider != heap.Provider || isPreload || f.object == s.books.sampler
	}) {
		return
	}
	if isPreload {
		s.books.sampler = object
	}
	programs := s.probe.programs
	f := &file{object: object, heap: heap, firstCookie: programs.cookies(len(heap.Sites))}
	s.files = append(s.files, f)
	id, target := s.process.ID, uprobe.Target{PID: s.process.PID(), Thread: s.thread}
	s.queue(func() {
		err := programs.attach(f, id, target)
		if err != nil {
			programs.detach(f)
		}
		s.probe.env.Do(func() {
			if err == nil {
				s.attached = true
			} else if slices.Contains(s.files, f) {
				// This file may free what another allocates.
				s.broken = true
				s.probe.fail(s.process, err)
			}
		})
	})
}

// mend forgets the blocks whose frees may have been lost.
func (s *session) mend() {
	for _, f := range s.files {
		s.books.forgetUntil(s.probe.programs.lastLoss(f))
	}
}

// end detaches. The books stay for the last Collect.
func (s *session) end() {
	s.mend()
	files := s.files
	s.files = nil
	s.queue(func() {
		for _, f := range files {
			s.probe.programs.detach(f)
		}
	})
}
