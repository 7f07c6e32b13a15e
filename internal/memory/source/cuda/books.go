package cuda

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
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
	// blocks has the live ones of both heaps, which never share an address.
	blocks *memory.Addresses
	copied map[string]int64
	// placed is set once a file's probes are in place, and broken if some could not be.
	placed, broken bool
	// blind is set while the probes are off.
	blind bool
}

type heap struct {
	*memory.Ledger
	whole leak.Heap
}

func newBooks(p *Probe, target *process.Process) *books {
	newHeap := func(kind profile.HeapKind) heap {
		return heap{
			memory.New(memory.Config{Kind: kind, Leak: p.config.Leak}, p.env.Budget),
			leak.Heap{Late: true, Counted: true, Exact: true},
		}
	}
	return &books{
		probe: p, process: target, device: newHeap(profile.HeapCUDA), pinned: newHeap(profile.HeapCUDAHost),
		blocks: memory.NewAddresses(&p.pool), copied: map[string]int64{},
	}
}

func (b *books) heap(pinned uint64) *heap {
	if pinned != 0 {
		return &b.pinned
	}
	return &b.device
}

func (b *books) allocate(s kernel.Sample) {
	// The free of an earlier block at this address has not returned yet, or has no probe.
	if old, ok := b.blocks.Take(s.Address); ok {
		old.Ledger.Retire(old.BlockID, s.Time())
	}
	env, h, amount := b.probe.env, b.heap(s.Detail), memory.Weigh(s.Size, 1)
	cell := h.Cell(env.Stacks.Resolve(b.process, s, "cuda", true), env.Stacks.Thread(s))
	cell.Allocated(amount)
	env.Journal.Allocated(b.process, h.Kind(), s, cell.Stack())
	b.blocks.Track(memory.Held{BlockID: memory.BlockID{Address: s.Address, Born: s.Time()}, Ledger: h.Ledger}, cell, amount)
}

func (b *books) free(s kernel.Sample) {
	switch old, ok := b.blocks.Find(s.Address); {
	case s.Address == 0: // Programs free nothing to have the runtime start up.
	case !ok:
		b.heap(s.Size).whole.UnknownFrees++
	case old.Born <= kernel.Time(s.Detail):
		b.blocks.Take(s.Address)
		_, amount := old.Ledger.Retire(old.BlockID, s.Time())
		b.probe.env.Journal.Freed(b.process, old.Ledger.Kind(), s.Address, memory.SizeOf(amount), s.Time())
	}
}

func (b *books) copy(s kernel.Sample) {
	names := directions()
	b.copied[names[min(s.Address, uint64(len(names)-1))]] += int64(s.Size)
}

func (b *books) collect(r *probe.Report) {
	figures := r.For(b.process)
	for _, h := range []*heap{&b.device, &b.pinned} {
		in := memory.Interval{End: r.EndOf(b.process), Source: string(probe.HeapUprobe), Period: 1, Heap: h.whole, NoInUse: b.blind, NoLeaks: b.blind}
		if h.Collect(figures, in) > 0 {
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
	b.blocks.Close()
	b.device.Close()
	b.pinned.Close()
}
