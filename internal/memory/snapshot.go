package memory

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Snapshot is a heap's figures at one moment. Its Status says which of them are known.
type Snapshot struct {
	Status Status
	Sites  []SiteFigures
}

// SiteFigures is one site's part of a Snapshot.
type SiteFigures struct {
	stack.Place
	// Allocated and ShortLived are since the interval began.
	Allocated, ShortLived leak.Amount
	// Leaked is the old part of InUse, if the stack had a verdict at the last review.
	InUse, Leaked leak.Amount
}

// Snapshot returns the heap's figures by site. It changes nothing, so it may be called
// between intervals, and as often as is wanted.
func (h *Heap) Snapshot(now kernel.Time) Snapshot { return h.snapshot(h.addUp(h.agesAt(now))) }

// agesAt returns the time up to which ages count.
func (h *Heap) agesAt(now kernel.Time) kernel.Time {
	if h.Status.KnownUntil != 0 {
		return h.Status.KnownUntil
	}
	return now
}

// held is what a site has live. leak.Observation defines old and settled.
type held struct {
	anything            bool
	inUse, old, settled leak.Amount
}

// addUp returns what each site holds, by its index.
func (h *Heap) addUp(now kernel.Time) []held {
	sums := make([]held, len(h.sites))
	for i, s := range h.sites {
		if c := s.counted; c != nil {
			sums[i] = held{true, c.inUse, c.old, c.settled}
		}
	}
	for id, b := range h.blocks {
		sum := &sums[b.site.index]
		sum.anything = true
		sum.inUse.Add(b.amount)
		if !h.leak.Enabled || b.exempt {
			continue
		}
		old := h.isOld(id, now)
		if old {
			sum.old.Add(b.amount)
		}
		if old || id.Born <= h.reviewed {
			sum.settled.Add(b.amount)
		}
	}
	return sums
}

func (h *Heap) snapshot(sums []held) Snapshot {
	sites := make([]SiteFigures, len(h.sites))
	for i, s := range h.sites {
		sites[i] = SiteFigures{
			Place:     stack.Place{Stack: s.Stack(), Thread: s.thread},
			Allocated: s.allocated, ShortLived: s.shortLived, InUse: sums[i].inUse,
		}
		if h.isLeaking(s) {
			sites[i].Leaked = sums[i].old
		}
	}
	return Snapshot{h.Status, sites}
}

// isLeaking reports whether the old blocks of a site count as leaked. Those of the stacks that
// found no room never do, since they are many stacks in one.
func (h *Heap) isLeaking(s *Site) bool {
	if s.counted != nil && s.counted.excused {
		return false
	}
	return h.leak.Enabled && s.Stack() != stack.Overflow && (!h.leak.RequireGrowth || s.history.trend.Leaking())
}
