package kernelheap

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// block is a sampled block. It is live for as long as the table has it in its slot.
type block struct {
	memory.BlockID
	heap *memory.Heap
	slot uint32
	// kernelPart is the length of its stack without the user frames.
	kernelPart uint16
	// exempt blocks are given back in the kernel's own time, and are never a leak.
	exempt bool
}

// liveBlocks keeps the kernel heap of each process in line with the table. It is used under
// the event lock.
type liveBlocks struct {
	env   memory.Env
	table table
	heaps map[*process.Process]*memory.Heap
	// blocks is by slot, and has those too that have ended since the last reap.
	blocks map[uint32]block
	// offered counts the live blocks since the last reap, and untracked all that found no room.
	offered   int
	untracked int64
}

func newLiveBlocks(env memory.Env, t table) *liveBlocks {
	return &liveBlocks{env: env, table: t, heaps: map[*process.Process]*memory.Heap{}, blocks: map[uint32]block{}}
}

func (l *liveBlocks) of(p *process.Process) *memory.Heap {
	if l.heaps[p] == nil {
		l.heaps[p] = l.env.Heaps.Open(p, memory.Spec{
			Name: "kernel", Kind: profile.HeapKernel,
			WhyWithheld: "Some stacks hold more and more old kernel memory, but get no leak verdict, " +
				"because the kernel's memory as a whole does not grow to match",
		})
	}
	return l.heaps[p]
}

func (l *liveBlocks) hasRoom(h *memory.Heap) bool {
	return memory.HasRoom(h.Len(), l.env.Config.Limits.LiveBlocks-len(l.blocks))
}

// track enters a block, unless it has ended already.
func (l *liveBlocks) track(b block, site *memory.Site, amount leak.Amount) {
	if b.slot == noSlot {
		l.untracked++
		return
	}
	if !l.table.holds(b) {
		return
	}
	if earlier, ok := l.blocks[b.slot]; ok {
		l.retire(earlier, b.Born)
	}
	// A reap looks at every block, so a table that is truly full must not cause one each time.
	l.offered++
	if !l.hasRoom(b.heap) && l.offered > len(l.blocks)/16 {
		l.reap(b.Born)
	}
	if !l.hasRoom(b.heap) {
		l.untracked++
		l.table.vacate(b)
		return
	}
	l.enter(b, site, amount)
}

func (l *liveBlocks) enter(b block, site *memory.Site, amount leak.Amount) {
	l.blocks[b.slot] = b
	if b.exempt {
		b.heap.TrackExempt(b.BlockID, site, amount)
	} else {
		b.heap.Track(b.BlockID, site, amount)
	}
}

func (l *liveBlocks) retire(b block, at kernel.Time) {
	b.heap.Retire(b.BlockID, at)
	delete(l.blocks, b.slot)
}

// reap retires the blocks that have left the table.
func (l *liveBlocks) reap(now kernel.Time) {
	l.offered = 0
	for _, b := range l.blocks {
		if !l.table.holds(b) {
			l.retire(b, now)
		}
	}
}

// dropEnded lets go of the heaps of the processes that have ended. The blocks that outlive them
// go to host, by their kernel frames, or are forgotten if it is nil. It returns how many went there.
func (l *liveBlocks) dropEnded(host *process.Process) (moved int64) {
	closed := map[*memory.Heap]bool{}
	for p, h := range l.heaps {
		if p.Ended != 0 {
			closed[h] = true
			delete(l.heaps, p)
		}
	}
	if len(closed) == 0 {
		return 0
	}
	for _, b := range l.blocks {
		if !closed[b.heap] {
			continue
		}
		site, amount := b.heap.Untrack(b.BlockID)
		delete(l.blocks, b.slot)
		switch {
		case host == nil:
			l.table.vacate(b)
		case site.Stack() == stack.Overflow || b.kernelPart == 0 || !l.hasRoom(l.of(host)):
			l.untracked++
			l.table.vacate(b)
		default:
			b.heap = l.of(host)
			l.enter(b, b.heap.Site([]byte(site.Stack()[:b.kernelPart]), stack.Thread{}), amount)
			moved++
		}
	}
	return moved
}
