package offcpu

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// waitID names one wait of one thread.
type waitID struct {
	// task is the thread's key in the kernel's table.
	task  uint64
	since kernel.Time
}

// followed is a wait that is charged while it goes on.
type followed struct {
	// slot is where the kernel's table may have the thread.
	slot uint32
	// stack is nil if there was no room for it.
	stack  []byte
	thread stack.Thread
	// charged is the time up to which it has been counted, and seen when it was
	// last known to go on.
	charged, seen kernel.Time
	// over is set when its end is due, and so is lost if it does not come by the next interval's.
	over bool
	// cut is set if the target was too slow to give the whole stack.
	cut bool
}

// waits is the time that one process has waited.
type waits struct {
	// began is when the process came to be selected. Nothing earlier counts.
	began    kernel.Time
	interval *stack.Tally
	total    int64
	followed map[waitID]*followed
	share    stack.Share
}

func newWaits(began kernel.Time, b *stack.Limit) *waits {
	return &waits{began: began, interval: stack.NewTally(b), followed: map[waitID]*followed{}, share: stack.Share{Limit: b}}
}

// follow begins to charge a wait, or goes on with a better stack.
func (a *waits) follow(id waitID, w *followed, resolved []byte) {
	w.charged = max(id.since, a.began)
	if earlier := a.followed[id]; earlier != nil {
		w.charged = earlier.charged
		a.drop(id)
	}
	if a.share.Take(len(resolved)) {
		w.stack = append(w.stack, resolved...)
	}
	a.followed[id] = w
}

// charge counts a followed wait up to the given time.
func (a *waits) charge(w *followed, until kernel.Time) {
	if until <= w.charged {
		return
	}
	resolved := w.stack
	if resolved == nil {
		resolved = []byte(stack.Overflow)
	}
	a.interval.Add(resolved, w.thread, float64(until-w.charged))
	w.charged = until
}

func (a *waits) drop(id waitID) {
	if w := a.followed[id]; w.stack != nil {
		a.share.Release(len(w.stack))
	}
	delete(a.followed, id)
}

// end counts what is left of a wait that is over. weight is what all of it stands for.
func (a *waits) end(id waitID, at kernel.Time, weight uint64, resolved []byte, thread stack.Thread) {
	if w := a.followed[id]; w != nil {
		a.charge(w, at)
		a.drop(id)
	} else if from := max(id.since, a.began); at > from {
		a.interval.Add(resolved, thread, float64(weight)*float64(at-from)/float64(at-id.since))
	}
}
