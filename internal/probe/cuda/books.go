package cuda

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/leak"
	"github.com/ebpfprof/ebpfprof/internal/ledger"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// directions is in the order of cudaMemcpyKind. With its last, the runtime tells by the pointers.
func directions() []string {
	return []string{"host_to_host", "host_to_device", "device_to_host", "device_to_device", "unknown"}
}

// books turns the events of one process into its figures. It is used under the
// event lock.
type books struct {
	probe          *Probe
	process        *process.Process
	device, pinned heap
	// blocks has the live ones by address, which the two heaps never share.
	blocks map[uint64]block
	// blindUntil is the last time at which a free may have gone unseen.
	blindUntil kernel.Time
	copied     map[string]int64
	// placed is set once a file's probes are in place, and broken if some could not be.
	placed, broken bool
}

type heap struct {
	*ledger.Ledger
	kind  profile.HeapKind
	whole leak.Heap
}

type block struct {
	heap *heap
	born kernel.Time
	size uint64
}

func newBooks(p *Probe, target *process.Process) *books {
	newHeap := func(kind profile.HeapKind) heap {
		return heap{
			ledger.New(ledger.Config{Kind: kind, Leak: p.config.Leak}, p.env.Budget), kind,
			leak.Heap{Late: true, Counted: true, Exact: true},
		}
	}
	return &books{
		probe: p, process: target, device: newHeap(profile.HeapCUDA), pinned: newHeap(profile.HeapCUDAHost),
		blocks: map[uint64]block{}, copied: map[string]int64{},
	}
}

func (b *books) heap(pinned uint64) *heap {
	if pinned != 0 {
		return &b.pinned
	}
	return &b.device
}

func (b *books) retire(address uint64, at kernel.Time) {
	if old, ok := b.blocks[address]; ok {
		delete(b.blocks, address)
		b.probe.live--
		old.heap.Retire(ledger.BlockID{Address: address, Born: old.born}, at)
	}
}

func (b *books) allocate(s kernel.Sample) {
	// The free of an earlier block at this address has not returned yet, or has no probe.
	b.retire(s.Address, s.Time())
	p, h, amount := b.probe, b.heap(s.Detail), ledger.Weigh(s.Size, 1)
	cell := h.Cell(p.env.Stacks.Resolve(b.process, s, "cuda", true), p.env.Stacks.Thread(s))
	cell.Allocated(amount)
	p.env.Journal.Allocated(b.process, h.kind, s, cell.Stack())
	switch {
	case s.Time() <= b.blindUntil:
	// A process may hold up to three times what is still free, so others always find room.
	case len(b.blocks) >= 3*(p.config.LiveBlocks-p.live):
		p.untracked++
	default:
		b.blocks[s.Address] = block{h, s.Time(), s.Size}
		p.live++
		h.Track(ledger.BlockID{Address: s.Address, Born: s.Time()}, cell, amount)
	}
}

func (b *books) free(s kernel.Sample) {
	switch old, ok := b.blocks[s.Address]; {
	case s.Address == 0: // Programs free nothing to have the runtime start up.
	case !ok:
		b.heap(s.Size).whole.UnknownFrees++
	case old.born <= kernel.Time(s.Detail):
		b.retire(s.Address, s.Time())
		b.probe.env.Journal.Freed(b.process, old.heap.kind, s.Address, old.size, s.Time())
	}
}

func (b *books) copy(s kernel.Sample) {
	names := directions()
	b.copied[names[min(s.Address, uint64(len(names)-1))]] += int64(s.Size)
}

// forgetUntil drops the blocks that were allocated by the given time, those whose
// events are yet to come included, because any of them may be gone.
func (b *books) forgetUntil(at kernel.Time) {
	if at <= b.blindUntil {
		return
	}
	b.blindUntil = at
	for address, old := range b.blocks {
		if old.born <= at {
			b.retire(address, old.born)
		}
	}
}

func (b *books) collect(r *probe.Report) {
	figures := r.For(b.process)
	for _, h := range []*heap{&b.device, &b.pinned} {
		if h.Collect(figures, ledger.Interval{End: r.EndOf(b.process), Source: string(probe.HeapUprobe), Period: 1, Heap: h.whole}) > 0 {
			b.probe.notices.About("withheld", b.process).Info("Some stacks hold more and more old CUDA blocks, but get no " +
				"leak verdict, because as many blocks from before the probes are being freed")
		}
	}
	for _, direction := range directions() {
		if bytes, ok := b.copied[direction]; ok {
			figures.Metrics = append(figures.Metrics, profile.Metric{Name: profile.CUDACopied, Direction: direction, Int: bytes})
		}
	}
}

func (b *books) close() {
	b.probe.live -= len(b.blocks)
	b.device.Close()
	b.pinned.Close()
}
