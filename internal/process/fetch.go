package process

import (
	"errors"
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

const (
	// slowFor is how long a process that has outlasted a wait is not waited for again.
	slowFor = 10 * time.Second
	// retryEvery is how often a read that timed out is tried again.
	retryEvery = time.Second
	// maxTurn is the most that the time between two tries counts for. Any more was the
	// collector's own doing: it was busy, or stopped.
	maxTurn = 100 * time.Millisecond
)

// fetch is a read of a target that runs outside the event lock.
type fetch struct {
	job     *slowio.Job[outcome]
	applied bool
}

// outcome is what a fetch found. Exactly one of the two is called.
type outcome struct {
	// apply is called under the lock.
	apply func()
	// discard releases what was opened, if the tracker has been closed.
	discard func()
}

// fetch starts read, and waits for it for as long as p's allowance lasts.
// read must touch nothing that the lock guards.
func (p *Process) fetch(read func() outcome) *fetch {
	f := &fetch{job: slowio.Start(func() (outcome, error) { return read(), nil })}
	if !f.job.Await(&p.allowance) {
		p.tracker.fetches = append(p.tracker.fetches, f)
	}
	return f
}

// finish applies the outcome if there is one by now, and reports whether there is.
func (f *fetch) finish() bool {
	if !f.applied && f.job.IsDone() {
		f.applied = true
		found, _ := f.job.Result()
		found.apply()
	}
	return f.applied
}

// Allowance returns how long the holder of the event lock may wait for the process.
func (p *Process) Allowance() *slowio.Allowance { return &p.allowance }

// wait measures how long something has been waited for.
type wait struct {
	tried  kernel.Time
	waited time.Duration
}

// isOver counts the time since the last try, and reports whether the deadline has passed.
func (w *wait) isOver(now kernel.Time) bool {
	if w.tried != 0 {
		w.waited += min(now.Sub(w.tried), maxTurn)
	}
	w.tried = now
	return w.waited >= slowio.Deadline
}

// IsWorthWaiting reports whether err is of a read that is still under way, for a
// process that has not lately been too slow.
func (p *Process) IsWorthWaiting(err error) bool {
	if !errors.Is(err, slowio.ErrPending) {
		return false
	}
	if kernel.Now() < p.slowUntil {
		p.markSlow()
		return false
	}
	return true
}

func (p *Process) markSlow() { p.slowUntil = kernel.Now().Add(slowFor) }

// owedUpdate is an Update that listeners are due, because something was not read in time.
type owedUpdate struct {
	wait
	since kernel.Time
	// cause is the timeout since the last try, or nil.
	cause error
	// awaited makes the tracker count as busy.
	awaited bool
}

// Postpone has listeners get another Update of the process, once the read that failed
// with timeout may succeed. It returns timeout.
func (p *Process) Postpone(timeout error) error {
	owed := p.tracker.owed[p]
	if owed == nil {
		owed = &owedUpdate{since: kernel.Now()}
		owed.tried = owed.since
		p.tracker.owed[p] = owed
	}
	if !errors.Is(owed.cause, slowio.ErrPending) {
		owed.cause, owed.awaited = timeout, p.IsWorthWaiting(timeout)
	}
	return timeout
}

// finishFetches applies what workers have read, and gives listeners the Updates that are due.
func (t *Tracker) finishFetches() {
	t.fetches = slices.DeleteFunc(t.fetches, (*fetch).finish)
	for p, owed := range t.owed {
		now := kernel.Now()
		if p.Ended != 0 || !p.choice.selected {
			delete(t.owed, p)
			continue
		}
		if !errors.Is(owed.cause, slowio.ErrPending) && now.Sub(owed.tried) < retryEvery {
			continue
		}
		if owed.isOver(now) && owed.awaited {
			p.markSlow()
		}
		owed.cause = nil
		if p.observed {
			_ = t.observe(p) // A timeout sets owed.cause.
		}
		if p.wantsFiles {
			_ = p.OpenFiles()
		}
		if !errors.Is(owed.cause, slowio.ErrPending) {
			t.listener.Update(p)
		}
		if owed.cause == nil {
			delete(t.owed, p)
		}
	}
}

// abandonFetches has what is still being read released when it comes.
func (t *Tracker) abandonFetches() {
	for _, f := range t.fetches {
		if !f.applied {
			f.job.Abandon(func(found outcome) { go found.discard() })
		}
	}
	t.fetches = nil
}
