package source

import (
	"iter"
	"sync"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

const (
	// grace is how long a process that no rule names must have lived to be looked
	// at. Most of a host's processes end sooner.
	grace = time.Second
	// maxPeeked bounds the record of files that have been looked at.
	maxPeeked = 1 << 14
	// patience is how long one filesystem may hold up a survey, and patiencePerProcess how much
	// longer for each process that has been looked at. Many quick reads make no slow filesystem.
	patience           = time.Second
	patiencePerProcess = 25 * time.Millisecond
)

// survey looks in the background at the files of the processes that no rule names. Few of
// those offer a source, so their files are not kept open.
type survey struct {
	// waiting has those that are yet to be looked at. It needs the event lock.
	waiting map[*process.Process]bool

	// mu is held throughout a survey, and is taken before the event lock. It guards peeked,
	// which says whether a file offers anything.
	mu     sync.Mutex
	peeked map[elffile.ID]bool

	wake, closing chan struct{}
	running       sync.WaitGroup
}

// add needs the event lock.
func (s *survey) add(p *process.Process) {
	s.waiting[p] = true
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (c *Chooser) startSurveys() {
	s := &c.survey
	s.waiting, s.peeked = map[*process.Process]bool{}, map[elffile.ID]bool{}
	s.wake, s.closing = make(chan struct{}, 1), make(chan struct{})
	s.running.Go(func() {
		for {
			select {
			case <-s.wake:
			case <-s.closing:
				return
			}
			select {
			case <-time.After(grace):
				c.surveyOlderThan(grace)
			case <-s.closing:
				return
			}
		}
	})
}

// Settle returns once every selected process has been looked at. It is called without the lock.
func (c *Chooser) Settle() { c.surveyOlderThan(0) }

// Close ends the surveys. It is called without the lock.
func (c *Chooser) Close() {
	close(c.survey.closing)
	c.survey.running.Wait()
}

// surveyOlderThan looks at the waiting processes of at least the given age. It reads their
// files outside the event lock.
func (c *Chooser) surveyOlderThan(age time.Duration) {
	s := &c.survey
	s.mu.Lock()
	defer s.mu.Unlock()
	var due []*process.Process
	c.env.Do(func() {
		now := kernel.Now()
		for p := range s.waiting {
			if now.Sub(p.Started()) >= age {
				due = append(due, p)
			} else {
				s.add(p)
			}
		}
	})
	w := slowio.Blocking(patience)
	for _, p := range due {
		select {
		case <-s.closing:
			return
		default:
			c.peekAt(p, w)
			if w.Err() == nil {
				w.Forgive(patiencePerProcess)
			}
		}
	}
}

func (c *Chooser) peekAt(p *process.Process, w *slowio.Waiter) {
	var files iter.Seq2[elffile.ID, *slowio.File]
	c.env.Do(func() {
		if c.survey.waiting[p] {
			delete(c.survey.waiting, p)
			files = p.Peek(w)
		}
	})
	w.Clear()
	if files == nil {
		return
	}
	offers := c.offersAnything(files, w)
	if !offers && w.Err() == nil {
		return
	}
	c.env.Do(func() {
		switch {
		case p.Ended != 0:
		case offers:
			c.revise(p)
			c.announce(p)
		default:
			c.survey.add(p)
		}
	})
	c.env.Do(func() {}) // The choice may be waiting for the files.
}

func (c *Chooser) offersAnything(files iter.Seq2[elffile.ID, *slowio.File], w *slowio.Waiter) bool {
	peeked := c.survey.peeked
	for id, file := range files {
		offers, known := peeked[id]
		if !known {
			if f, err := elffile.FromReader(w.Reader(file), uint64(id.Size)); err == nil {
				o := examine(c.candidates, f, true, false)
				offers = o.best < len(c.candidates) || o.refusal != nil
			}
			if w.Err() != nil {
				return false
			}
			if len(peeked) >= maxPeeked {
				clear(peeked)
			}
			peeked[id] = offers
		}
		if offers {
			return true
		}
	}
	return false
}
