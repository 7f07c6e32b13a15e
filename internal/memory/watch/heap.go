package watch

import (
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
)

const (
	// So many of a heap's blocks are looked up, to learn in which regions its allocator keeps them.
	homeSamples = 64
	// leastFilled is what large blocks must gain between two readings to count as filling.
	leastFilled = 64 << 10
)

// heapMemory follows the memory of a process's C allocator, apart from all else that the process holds.
type heapMemory struct {
	// lastResident and lastSize are from the reading before.
	lastResident, lastSize region.Sizes
	// heapStep is the growth that the heap has yet to be told of, or nil if none has been measured.
	heapStep *leak.Memory
}

// someAddresses returns those of a few of a heap's blocks, sorted. The heap may be nil.
func someAddresses(h *memory.Heap) (addresses []uint64) {
	if h == nil {
		return nil
	}
	for id := range h.Blocks() {
		if addresses = append(addresses, id.Address); len(addresses) == homeSamples {
			break
		}
	}
	slices.Sort(addresses)
	return addresses
}

// measureHeap follows a reading.
func (d *detail) measureHeap(now counts) {
	resident, size := d.regions(now), d.layout.Size
	wasResident, wasSize := d.lastResident, d.lastSize
	d.lastResident, d.lastSize = resident, size
	d.fillsBlocks = d.rounds > 1 && resident[region.LargeBlocks] >= wasResident[region.LargeBlocks]+leastFilled
	if d.rounds <= 1 {
		return
	}
	var step leak.Memory
	for kind := range region.Kinds {
		touched, mapped := float64(resident[kind]-wasResident[kind]), float64(size[kind]-wasSize[kind])
		switch {
		case kind == region.LargeBlocks:
			step.Large = mapped
		// Where arenas grow only as blocks need them, their size also has the blocks that are never
		// touched, and leaves out a pool that is touched for the first time.
		case kind == region.Arenas && !d.layout.ReservesAhead:
			step.Used, step.Reserved = step.Used+mapped, step.Reserved+mapped
		case kind == region.Arenas, kind == region.Other, d.layout.Homes[kind]:
			step.Used, step.Reserved = step.Used+touched, step.Reserved+mapped
		}
	}
	if d.heapStep != nil {
		step = step.Plus(*d.heapStep)
	}
	d.heapStep = &step
}
