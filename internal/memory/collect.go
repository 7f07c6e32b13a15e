package memory

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Interval describes the interval that Collect ends.
type Interval struct {
	End kernel.Time
	// Source and Period label the profiles.
	Source string
	Period int64
	Heap   leak.Heap
	// These leave out the views that a source cannot tell. NoAllocated covers the
	// short-lived too.
	NoAllocated, NoInUse, NoLeaks bool
}

// Collect adds the interval's profiles and metrics to f. It returns how many
// growing stacks got no verdict.
func (l *Ledger) Collect(f *probe.Figures, in Interval) (withheld int) {
	withheld = l.Review(in.End, in.Heap)

	newView := func(v profile.HeapView, wanted bool) view {
		if !wanted {
			return view{}
		}
		return view{
			space:   f.AddProfile(l.config.Kind.Space(v), in.Period, in.Source),
			objects: f.AddProfile(l.config.Kind.Objects(v), in.Period, in.Source),
		}
	}
	allocated := newView(profile.Allocated, !in.NoAllocated)
	inUse := newView(profile.InUse, !in.NoInUse)
	leaked := newView(profile.Leaked, l.config.Leak != nil && !in.NoLeaks)
	shortLived := newView(profile.ShortLived, l.config.ShortLived != nil && !in.NoAllocated)
	if f.ListBlocks {
		l.listBlocks(f, in)
	}
	for _, s := range l.sites {
		leaking := l.isLeaking(s)
		for thread, c := range s.cells {
			place := stack.Place{Stack: s.stack, Thread: thread}
			allocated.add(place, c.allocated)
			shortLived.add(place, c.shortLived)
			inUse.add(place, c.live)
			if leaking {
				leaked.add(place, c.old)
			}
		}
		l.reset(s)
	}

	l.allocatedBytes += allocated.bytes
	l.allocations += allocated.blocks
	l.shortLived += shortLived.blocks
	metric := func(name profile.MetricName, from view, value int64) {
		if from.space != nil {
			f.Metrics = append(f.Metrics, profile.Metric{Name: name, HeapKind: l.config.Kind, Int: value})
		}
	}
	metric(profile.HeapAllocated, allocated, l.allocatedBytes)
	metric(profile.HeapAllocations, allocated, l.allocations)
	metric(profile.HeapShortLived, shortLived, l.shortLived)
	metric(profile.HeapInUse, inUse, inUse.bytes)
	metric(profile.HeapLeaked, leaked, leaked.bytes)
	return withheld
}

func (l *Ledger) isLeaking(s *site) bool {
	return l.config.Leak != nil && s.stack != stack.Overflow && (!l.config.Leak.RequireGrowth || s.trend.Leaking())
}

// listBlocks adds the blocks that are behind the in-use and leak profiles.
func (l *Ledger) listBlocks(f *probe.Figures, in Interval) {
	for id, b := range l.blocks {
		leaked := !in.NoLeaks && !b.exempt && l.isLeaking(b.cell.site) && in.End.Sub(id.Born) >= l.config.Leak.MinAge
		if b.amount.Blocks > 0 && (leaked || !in.NoInUse) {
			f.Blocks = append(f.Blocks, probe.Block{
				Heap: l.config.Kind, Address: id.Address, Size: SizeOf(b.amount), Time: id.Born, Leaked: leaked, Stack: b.cell.Stack(),
			})
		}
	}
}

// Review takes the trends one step on, as Collect does, without ending the interval.
func (l *Ledger) Review(now kernel.Time, heap leak.Heap) (withheld int) {
	l.addUpBlocks(now)
	if c := l.config.Leak; c != nil && c.RequireGrowth {
		withheld = l.judge(heap)
	}
	for _, s := range l.sites {
		s.seen = leak.Observation{}
	}
	l.previous = now
	return withheld
}

func (l *Ledger) addUpBlocks(now kernel.Time) {
	for _, s := range l.sites {
		for _, c := range s.cells {
			c.held, c.live, c.old = false, leak.Amount{}, leak.Amount{}
		}
	}
	for id, b := range l.blocks {
		b.cell.held = true
		b.cell.live.Add(b.amount)
		if l.config.Leak == nil || b.exempt {
			continue
		}
		seen, old := &b.cell.site.seen, now.Sub(id.Born) >= l.config.Leak.MinAge
		if old {
			b.cell.old.Add(b.amount)
			seen.Old.Add(b.amount)
		}
		if old || id.Born <= l.previous {
			seen.Settled.Add(b.amount)
		}
	}
}

func (l *Ledger) judge(heap leak.Heap) (withheld int) {
	for _, s := range l.sites {
		s.trend.Observe(s.seen, heap)
	}
	return leak.Judge(func(yield func(*leak.Trend) bool) {
		for _, s := range l.sites {
			if !yield(&s.trend) {
				return
			}
		}
	}, heap)
}

// reset readies a site for the next interval, and drops what holds nothing. A
// site with a past keeps one cell, which pays for it in the budget.
func (l *Ledger) reset(s *site) {
	for thread, c := range s.cells {
		if !c.held && c.observed == (Cell{}).observed && (len(s.cells) > 1 || s.trend.Empty()) {
			delete(s.cells, thread)
			if s.stack != stack.Overflow {
				l.share.Release(len(s.stack))
			}
		}
		*c = Cell{site: s, observed: c.observed}
	}
	if len(s.cells) == 0 {
		delete(l.sites, s.stack)
	}
}

// view is a pair of profiles and their totals. The zero value discards.
type view struct {
	space, objects *probe.Profile
	bytes, blocks  int64
}

func (v *view) add(place stack.Place, a leak.Amount) {
	if v.space != nil {
		v.bytes += v.space.Add(place, a.Bytes)
		v.blocks += v.objects.Add(place, a.Blocks)
	}
}
