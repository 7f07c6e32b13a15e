package mappings

import (
	"cmp"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// bookkeepingShare is the most that a runtime is expected to map for its own tables, for each
// byte by which its heap grows. Those mappings have the stacks of innocent allocations.
const bookkeepingShare = 1.0 / 8

// Collect gives the heaps of resident bytes their figures, and says which stacks cannot be leaks.
// The verdict itself is then made as for any heap. now is the process's memory, and change
// how that differs from its first reading.
func (t *Target) Collect(r *probe.Report, now, change *region.Sizes) {
	at := r.EndOf(t.process)
	if !r.Early {
		t.growing = map[stack.Stack]bool{}
		for _, site := range t.sizes.EndInterval(at).Sites {
			t.growing[site.Stack] = site.Leaks
		}
	}
	mapped, large := map[Owner]holding{}, map[Owner]holding{}
	for owner, h := range t.held {
		h.excused = h.excused || !t.growing[owner.Stack] ||
			owner.Kind == region.Mapped && h.bytes < bookkeepingShare*float64(change[region.Managed])
		if owner.Kind == region.LargeBlocks {
			large[owner] = h
		} else {
			mapped[owner] = h
		}
	}
	t.mapped.set(mapped, at)
	// Mappings from before, such as the stacks of a pool's threads, may only be being replaced.
	t.mapped.Status = status(Source, leak.Totals{Late: true, Memory: leak.Memory{Used: float64(WithCreators(now) - now[region.LargeBlocks])}})
	t.mapped.Status.NoLeaks = false
	t.collectLargeBlocks(large, float64(now[region.LargeBlocks]), at, r.Early)
}

// status is that of a heap which is reported only when it has a leak.
func status(source string, totals leak.Totals) memory.Status {
	return memory.Status{Source: source, Period: 1, Totals: totals, NoAllocated: true, NoInUse: true, NoLeaks: true}
}

// collectLargeBlocks sees that a large block is reported once, though up to three heaps have it. The stack that
// fills it comes first. Then comes the allocator's own heap if that has missed nothing, and otherwise the stack that mapped it.
func (t *Target) collectLargeBlocks(created map[Owner]holding, resident float64, at kernel.Time, early bool) {
	kind, allocator := profile.HeapMmap, t.tracer.env.Heaps.OfAllocator(t.process)
	if allocator != nil {
		kind = profile.HeapUser
	}
	t.filled.SetKind(kind)
	t.large.SetKind(kind)

	filled := t.containers.held()
	t.filled.set(filled, at)
	t.filled.Status = status(SourceFaults, leak.Totals{})
	reported := t.filled.leakingSpans(filled, at, early)
	isReported := func(address uint64) bool {
		return slices.ContainsFunc(reported, func(s region.Span) bool { return s.Holds(address) })
	}

	for owner, h := range created {
		h.excused = h.excused || allocator != nil && allocator.HasSeenEveryCall() ||
			slices.ContainsFunc(h.spans, func(s region.Span) bool { return isReported(s.Start) })
		created[owner] = h
	}
	t.large.set(created, at)
	t.large.Status = status(Source, leak.Totals{Late: true, Memory: leak.Memory{Used: resident}})
	reported = append(reported, t.large.leakingSpans(created, at, early)...)
	t.hasLeak = len(reported) > 0
	if allocator != nil && t.hasLeak {
		slices.SortFunc(reported, func(a, b region.Span) int { return cmp.Compare(a.Start, b.Start) })
		allocator.Cede(func(address uint64) bool {
			i, _ := slices.BinarySearchFunc(reported, address, func(s region.Span, a uint64) int { return cmp.Or(cmp.Compare(s.Start, a), -1) })
			return i > 0 && reported[i-1].Holds(address)
		})
	}
}

// HasLeakingBlocks reports whether large blocks had a verdict at the last Collect.
func (t *Target) HasLeakingBlocks() bool { return t.hasLeak }
