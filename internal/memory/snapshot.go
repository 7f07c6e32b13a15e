package memory

import (
	"maps"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Snapshot is a heap's figures at one moment. Its Status says which of them are known.
type Snapshot struct {
	Status Status
	// Sites ends with one for each leak that is spread over many stacks. Those have only Leaked.
	Sites []SiteFigures
}

// SiteFigures is one site's part of a Snapshot.
type SiteFigures struct {
	stack.Place
	// Allocated and ShortLived are since the interval began.
	Allocated, ShortLived leak.Amount
	// Leaked is the old part of InUse, if the stack had a verdict of its own at the last review.
	InUse, Leaked leak.Amount
	// Leaks is set too if it is part of a spread leak.
	Leaks bool
}

// Snapshot returns the heap's figures by site. It changes nothing, so it may be called
// between intervals, and as often as is wanted.
func (h *Heap) Snapshot(now kernel.Time) Snapshot { return h.snapshot(h.addUp(now)) }

// held is what a site has live.
type held struct {
	leak.Observation
	anything bool
	// certain is the part of InUse whose frees are seen.
	certain leak.Amount
}

// addUp returns what each site holds, by its index.
func (h *Heap) addUp(now kernel.Time) []held {
	sums := make([]held, len(h.sites))
	for i, s := range h.sites {
		if c := s.counted; c != nil {
			sums[i] = held{leak.Observation{InUse: c.inUse, Old: c.old, Settled: c.settled}, true, c.inUse}
		}
	}
	for _, b := range h.blocks {
		sum := &sums[b.site.index]
		sum.anything = true
		sum.InUse.Add(b.amount)
		if b.state <= exempt {
			sum.certain.Add(b.amount)
		}
		if h.isOld(b, now) {
			sum.Old.Add(b.amount)
		}
		if h.isSettled(b, now) {
			sum.Settled.Add(b.amount)
			sum.Samples++
		}
	}
	return sums
}

func (h *Heap) snapshot(sums []held) Snapshot {
	sites := make([]SiteFigures, len(h.sites))
	spread := map[stack.Stack]leak.Amount{}
	leaks := false
	for i, s := range h.sites {
		f := SiteFigures{
			Place:     stack.Place{Stack: s.Stack(), Thread: s.thread},
			Allocated: s.allocated, ShortLived: s.shortLived, InUse: sums[i].certain,
		}
		verdict := h.verdictOf(s)
		leaked := sums[i].Old.Times(verdict.Share)
		if leaked.Bytes > f.InUse.Bytes {
			f.InUse = leaked
		}
		if s.counted != nil && h.leak.NeedsVerdict() {
			leaked = s.counted.likelyOld.Times(verdict.Share)
		}
		if verdict.Under == "" {
			f.Leaked = leaked
		} else {
			leaked.Add(spread[verdict.Under])
			spread[verdict.Under] = leaked
		}
		f.Leaks = verdict.Share > 0 && sums[i].Old.Blocks > 0
		sites[i], leaks = f, leaks || f.Leaks
	}
	for _, shared := range slices.Sorted(maps.Keys(spread)) {
		sites = append(sites, SiteFigures{Place: stack.Place{Stack: shared}, Leaked: spread[shared], Leaks: true})
	}
	status := h.Status
	if h.leak.NeedsVerdict() {
		// Windows that have found nothing in a heap that grows cannot say that nothing leaks.
		status.NoLeaks = !leaks && (status.NoLeaks || status.Totals.Sight != leak.Traced && h.outlook.Grows)
	}
	return Snapshot{status, sites}
}

// HasVerdict reports whether the old blocks of a site count as leaked.
func (h *Heap) HasVerdict(s *Site) bool { return h.verdictOf(s).Share > 0 }

// verdictOf says how much of a site's old blocks counts as leaked. Those of the stacks that
// found no room never do, since they are many stacks in one.
func (h *Heap) verdictOf(s *Site) leak.Verdict {
	switch {
	case !h.leak.Enabled, s.Stack() == stack.Overflow, s.history.ceded, s.counted != nil && s.counted.excused:
		return leak.Verdict{}
	case !h.leak.RequireGrowth:
		return leak.Verdict{Share: 1}
	}
	return s.history.Verdict
}
