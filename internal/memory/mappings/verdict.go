package mappings

import (
	"slices"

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

// Collect gives the heap of resident bytes its figures, and says which stacks cannot be leaks.
// The verdict itself is then made as for any heap. now is the process's memory, and change
// how that differs from its first reading.
func (t *Target) Collect(r *probe.Report, now, change *region.Sizes) {
	at := r.EndOf(t.process)
	if !r.Early {
		sizes, _ := t.sizes.EndInterval(at)
		t.growing = map[stack.Stack]bool{}
		for _, site := range sizes.Sites {
			t.growing[site.Stack] = site.Leaked.Bytes > 0
		}
	}
	for owner, site := range t.sites {
		if _, holds := t.held[owner]; !holds {
			t.resident.DropCount(site)
			delete(t.sites, owner)
		}
	}
	mallocIsJudged := t.hasJudgedHeap()
	for owner, h := range t.held {
		if t.sites[owner] == nil {
			t.sites[owner] = t.resident.Site([]byte(owner.Stack.Under(owner.Kind.Region())), stack.Thread{})
		}
		excused := h.excused || !t.growing[owner.Stack] ||
			owner.Kind == region.LargeBlocks && mallocIsJudged ||
			owner.Kind == region.Mapped && h.bytes < bookkeepingShare*float64(change[region.Managed])
		t.resident.SetCount(t.sites[owner], memory.Count{InUse: leak.Amount{Bytes: h.bytes, Blocks: h.mappings}, Excused: excused}, at)
	}
	// Mappings from before, such as the stacks of a pool's threads, may only be being replaced.
	t.resident.Status = memory.Status{
		Source: Source, Period: 1, Totals: leak.Totals{Late: true, Bytes: float64(WithCreators(now))}, NoAllocated: true, NoInUse: true,
	}
}

// hasJudgedHeap reports whether the blocks of the process's C allocator get verdicts of their own.
func (t *Target) hasJudgedHeap() bool {
	return slices.ContainsFunc(t.tracer.env.Heaps.Of(t.process), func(h *memory.Heap) bool {
		return h.Kind() == profile.HeapUser && !h.IsManaged() && !h.Status.Silent && !h.Status.NoLeaks
	})
}
