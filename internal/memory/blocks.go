package memory

import (
	"iter"
	"maps"
	"math"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
)

// BlockID names a block. Events of different threads can arrive out of order, so
// an address alone does not.
type BlockID struct {
	Address uint64
	Born    kernel.Time
}

type block struct {
	site *Site
	// amount is what the block stands for, with those that were not sampled.
	amount leak.Amount
	// since is what its age counts from: its birth, or that of a smaller block which it replaced.
	since kernel.Time
	state blockState
}

// blockState says how a block is known to be live.
type blockState uint8

const (
	// traced blocks have their free seen.
	traced blockState = iota
	// exempt blocks do too, but are never old enough to be leaked.
	exempt
	// presumed blocks are looked up in memory by their source.
	presumed
	// doubted blocks may be gone, and nobody can tell. They stay while their stack is a suspect.
	doubted
)

// Weigh returns what a block stands for if it was taken with probability
// size/sampleBytes, and always from that size on.
func Weigh(size, sampleBytes uint64) leak.Amount {
	blocks := max(1, float64(sampleBytes)/float64(max(size, 1)))
	return leak.Amount{Bytes: blocks * float64(size), Blocks: blocks}
}

// SizeOf returns the size of the block that stands for an amount.
func SizeOf(a leak.Amount) uint64 { return uint64(math.Round(a.Bytes / max(a.Blocks, 1))) }

// Allocate counts an allocation in the interval. It does not make the block live, since
// there may be no room to follow it: Track does.
func (h *Heap) Allocate(id BlockID, size uint64, at *Site, amount leak.Amount) {
	at.allocated.Add(amount)
	h.LogAllocation(id, size, at)
}

// Track makes a block live. Its free is going to be seen.
func (h *Heap) Track(id BlockID, at *Site, amount leak.Amount) {
	at.made++
	h.blocks[id] = block{site: at, amount: amount, since: h.inheritAge(id, at, amount)}
}

// TrackExempt is Track for a block that is known not to leak, however old it gets.
func (h *Heap) TrackExempt(id BlockID, at *Site, amount leak.Amount) {
	h.blocks[id] = block{site: at, amount: amount, since: id.Born, state: exempt}
}

// Presume is Track for a block whose free may go unseen, so that the source has to look for it in
// memory. If the block is live already, it keeps its age and stands for the new amount.
func (h *Heap) Presume(id BlockID, at *Site, amount leak.Amount) {
	since := id.Born
	if b, live := h.blocks[id]; live {
		since = b.since
	} else {
		at.made++
	}
	h.blocks[id] = block{site: at, amount: amount, since: since, state: presumed}
}

// Untrack removes a block. It returns the block's site, or nil if there is no such block.
func (h *Heap) Untrack(id BlockID) (*Site, leak.Amount) {
	b := h.blocks[id]
	delete(h.blocks, id)
	return b.site, b.amount
}

// Retire is Untrack for a block that was gone by the given time, though its free was not seen.
func (h *Heap) Retire(id BlockID, by kernel.Time) (*Site, leak.Amount) {
	b, live := h.blocks[id]
	delete(h.blocks, id)
	if live && !h.passOnAge(id, b, by) {
		b.site.ended++
		b.site.history.Seen.Turnover += h.turnoverOf(b, by)
	}
	return b.site, b.amount
}

// turnoverOf returns what the end of a block adds to leak.Observation's Turnover.
func (h *Heap) turnoverOf(b block, at kernel.Time) float64 {
	if !h.isOld(b, at) {
		return 0
	}
	return b.amount.Bytes * b.amount.Bytes
}

// Free ends a block, if it is live. freedBy is called if the block is to be charged to the stack
// that freed it, and returns nil if that is not known. It may be nil unless Spec.HasLifetimes.
func (h *Heap) Free(id BlockID, at kernel.Time, freedBy func() *Site) {
	site, amount := h.Retire(id, at)
	if site == nil {
		return
	}
	h.LogFree(id.Address, SizeOf(amount), at)
	if !h.shortLived.Enabled || at.Sub(id.Born) >= time.Duration(h.shortLived.MaxLifetime) {
		return
	}
	if h.shortLived.ByFreeStack() {
		site = freedBy()
	}
	if site != nil {
		site.shortLived.Add(amount)
	}
}

// isOld reports whether a block has reached the minimum age. A presumed one ages only while it is seen.
func (h *Heap) isOld(b block, now kernel.Time) bool {
	if b.state == presumed && h.Status.KnownUntil != 0 {
		now = min(now, h.Status.KnownUntil)
	}
	return h.leak.Enabled && b.state != exempt && now.Sub(b.since) >= time.Duration(h.leak.MinAge)
}

// isSettled reports whether a block is old, or has lasted a whole interval.
func (h *Heap) isSettled(b block, now kernel.Time) bool {
	return h.isOld(b, now) || h.leak.Enabled && b.state != exempt && b.since <= h.reviewed
}

// Blocks yields the live blocks, which may be untracked meanwhile.
func (h *Heap) Blocks() iter.Seq[BlockID] { return maps.Keys(h.blocks) }

// Traced is Blocks for those whose frees are seen.
func (h *Heap) Traced() iter.Seq[BlockID] {
	return func(yield func(BlockID) bool) {
		for id, b := range h.blocks {
			if b.state <= exempt && !yield(id) {
				return
			}
		}
	}
}

// Find returns the site of a live block, and what it stands for. The site is nil if there is none.
func (h *Heap) Find(id BlockID) (*Site, leak.Amount) { return h.blocks[id].site, h.blocks[id].amount }

// Len returns the number of live blocks.
func (h *Heap) Len() int { return len(h.blocks) }

// Doubt says that a block's free may have gone unseen, and that the source has let go of it.
// It stays as evidence only if its stack has a verdict, or is on the way to one and the block is old.
func (h *Heap) Doubt(id BlockID) {
	b, live := h.blocks[id]
	if !live {
		return
	}
	h.wasBlind = true
	past := b.site.history
	if h.leak.NeedsVerdict() && b.state != exempt && past.IsSuspect() && (h.isOld(b, h.reviewed) || past.Verdict.Share > 0 && b.since <= h.reviewed) {
		b.state = doubted
		h.blocks[id] = b
		return
	}
	h.forget(id, b)
}

// forget drops a block that may be live, so that its stack does not seem to have given it back.
func (h *Heap) forget(id BlockID, b block) {
	delete(h.blocks, id)
	var old, settled leak.Amount
	if h.isOld(b, h.reviewed) {
		old = b.amount
	}
	if h.isOld(b, h.reviewed) || b.since <= h.reviewedBefore {
		settled = b.amount
	}
	b.site.history.Forget(old, settled)
}

// DoubtAll is Doubt for every block whose free was to be seen.
func (h *Heap) DoubtAll() {
	for id := range h.Traced() {
		h.Doubt(id)
	}
}
