package slowio

import (
	"sync"
	"time"
)

// Job is work that goes on while its owner does something else.
type Job[T any] struct {
	done chan struct{}

	mu      sync.Mutex
	value   T
	err     error
	discard func(T)
}

func newJob[T any]() *Job[T] { return &Job[T]{done: make(chan struct{})} }

// Start runs work in the background. Whatever in it can hang must go through Call.
func Start[T any](work func() (T, error)) *Job[T] {
	j := newJob[T]()
	go func() { j.finish(work()) }()
	return j
}

func (j *Job[T]) finish(value T, err error) {
	j.mu.Lock()
	j.value, j.err = value, err
	discard := j.discard
	close(j.done)
	j.mu.Unlock()
	if discard != nil && err == nil {
		discard(value)
	}
}

// IsDone reports whether Result would return at once.
func (j *Job[T]) IsDone() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// Result waits for the work to end.
func (j *Job[T]) Result() (T, error) {
	<-j.done
	return j.value, j.err
}

// Await waits for as long as the allowance lets it, and reports whether the job is done.
func (j *Job[T]) Await(a *Allowance) bool {
	if j.IsDone() {
		return true
	}
	began := time.Now()
	done := j.waitFor(a.left(began))
	a.spend(time.Since(began))
	return done
}

func (j *Job[T]) waitFor(limit time.Duration) bool {
	if limit > 0 {
		timer := time.NewTimer(limit)
		defer timer.Stop()
		select {
		case <-j.done:
		case <-timer.C:
		}
	}
	return j.IsDone()
}

// Abandon gives the result of successful work to discard, now or when there is one.
// discard may be nil.
func (j *Job[T]) Abandon(discard func(T)) {
	j.mu.Lock()
	j.discard = discard
	done := j.IsDone()
	j.mu.Unlock()
	if done && discard != nil && j.err == nil {
		discard(j.value)
	}
}

const (
	// prompt is the longest wait that is not counted. An answer from the page cache takes less.
	prompt = time.Millisecond
	// An Allowance holds at most maxAllowance, and gains one part in allowanceShare of the time that passes.
	maxAllowance   = 20 * time.Millisecond
	allowanceShare = 20
)

// Allowance is how long one target or filesystem may keep the holder of the event
// lock waiting. The zero value is full.
type Allowance struct {
	used    time.Duration
	updated time.Time
}

func (a *Allowance) left(now time.Time) time.Duration {
	a.used, a.updated = max(0, a.used-now.Sub(a.updated)/allowanceShare), now
	// A shorter wait would not be counted, and could be repeated without end.
	if a.used >= maxAllowance-prompt {
		return 0
	}
	return maxAllowance - a.used
}

func (a *Allowance) spend(waited time.Duration) {
	if waited > prompt {
		a.used = min(a.used+waited, maxAllowance)
	}
}
