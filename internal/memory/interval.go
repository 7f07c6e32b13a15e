package memory

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// EndInterval reviews the stacks, returns the interval's last Snapshot, and begins the next interval.
func (h *Heap) EndInterval(now kernel.Time) Snapshot {
	sums := h.addUp(now)
	h.review(now, sums)
	last := h.snapshot(sums)
	h.beginInterval(sums)
	return last
}

// endEarly is EndInterval without the review.
func (h *Heap) endEarly(now kernel.Time) Snapshot {
	sums := h.addUp(now)
	last := h.snapshot(sums)
	h.beginInterval(sums)
	return last
}

// beginInterval zeroes the counts, and drops the sites that hold nothing. A stack
// with a trend keeps one site, which pays for its memory.
func (h *Heap) beginInterval(sums []held) {
	h.isReviewed = false
	kept := h.sites[:0]
	for i, s := range h.sites {
		past := s.history
		past.ceded = false
		if sums[i].anything || s.unscaled != (Site{}).unscaled || len(past.sites) == 1 && !past.IsEmpty() {
			s.index, s.allocated, s.shortLived = len(kept), leak.Amount{}, leak.Amount{}
			kept = append(kept, s)
			continue
		}
		delete(past.sites, s.thread)
		if past.Frames != stack.Overflow {
			h.share.Release(len(past.Frames))
		}
		if len(past.sites) == 0 {
			delete(h.byStack, past.Frames)
		}
	}
	clear(h.sites[len(kept):])
	h.sites = kept
}
