package usdtheap

import (
	"github.com/ebpfprof/ebpfprof/internal/binary/usdt"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// maxWeight bounds what a target can claim for one block, so that sums stay in range.
const maxWeight = 1 << 44

// heapState feeds the heap of one process from its events. It is used under the event lock.
//
// A sampler announces a free before the address can be reused, and an allocation
// before it returns. So the events of one address are in order.
type heapState struct {
	probe   *Probe
	process *process.Process
	heap    *memory.Heap
	blocks  *memory.Addresses
	// files has the provider of each file whose probes are used.
	files map[*process.Object]string
	// sampler is the preload library, whose frames are of no interest, or nil.
	sampler *process.Object
	totals  leak.Totals
	// placed is set once a file's probes are in place, broken if some could not be, and
	// heard by the first allocation.
	placed, broken, heard bool
	// missesFrees is set while the probes are off.
	missesFrees bool
}

func newHeapState(p *Probe, target *process.Process) *heapState {
	return &heapState{
		probe:   p,
		process: target,
		heap: p.env.Heaps.Open(target, memory.Spec{
			Name: config.SourceUSDT, Kind: profile.HeapUser, HasLifetimes: true, OfAllocator: true,
			WhyWithheld: "Some stacks hold more and more old blocks, but get no leak verdict, because the process's memory does not grow to match",
		}),
		blocks: memory.NewAddresses(&p.pool),
		files:  map[*process.Object]string{},
		// Even a new process runs for a moment before its probes are in place.
		totals: leak.Totals{Late: true},
	}
}

// accept refuses a file that may announce the same blocks as one that it has accepted.
// Copies of one sampler can be inlined in several files, but two samplers are likely
// to be one above the other.
func (h *heapState) accept(o *process.Object, provider string) bool {
	if _, accepted := h.files[o]; accepted {
		return true
	}
	isPreload := o.ELF.Soname() == usdt.PreloadSoname
	for _, other := range h.files {
		if other != provider || isPreload || h.sampler != nil {
			return false
		}
	}
	h.files[o] = provider
	if isPreload {
		h.sampler = o
	}
	return true
}

func (h *heapState) site(s kernel.Sample) *memory.Site {
	stacks := h.probe.env.Stacks
	resolved := stacks.Resolve(h.process, s, "heap", true)
	if h.sampler != nil {
		resolved = stack.TrimLeaf(resolved, h.sampler)
	}
	return h.heap.Site(resolved, stacks.Thread(s))
}

// weigh returns what a block stands for, which is at least itself. An empty block
// weighs as one of a byte would, but holds nothing.
func weigh(size, weighted uint64) leak.Amount {
	size = min(size, maxWeight)
	blocks := max(1, float64(min(weighted, maxWeight))/float64(max(size, 1)))
	return leak.Amount{Bytes: blocks * float64(size), Blocks: blocks}
}

func (h *heapState) allocate(s kernel.Sample) {
	made := kernel.Payload[bpf.SharedUsdtAllocation](s)
	// An earlier block at this address was freed in a way that has no probe.
	if old, ok := h.blocks.Take(made.Address); ok {
		h.heap.Untrack(old.BlockID)
	}
	id, site, amount := memory.BlockID{Address: made.Address, Born: s.Time()}, h.site(s), weigh(made.Size, made.WeightedBytes)
	h.heap.Allocate(id, made.Size, site, amount)
	h.blocks.Track(memory.Held{BlockID: id, Heap: h.heap}, site, amount)
	h.heard = true
}

func (h *heapState) free(s kernel.Sample) {
	if old, ok := h.blocks.Take(kernel.Payload[bpf.SharedUsdtFree](s).Address); ok {
		h.heap.Free(old.BlockID, s.Time(), func() *memory.Site {
			if s.Walk == bpf.SharedWalkWALK_NONE {
				return nil
			}
			return h.site(s)
		})
	}
}

func (h *heapState) setStatus() {
	// Probes that never fire do not mean an empty heap.
	if !h.heard || h.broken {
		if h.placed && !h.broken {
			h.probe.notices.About("silent", h.process).Info("A process has USDT heap probes, but has announced no block yet: " +
				"it allocates little, or another malloc comes before the preload library's")
		}
		h.heap.Status.Silent = true
		return
	}
	c := h.probe.env.Config
	if c.Leak.NeedsVerdict() {
		if use, ok := h.process.MemoryUse(); ok {
			h.totals.Memory.Used = float64(use.Anonymous)
		}
	}
	h.totals.Sight = leak.Traced
	if h.missesFrees {
		h.totals.Sight = leak.Blind
	}
	// The period is only a label, since the probes do not tell the target's own.
	h.heap.Status = memory.Status{
		Source: config.SourceUSDT, Period: int64(c.Heap.SampleBytes), Totals: h.totals, NoInUse: h.missesFrees, NoLeaks: h.missesFrees,
	}
}
