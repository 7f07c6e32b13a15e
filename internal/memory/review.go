package memory

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
)

// reviews is what a heap keeps from one review to the next.
type reviews struct {
	judge   leak.Judge
	outlook leak.Outlook
	// firstReviewed, reviewedBefore and reviewed are the times of the first review and of the last two.
	firstReviewed, reviewedBefore, reviewed kernel.Time
	// isReviewed is set if the current interval has had its review.
	isReviewed bool
	// growsSince is 0 unless the heap's memory keeps growing.
	growsSince kernel.Time
	// wasBlind is set if blocks have been doubted since the last review.
	// hadGaps is set if any review's sight was not Traced.
	wasBlind, hadGaps bool

	// memory is the sum of all steps so far. measured is the step since the last review by AddMemory,
	// or nil. Without one, the step is that of the source's own figure, which was ownMemory.
	memory, ownMemory leak.Memory
	measured          *leak.Memory
}

// AddMemory says what the regions that hold the heap have grown by. That takes the place of the
// source's own figure, which can only be of the whole process.
func (h *Heap) AddMemory(step leak.Memory) {
	if h.measured != nil {
		step = step.Plus(*h.measured)
	}
	h.measured = &step
}

// Outlook returns that of the last review.
func (h *Heap) Outlook() leak.Outlook { return h.outlook }

// Review is EndInterval's review ahead of time, for a source that has to know its verdicts.
func (h *Heap) Review(now kernel.Time) { h.review(now, h.addUp(now)) }

// review has the stacks judged, once in an interval. This is the only place where a verdict is given or ended.
func (h *Heap) review(now kernel.Time, sums []held) {
	if h.isReviewed {
		return
	}
	h.isReviewed, h.reviewedBefore, h.reviewed = true, h.reviewed, now
	if h.firstReviewed == 0 {
		h.firstReviewed = now
	}
	if !h.leak.NeedsVerdict() {
		return
	}
	stacks := make([]*leak.Stack, 0, len(h.byStack))
	for _, past := range h.byStack {
		past.Seen = leak.Observation{Turnover: past.Seen.Turnover}
		for _, s := range past.sites {
			past.Seen.Add(&sums[s.index].Observation)
			past.Seen.Allocated += s.allocated.Bytes
		}
		stacks = append(stacks, &past.Stack)
	}
	h.outlook = h.judge.Review(stacks, h.takeTotals())
	for _, s := range stacks {
		s.Seen.Turnover = 0
	}
	h.excuseWarmingUp(stacks)
	switch {
	case !h.outlook.Grows:
		h.growsSince = 0
	case h.growsSince == 0:
		h.growsSince = now
	}
	for id, b := range h.blocks {
		if b.state == doubted && !b.site.history.IsSuspect() {
			h.forget(id, b)
		}
	}
}

func (h *Heap) takeTotals() leak.Totals {
	totals := h.Status.Totals
	step := totals.Memory.Minus(h.ownMemory)
	if h.measured != nil {
		step = *h.measured
	}
	h.memory, h.ownMemory, h.measured = h.memory.Plus(step), totals.Memory, nil
	totals.Memory = h.memory
	if h.wasBlind {
		totals.Sight, h.wasBlind = leak.Blind, false
	}
	h.hadGaps = h.hadGaps || totals.Sight != leak.Traced
	return totals
}

// HasSeenEveryCall reports whether the heap has been traced without a gap, so that no large block can have escaped it.
func (h *Heap) HasSeenEveryCall() bool {
	return !h.Status.Silent && !h.Status.NoLeaks && !h.hadGaps && h.Status.Totals.Sight == leak.Traced
}

// timeToVerdict estimates how long it takes to gather the evidence that is missing. It
// returns 0 if there is a verdict, or nothing that might get one.
func (h *Heap) timeToVerdict() time.Duration {
	o, interval := h.outlook, h.reviewed.Sub(h.reviewedBefore)
	atLeast := time.Duration(h.leak.MinAge) + leak.RisesForVerdict*interval
	switch early := atLeast - interval - h.reviewed.Sub(h.firstReviewed); {
	case o.Leaks || h.reviewedBefore == 0:
		return 0
	case o.Wait > 0:
		return time.Duration(o.Wait * float64(interval))
	case !o.Grows || o.Withheld > 0:
		return 0
	case early > 0:
		return early + interval
	case h.Status.Totals.Sight == leak.Traced:
		return 0
	}
	// Windows have caught nothing in all this time, and each rise is going to take as long.
	return max(atLeast, leak.RisesForVerdict*(h.reviewed.Sub(h.growsSince)-time.Duration(h.leak.MinAge)))
}

// Cede leaves it to another heap to report, in this interval, the stacks that have a block at
// one of the given addresses.
func (h *Heap) Cede(isReported func(address uint64) bool) {
	for id, b := range h.blocks {
		if SizeOf(b.amount) >= leak.LargeBlock/2 && isReported(id.Address) {
			b.site.history.ceded = true
		}
	}
}
