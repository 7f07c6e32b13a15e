package process

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

const (
	// stepBytes is about what a step takes beside its event.
	stepBytes = 192
	// maxHeldFor is for how long progress puts off the deadline of an event.
	maxHeldFor = 10 * time.Second
)

// Step handles one event. Unless it is forced, it may instead return the process
// whose files or memory it is waiting for, and is then called again later.
type Step func(force bool) (waitsFor *Process)

type heldStep struct {
	run    Step
	queued kernel.Time
	bytes  int
}

// hold is the events of a process, and of the children that it has forked since, in
// order from one that has to wait for a worker.
type hold struct {
	wait
	steps []heldStep
	bytes int
	// replaced has each pid that is held, with the time of its latest held exec or reuse.
	replaced map[uint32]kernel.Time
}

// IsHeld reports whether an event of the pid has to queue behind earlier ones.
func (t *Tracker) IsHeld(pid uint32, at kernel.Time) bool {
	t.advance(at)
	return t.holdOf[pid] != nil
}

// Hold queues an event of the given size. It and all later ones of the pid are
// handled by Settle: as soon as they can be, or else by force at the deadline.
func (t *Tracker) Hold(pid uint32, bytes int, step Step) {
	t.enqueue(pid, bytes, step)
	t.limitHeldBytes()
}

func (t *Tracker) enqueue(pid uint32, bytes int, step Step) {
	now := kernel.Now()
	h := t.holdOf[pid]
	if h == nil {
		h = &hold{wait: wait{tried: now}, replaced: map[uint32]kernel.Time{pid: 0}}
		t.holdOf[pid], t.holds[h] = h, true
	}
	bytes += stepBytes
	h.steps = append(h.steps, heldStep{step, now, bytes})
	h.bytes += bytes
	t.heldBytes += bytes
}

func (t *Tracker) limitHeldBytes() {
	for t.heldBytes > t.maxHeldBytes {
		t.resume(slices.MaxFunc(slices.Collect(maps.Keys(t.holds)), func(a, b *hold) int { return a.bytes - b.bytes }), true)
	}
}

// holdFork queues a fork with the parent's events, and makes the child's follow it.
func (t *Tracker) holdFork(parent, child uint32, step Step) {
	if earlier := t.holdOf[child]; earlier != nil && earlier != t.holdOf[parent] {
		t.resume(earlier, true) // They are of the pid's last owner.
	}
	t.enqueue(parent, 0, step)
	h := t.holdOf[parent]
	if t.holdOf[child] == nil {
		t.holdOf[child], h.replaced[child] = h, 0
	}
	t.limitHeldBytes()
}

// inOrder calls change now, or after the pid's held events.
func (t *Tracker) inOrder(pid uint32, change func()) {
	if t.holdOf[pid] == nil {
		change()
		return
	}
	t.enqueue(pid, 0, func(bool) *Process {
		change()
		return nil
	})
}

// resume handles held events until one has to wait, or all of them if force is set.
func (t *Tracker) resume(h *hold, force bool) {
	late := h.isOver(kernel.Now())
	for len(h.steps) > 0 {
		step := h.steps[0]
		if slow := step.run(false); slow != nil {
			if !force && !late {
				return
			}
			if late {
				slow.markSlow()
			}
			step.run(true)
		}
		// A process that answers each read is not slow, though it may need thousands.
		if !late && kernel.Now().Sub(step.queued) < maxHeldFor {
			h.waited = 0
		}
		h.steps[0], h.steps = heldStep{}, h.steps[1:]
		h.bytes -= step.bytes
		t.heldBytes -= step.bytes
	}
	for pid := range h.replaced {
		delete(t.holdOf, pid)
	}
	delete(t.holds, h)
}

// Resume goes on with the held events and the Updates whose reads have ended, or have
// passed the deadline. Settle does so too.
func (t *Tracker) Resume() {
	for h := range t.holds {
		t.resume(h, false)
	}
	t.finishFetches()
}

// ForceHeld handles all held events now.
func (t *Tracker) ForceHeld() {
	for len(t.holds) > 0 {
		for h := range t.holds {
			t.resume(h, true)
		}
	}
}

// IsReading reports whether an Update is waiting for a read that is not overdue.
func (t *Tracker) IsReading() bool {
	for _, owed := range t.owed {
		if errors.Is(owed.cause, slowio.ErrPending) {
			return true
		}
	}
	return false
}

// IsBusy reports whether an event that came by the given time is held, or its Update
// is waiting for a worker. Calling Settle now and then ends that: within the deadline if
// nothing moves, and after about maxHeldFor if the reads are slow but make progress.
func (t *Tracker) IsBusy(by kernel.Time) bool {
	for h := range t.holds {
		if h.steps[0].queued <= by {
			return true
		}
	}
	for _, owed := range t.owed {
		if owed.awaited && owed.since <= by {
			return true
		}
	}
	return false
}
