package goruntime

import (
	"github.com/ebpfprof/ebpfprof/internal/binary/goheap"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// maxFigure bounds what a target can claim for one bucket, so that sums stay in range.
const maxFigure = 1 << 45

// books turns successive tables of one process into its figures.
type books struct {
	config  *Config
	share   stack.Share
	sites   map[stack.Stack]*site
	buckets []bucket
	// Totals, as they were reported.
	allocatedBytes, allocations int64
}

// bucket is what has been accounted for of one of the runtime's.
type bucket struct {
	// site is nil until the bucket has something to report.
	site             *site
	allocated, freed uint64
}

// site is a stack, whose objects of each size have a bucket.
type site struct {
	trend leak.Trend
	floor floor
	// The rest is of one interval.
	allocated, inUse leak.Amount
	seen             leak.Observation
}

func (b *books) setBaseline(table *goheap.Profile) {
	b.buckets = make([]bucket, len(table.Buckets))
	for i, now := range table.Buckets {
		b.buckets[i] = bucket{allocated: now.Allocated, freed: now.Freed}
	}
}

// unplaced returns the buckets that have something to report, and no site yet.
func (b *books) unplaced(table *goheap.Profile) (positions []int) {
	b.buckets = append(b.buckets, make([]bucket, len(table.Buckets)-len(b.buckets))...)
	for i, now := range table.Buckets {
		wanted := now.Size >= b.config.MinSize && (b.config.MaxSize == 0 || now.Size <= b.config.MaxSize)
		if wanted && b.buckets[i].site == nil && (now.InUse > 0 || now.Allocated > b.buckets[i].allocated) {
			positions = append(positions, i)
		}
	}
	return positions
}

// place gives a bucket the site of a stack that the resolver returned. It needs the event lock.
func (b *books) place(position int, resolved []byte) {
	key := stack.Stack(resolved)
	if b.sites[key] == nil && !b.share.Take(len(key)) {
		key = stack.Overflow
	}
	if b.sites[key] == nil {
		b.sites[key] = &site{}
	}
	b.buckets[position].site = b.sites[key]
}

func (b *books) addUp(table *goheap.Profile) {
	for i, now := range table.Buckets {
		was := &b.buckets[i]
		s := was.site
		if s == nil {
			continue
		}
		scale := table.Scale(now.Size)
		amount := func(samples uint64) leak.Amount {
			blocks := float64(samples) * scale
			return leak.Amount{Bytes: min(blocks*float64(now.Size), maxFigure), Blocks: min(blocks, maxFigure)}
		}
		// A read can catch the runtime moving counts between groups, so none may go back.
		allocated, freed := max(now.Allocated, was.allocated), max(now.Freed, was.freed)
		s.allocated.Add(amount(allocated - was.allocated))
		s.inUse.Add(amount(now.InUse))
		// The ages of the freed objects are not known, so take as many to be old as could be.
		s.seen.Turnover += amount(min(freed-was.freed, now.InUse)).Bytes * amount(1).Bytes
		was.allocated, was.freed = allocated, freed
	}
}

// judge works out how much of each site is old, and which sites leak.
func (b *books) judge(c *leak.Config, now kernel.Time) {
	// The table covers the whole life of the process, so nothing in it replaces unknown objects.
	whole := leak.Heap{Late: false}
	for _, s := range b.sites {
		s.seen.Old, s.seen.Settled = s.floor.observe(now, s.inUse, c.MinAge)
		s.trend.Observe(s.seen, whole)
	}
	leak.Judge(func(yield func(*leak.Trend) bool) {
		for _, s := range b.sites {
			if !yield(&s.trend) {
				return
			}
		}
	}, whole)
}

// figures ends an interval with a table whose buckets have been placed.
func (b *books) figures(table *goheap.Profile, now kernel.Time) *probe.Figures {
	f := &probe.Figures{}
	report := func(view profile.HeapView, of func(stack.Stack, *site) leak.Amount) (bytes, blocks int64) {
		space := f.AddProfile(profile.HeapUser.Space(view), table.Rate, string(probe.HeapGo))
		objects := f.AddProfile(profile.HeapUser.Objects(view), table.Rate, string(probe.HeapGo))
		for key, s := range b.sites {
			amount := of(key, s)
			bytes += space.Add(stack.Place{Stack: key}, amount.Bytes)
			blocks += objects.Add(stack.Place{Stack: key}, amount.Blocks)
		}
		return bytes, blocks
	}
	metric := func(name profile.MetricName, value int64) {
		f.Metrics = append(f.Metrics, profile.Metric{Name: name, HeapKind: profile.HeapUser, Int: value})
	}

	b.addUp(table)
	bytes, blocks := report(profile.Allocated, func(_ stack.Stack, s *site) leak.Amount { return s.allocated })
	b.allocatedBytes, b.allocations = b.allocatedBytes+bytes, b.allocations+blocks
	metric(profile.HeapAllocated, b.allocatedBytes)
	metric(profile.HeapAllocations, b.allocations)
	bytes, _ = report(profile.InUse, func(_ stack.Stack, s *site) leak.Amount { return s.inUse })
	metric(profile.HeapInUse, bytes)

	// Before the first collection, garbage cannot be told from a leak.
	if c := b.config.Leak; c != nil && table.Collected {
		b.judge(c, now)
		bytes, _ = report(profile.Leaked, func(key stack.Stack, s *site) leak.Amount {
			if key == stack.Overflow || c.RequireGrowth && !s.trend.Leaking() {
				return leak.Amount{}
			}
			return s.seen.Old
		})
		metric(profile.HeapLeaked, bytes)
	}
	for _, s := range b.sites {
		*s = site{trend: s.trend, floor: s.floor}
	}
	return f
}
