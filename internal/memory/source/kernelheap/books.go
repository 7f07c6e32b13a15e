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
	ledger *memory.Ledger
	slot   uint32
	// kernelPart is the length of its stack without the user frames.
	kernelPart uint16
	// exempt blocks are given back in the kernel's own time, and are never a leak.
	exempt bool
}

// books keeps a ledger for each process in line with the table. It is used under
// the event lock.
type books struct {
	config  Config
	budget  *stack.Budget
	table   table
	ledgers map[*process.Process]*memory.Ledger
	// blocks is by slot, and has those too that have ended since the last reap.
	blocks map[uint32]block
	// offered counts the live blocks since the last reap, and untracked all that found no room.
	offered   int
	untracked int64
}

func newBooks(c Config, budget *stack.Budget, t table) *books {
	return &books{config: c, budget: budget, table: t, ledgers: map[*process.Process]*memory.Ledger{}, blocks: map[uint32]block{}}
}

func (bs *books) of(p *process.Process) *memory.Ledger {
	if bs.ledgers[p] == nil {
		bs.ledgers[p] = memory.New(memory.Config{Kind: profile.HeapKernel, Leak: bs.config.Leak}, bs.budget)
	}
	return bs.ledgers[p]
}

func (bs *books) hasRoom(l *memory.Ledger) bool {
	return memory.HasRoom(l.Len(), bs.config.LiveBlocks-len(bs.blocks))
}

// track enters a block, unless it has ended already.
func (bs *books) track(b block, cell *memory.Cell, amount leak.Amount) {
	if b.slot == noSlot {
		bs.untracked++
		return
	}
	if !bs.table.holds(b) {
		return
	}
	if earlier, ok := bs.blocks[b.slot]; ok {
		bs.retire(earlier, b.Born)
	}
	// A reap looks at every block, so a table that is truly full must not cause one each time.
	if bs.offered++; !bs.hasRoom(b.ledger) && bs.offered > len(bs.blocks)/16 {
		bs.reap(b.Born)
	}
	if !bs.hasRoom(b.ledger) {
		bs.untracked++
		bs.table.vacate(b)
		return
	}
	bs.enter(b, cell, amount)
}

func (bs *books) enter(b block, cell *memory.Cell, amount leak.Amount) {
	bs.blocks[b.slot] = b
	if b.exempt {
		b.ledger.TrackExempt(b.BlockID, cell, amount)
	} else {
		b.ledger.Track(b.BlockID, cell, amount)
	}
}

func (bs *books) retire(b block, at kernel.Time) {
	b.ledger.Retire(b.BlockID, at)
	delete(bs.blocks, b.slot)
}

// reap retires the blocks that have left the table.
func (bs *books) reap(now kernel.Time) {
	bs.offered = 0
	for _, b := range bs.blocks {
		if !bs.table.holds(b) {
			bs.retire(b, now)
		}
	}
}

// closeEnded drops the ledgers of the processes that have ended. The blocks that
// outlive them go to heir, by their kernel frames, or are forgotten if it is nil.
func (bs *books) closeEnded(heir *process.Process) {
	closed := map[*memory.Ledger]bool{}
	for p, l := range bs.ledgers {
		if p.Ended != 0 {
			closed[l] = true
			l.Close()
			delete(bs.ledgers, p)
		}
	}
	if len(closed) == 0 {
		return
	}
	for _, b := range bs.blocks {
		if !closed[b.ledger] {
			continue
		}
		cell, amount := b.ledger.Untrack(b.BlockID)
		delete(bs.blocks, b.slot)
		switch {
		case heir == nil:
			bs.table.vacate(b)
		case cell.Stack() == stack.Overflow || b.kernelPart == 0 || !bs.hasRoom(bs.of(heir)):
			bs.untracked++
			bs.table.vacate(b)
		default:
			b.ledger = bs.of(heir)
			bs.enter(b, b.ledger.Cell([]byte(cell.Stack()[:b.kernelPart]), stack.Thread{}), amount)
		}
	}
}
