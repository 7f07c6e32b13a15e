package memory

import (
	"cmp"
	"iter"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Sample is a live block whose stack is known.
type Sample struct {
	region.Span
	Stack stack.Stack
	// Amount is what it stands for. It is zero for a block whose stack is that of its mapping or of what fills it.
	Amount leak.Amount

	heap *Heap
	id   BlockID
}

// Samples yields the blocks whose addresses are known.
func (h *Heap) Samples() iter.Seq[Sample] {
	return func(yield func(Sample) bool) {
		for id, b := range h.blocks {
			if b.state == doubted || b.amount.Blocks == 0 || b.site.Stack() == stack.Overflow {
				continue
			}
			if !yield(Sample{region.Span{Start: id.Address, End: id.Address + max(1, SizeOf(b.amount))}, b.site.Stack(), b.amount, h, id}) {
				return
			}
		}
		for _, s := range h.sites {
			for i := 0; s.counted != nil && i < len(s.counted.blocks); i++ {
				if !yield(Sample{Span: s.counted.blocks[i], Stack: s.Stack(), heap: h}) {
					return
				}
			}
		}
	}
}

// Born returns when the block was allocated, or 0 if that is not known.
func (s *Sample) Born() kernel.Time { return s.id.Born }

// IsStillLive reports whether the block has not been seen to go. isSure is set if it would have been, or if its stack leaks.
func (s *Sample) IsStillLive() (live, isSure bool) {
	b, live := s.heap.blocks[s.id]
	return live || s.id == BlockID{}, live && (b.state <= exempt || s.heap.HasVerdict(b.site))
}

// ReportedAs returns the stack under which a leak of the given one is reported.
func (h *Heap) ReportedAs(s stack.Stack) stack.Stack {
	if past := h.byStack[s]; past != nil {
		return cmp.Or(past.Verdict.Under, s)
	}
	return s
}
