package memory

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// EndInterval reviews the stacks, returns the interval's last Snapshot, and begins the next
// interval. withheld is how many stacks grow but got no verdict.
func (h *Heap) EndInterval(now kernel.Time) (last Snapshot, withheld int) {
	now = h.agesAt(now)
	sums := h.addUp(now)
	withheld = h.review(now, sums)
	last = h.snapshot(sums)
	h.beginInterval(sums)
	return last, withheld
}

// endEarly is EndInterval without the review.
func (h *Heap) endEarly(now kernel.Time) (last Snapshot, withheld int) {
	sums := h.addUp(h.agesAt(now))
	last = h.snapshot(sums)
	h.beginInterval(sums)
	return last, 0
}

// Review is EndInterval's review on its own, for a source whose evidence is too scarce to
// wait for the ends of intervals.
func (h *Heap) Review(now kernel.Time) { h.review(now, h.addUp(now)) }

// review takes each stack's trend one step on, and then has them judged together.
// This is the only place where a stack gains a leak verdict. It loses one here, or in Restart.
func (h *Heap) review(now kernel.Time, sums []held) (withheld int) {
	h.reviewed = now
	if !h.leak.NeedsVerdict() {
		return 0
	}
	trends := make([]*leak.Trend, 0, len(h.byStack))
	for _, past := range h.byStack {
		seen := leak.Observation{Turnover: past.turnover}
		for _, s := range past.sites {
			seen.Old.Add(sums[s.index].old)
			seen.Settled.Add(sums[s.index].settled)
		}
		past.trend.Observe(seen, h.Status.Totals)
		past.turnover = 0
		trends = append(trends, &past.trend)
	}
	return leak.Judge(trends, h.Status.Totals)
}

// beginInterval zeroes the counts, and drops the sites that hold nothing. A stack
// with a trend keeps one site, which pays for its memory.
func (h *Heap) beginInterval(sums []held) {
	kept := h.sites[:0]
	for i, s := range h.sites {
		past := s.history
		if sums[i].anything || s.unscaled != (Site{}).unscaled || len(past.sites) == 1 && !past.trend.Empty() {
			s.index, s.allocated, s.shortLived = len(kept), leak.Amount{}, leak.Amount{}
			kept = append(kept, s)
			continue
		}
		delete(past.sites, s.thread)
		if past.stack != stack.Overflow {
			h.share.Release(len(past.stack))
		}
		if len(past.sites) == 0 {
			delete(h.byStack, past.stack)
		}
	}
	clear(h.sites[len(kept):])
	h.sites = kept
}
