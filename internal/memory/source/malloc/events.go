package malloc

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
)

// handle takes in an event of full tracing.
func (h *heapState) handle(s kernel.Sample) {
	switch kind := s.Event.Kind; kind {
	case bpf.SharedEventKindEVENT_ALLOC, bpf.SharedEventKindEVENT_ALLOC_UNTRACKED:
		made := kernel.Payload[bpf.SharedAllocation](s)
		id, site := memory.BlockID{Address: made.Address, Born: s.Time()}, h.site(h.blocks, s)
		amount := memory.Weigh(made.Size, uint64(h.probe.env.Config.Heap.SampleBytes))
		h.survivors.EndAt(id.Address, id.Born)
		h.blocks.Allocate(id, made.Size, site, amount)
		if kind == bpf.SharedEventKindEVENT_ALLOC {
			h.blocks.Track(id, site, amount)
		}
	case bpf.SharedEventKindEVENT_FREE:
		freed := kernel.Payload[bpf.SharedFree](s)
		id := memory.BlockID{Address: freed.Address, Born: kernel.Time(freed.BornBy)}
		h.blocks.Free(id, s.Time(), func() *memory.Site { return h.freedBy(s) })
	case bpf.SharedEventKindEVENT_UNMAP:
		gone := kernel.Payload[bpf.SharedUnmapping](s)
		if h.ranges.Holds(gone.Address) {
			h.ranges.LogFree(gone.Address, gone.Size, s.Time())
		}
		h.ranges.Unmap(gone.Address, gone.Size, kernel.Time(gone.Began), s.Time())
	default:
		h.handleMapping(s)
	}
}

func (h *heapState) site(in *memory.Heap, s kernel.Sample) *memory.Site {
	stacks := h.probe.env.Stacks
	return in.Site(stacks.Resolve(h.process, s, "heap", true), stacks.Thread(s))
}

// freedBy returns the site of a free's stack, or nil if it has none.
func (h *heapState) freedBy(s kernel.Sample) *memory.Site {
	if s.Walk == bpf.SharedWalkWALK_NONE {
		return nil
	}
	return h.site(h.blocks, s)
}

func (h *heapState) handleMapping(s kernel.Sample) {
	mapped := kernel.Payload[bpf.SharedMapping](s)
	// A range that moves is the program's if it was before.
	own := h.ranges.Holds(mapped.MovedFrom)
	if s.Event.Kind == bpf.SharedEventKindEVENT_MAP {
		own = !h.calledByLibrary(s)
	}
	if !own {
		h.ranges.Unmap(mapped.Address, mapped.Size, s.Time(), s.Time())
	} else if !h.ranges.Map(mapped.Address, mapped.Size, s.Time(), h.site(h.ranges.Heap, s)) {
		h.probe.lostBlocks++
	}
}

// calledByLibrary reports a mapping that an allocator or the C library makes for
// itself outside any probed call: from a thread of its own, or for a thread's stack.
func (h *heapState) calledByLibrary(s kernel.Sample) bool {
	caller := s.Pc
	if len(s.User) > 0 {
		caller, _ = kernel.UserFrame(s.User[0])
	}
	m := h.process.Mapping(caller)
	return m != nil && h.libraries[h.process.Object(m)]
}
