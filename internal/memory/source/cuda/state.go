package cuda

import (
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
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

// heapState feeds the two CUDA heaps of one process from its events. It is used under the event lock.
type heapState struct {
	probe          *Probe
	process        *process.Process
	device, pinned *memory.Heap
	// blocks has the live ones of both heaps, which never share an address.
	blocks *memory.Addresses
	copied map[string]int64
	// placed is set once a file's probes are in place, and broken if some could not be.
	placed, broken bool
	// missesFrees is set while the probes are off.
	missesFrees bool
}

func newHeapState(p *Probe, target *process.Process) *heapState {
	open := func(kind profile.HeapKind) *memory.Heap {
		heap := p.env.Heaps.Open(target, memory.Spec{
			Name: string(kind), Kind: kind,
			WhyWithheld: "Some stacks hold more and more old CUDA blocks, but get no leak verdict, " +
				"because as many blocks from before the probes are being freed",
		})
		heap.Status = memory.Status{Silent: true, Source: config.SourceUprobe, Period: 1, Totals: leak.Totals{Late: true, Counted: true, Exact: true}}
		return heap
	}
	return &heapState{
		probe: p, process: target, device: open(profile.HeapCUDA), pinned: open(profile.HeapCUDAHost),
		blocks: memory.NewAddresses(&p.pool), copied: map[string]int64{},
	}
}

func (h *heapState) heap(pinned bool) *memory.Heap {
	if pinned {
		return h.pinned
	}
	return h.device
}

func (h *heapState) allocate(s kernel.Sample) {
	made := kernel.Payload[bpf.SharedCudaAllocation](s)
	// The free of an earlier block at this address has not returned yet, or has no probe.
	if old, ok := h.blocks.Take(made.Address); ok {
		old.Heap.Retire(old.BlockID, s.Time())
	}
	stacks, heap := h.probe.env.Stacks, h.heap(made.Pinned)
	id, amount := memory.BlockID{Address: made.Address, Born: s.Time()}, memory.Weigh(made.Size, 1)
	site := heap.Site(stacks.Resolve(h.process, s, "cuda", true), stacks.Thread(s))
	heap.Allocate(id, made.Size, site, amount)
	h.blocks.Track(memory.Held{BlockID: id, Heap: heap}, site, amount)
}

func (h *heapState) free(s kernel.Sample) {
	freed := kernel.Payload[bpf.SharedCudaFree](s)
	switch old, ok := h.blocks.Find(freed.Address); {
	case freed.Address == 0: // Programs free nothing to have the runtime start up.
	case !ok:
		h.heap(freed.Pinned).Status.Totals.UnknownFrees++
	case old.Born <= kernel.Time(freed.Began):
		h.blocks.Take(freed.Address)
		old.Heap.Free(old.BlockID, s.Time(), nil)
	}
}

func (h *heapState) copy(s kernel.Sample) {
	copied, names := kernel.Payload[bpf.SharedCudaCopy](s), directions()
	h.copied[names[min(copied.Direction, uint64(len(names)-1))]] += int64(copied.Bytes)
}

// collect brings the status of the heaps up to date, and reports the copies.
func (h *heapState) collect(r *probe.Report) {
	silent := h.broken || !h.placed
	for _, status := range []*memory.Status{&h.device.Status, &h.pinned.Status} {
		status.Silent, status.NoInUse, status.NoLeaks = silent, h.missesFrees, h.missesFrees
	}
	for _, direction := range directions() {
		if bytes, ok := h.copied[direction]; ok && !silent {
			figures := r.For(h.process)
			figures.Metrics = append(figures.Metrics, profile.Metric{Name: profile.CUDACopied, Direction: direction, Int: bytes})
		}
	}
}
