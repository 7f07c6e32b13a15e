package mappings

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// holding is what the mappings of one Owner hold in memory. It is estimated from those that were sampled.
type holding struct {
	bytes, mappings float64
	// before is the bytes at the reading before, or 0 if that is not known.
	before float64
	// spans is set for large blocks.
	spans []region.Span
	// excused is set if they can be no leak of the stack's, or are judged elsewhere.
	excused bool
}

// residentHeap is a heap whose sites hold resident bytes.
type residentHeap struct {
	*memory.Heap
	sites map[Owner]*memory.Site
	setAt kernel.Time
}

// set gives the heap its figures for an interval.
func (r *residentHeap) set(held map[Owner]holding, now kernel.Time) {
	for owner, site := range r.sites {
		if _, holds := held[owner]; !holds {
			r.DropCount(site)
			delete(r.sites, owner)
		}
	}
	for owner, h := range held {
		if r.sites[owner] == nil {
			r.sites[owner] = r.Site([]byte(owner.Stack.Under(owner.Kind.Region())), stack.Thread{})
			if h.before > 0 && r.setAt != 0 {
				r.SetCount(r.sites[owner], memory.Count{InUse: leak.Amount{Bytes: h.before, Blocks: h.mappings}}, r.setAt)
			}
		}
		r.SetCount(r.sites[owner], memory.Count{InUse: leak.Amount{Bytes: h.bytes, Blocks: h.mappings}, Blocks: blocksIn(h.spans), Excused: h.excused}, now)
	}
	r.setAt = now
}

// blocksIn returns the block that each of glibc's mappings has.
func blocksIn(mappings []region.Span) (blocks []region.Span) {
	const header = 16
	for _, m := range mappings {
		blocks = append(blocks, region.Span{Start: m.Start + header, End: m.End})
	}
	return blocks
}

// leakingSpans returns the large blocks of the owners that have a verdict. It reviews the heap, unless that is early.
func (r *residentHeap) leakingSpans(held map[Owner]holding, now kernel.Time, early bool) (spans []region.Span) {
	if !early {
		r.Review(now)
	}
	for owner, h := range held {
		if r.HasVerdict(r.sites[owner]) {
			spans = append(spans, h.spans...)
		}
	}
	return spans
}
