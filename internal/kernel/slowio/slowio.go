// Package slowio makes the system calls that a target can hold up: those on its
// files, whose filesystem may never answer, and those on its memory.
//
// Nothing can interrupt such a call, so it runs on a worker that the caller stops
// waiting for. While a call is overdue, others on the same Source fail at once, so
// that stuck threads do not pile up. Those threads outlive a receiver, which is why
// the workers are counted for the whole program.
package slowio

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Deadline is how long one call may take.
const Deadline = time.Second

const (
	maxWorkers          = 256
	maxWorkersPerSource = 4
)

var (
	// ErrTimeout says nothing about what was to be read. The caller should try again later.
	ErrTimeout = errors.New("a filesystem or a process's memory did not answer in time")
	// ErrPending is the ErrTimeout of a caller that could hardly wait. The read goes
	// on and is not overdue, so trying again soon is likely to succeed.
	ErrPending = fmt.Errorf("%w, and is still being read", ErrTimeout)
)

// Source names something that hangs as a whole.
type Source struct {
	// Device is a filesystem's.
	Device uint64
	// Thread stands for the address space that a thread runs in.
	Thread int
	// Directory stands for the lookups beneath it, which may cross filesystems.
	Directory string
}

// call is one piece of work for a worker.
type call struct {
	run func()
	// began is guarded by the pool's lock.
	began time.Time
}

// line is the calls on one Source. Each that is running has a worker.
type line struct{ running, waiting []*call }

func (l *line) isOverdue() bool {
	return l != nil && slices.ContainsFunc(l.running, func(c *call) bool { return time.Since(c.began) >= Deadline })
}

var pool = struct {
	sync.Mutex
	lines   map[Source]*line
	workers int
}{lines: map[Source]*line{}}

// IsOverdue reports whether a call on s has passed its deadline, and is yet to return.
func (s Source) IsOverdue() bool {
	pool.Lock()
	defer pool.Unlock()
	return pool.lines[s].isOverdue()
}

// submit has a worker make the call, or reports that none will. A call that
// releases something is never refused.
func (s Source) submit(c *call, releases bool) bool {
	pool.Lock()
	defer pool.Unlock()
	l := pool.lines[s]
	overdue, spare := l.isOverdue(), pool.workers < maxWorkers
	if !releases && (overdue || l == nil && !spare) {
		return false
	}
	if l == nil {
		l = &line{}
		pool.lines[s] = l
	} else if overdue || !spare || len(l.running) == maxWorkersPerSource {
		l.waiting = append(l.waiting, c)
		return true
	}
	pool.workers++
	c.began, l.running = time.Now(), append(l.running, c)
	go func() {
		for ; c != nil; c = s.next(l, c) {
			c.run()
		}
	}()
	return true
}

// next returns a worker's next call, or nil if it is to end.
func (s Source) next(l *line, finished *call) *call {
	pool.Lock()
	defer pool.Unlock()
	i := slices.Index(l.running, finished)
	if len(l.waiting) > 0 {
		c := l.waiting[0]
		c.began, l.running[i], l.waiting = time.Now(), c, l.waiting[1:]
		return c
	}
	pool.workers--
	l.running = slices.Delete(l.running, i, i+1)
	if len(l.running) == 0 {
		delete(pool.lines, s)
	}
	return nil
}

// withdraw removes a call that has not begun.
func (s Source) withdraw(c *call) {
	pool.Lock()
	defer pool.Unlock()
	if l := pool.lines[s]; l != nil {
		l.waiting = slices.DeleteFunc(l.waiting, func(other *call) bool { return other == c })
	}
}

// Call returns what work does, or ErrTimeout. Since work may still be running then,
// it must write to nothing but its result. A result that comes too late goes to
// discard, unless that is nil or work failed.
func Call[T any](s Source, work func() (T, error), discard func(T)) (T, error) {
	var none T
	job := newJob[T]()
	c := &call{run: func() { job.finish(work()) }}
	if !s.submit(c, false) {
		return none, ErrTimeout
	}
	if !job.waitFor(Deadline) {
		s.withdraw(c)
		job.Abandon(discard)
		return none, ErrTimeout
	}
	return job.Result()
}

// Release runs a function that closes something, as soon as s lets it. It waits
// for that until the deadline, and not at all if s is overdue.
func (s Source) Release(release func() error) error {
	job := newJob[struct{}]()
	s.submit(&call{run: func() { job.finish(struct{}{}, release()) }}, true)
	if s.IsOverdue() || !job.waitFor(Deadline) {
		return ErrTimeout
	}
	_, err := job.Result()
	return err
}
