package memory

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
)

// HasRoom lets a process hold up to three times what is still free, so that others
// always find room.
func HasRoom(held, free int) bool { return held < 3*free }

// Pool bounds the live blocks of all the processes of one probe.
type Pool struct {
	Limit     int
	live      int
	untracked int64
}

// Untracked returns how many blocks have found no room.
func (p *Pool) Untracked() int64 { return p.untracked }

// Addresses finds the live blocks of one process, for sources whose frees name
// nothing but an address. It is not safe for concurrent use.
type Addresses struct {
	pool   *Pool
	blocks map[uint64]Held
	// blindUntil is the last time at which a free may have gone unseen.
	blindUntil kernel.Time
}

// Held is a live block, and the heap that has it.
type Held struct {
	BlockID
	Heap *Heap
}

// NewAddresses returns an empty set within a pool.
func NewAddresses(p *Pool) *Addresses { return &Addresses{pool: p, blocks: map[uint64]Held{}} }

// Track makes a block live, unless there is no room or its free may have been missed.
// The caller has taken any earlier block at that address.
func (a *Addresses) Track(b Held, at *Site, amount leak.Amount) {
	switch {
	case b.Born <= a.blindUntil:
	case !HasRoom(len(a.blocks), a.pool.Limit-a.pool.live):
		a.pool.untracked++
	default:
		a.blocks[b.Address] = b
		a.pool.live++
		b.Heap.Track(b.BlockID, at, amount)
	}
}

// Find returns the block at an address.
func (a *Addresses) Find(address uint64) (Held, bool) {
	b, ok := a.blocks[address]
	return b, ok
}

// Take is Find for a block that the caller then ends in its heap.
func (a *Addresses) Take(address uint64) (Held, bool) {
	b, ok := a.blocks[address]
	if ok {
		delete(a.blocks, address)
		a.pool.live--
	}
	return b, ok
}

// ForgetUntil lets go of the blocks that were allocated by the given time, those whose
// events are yet to come included, because any of them may be gone.
func (a *Addresses) ForgetUntil(at kernel.Time) { a.dropUntil(at, (*Heap).Doubt) }

// FreeUntil is ForgetUntil for blocks that are known to be gone.
func (a *Addresses) FreeUntil(at kernel.Time) {
	a.dropUntil(at, func(h *Heap, id BlockID) { h.Untrack(id) })
}

func (a *Addresses) dropUntil(at kernel.Time, drop func(*Heap, BlockID)) {
	if at <= a.blindUntil {
		return
	}
	a.blindUntil = at
	for address, b := range a.blocks {
		if b.Born <= at {
			a.Take(address)
			drop(b.Heap, b.BlockID)
		}
	}
}

// Close gives the blocks' room back to the pool.
func (a *Addresses) Close() { a.pool.live -= len(a.blocks) }
