// Package memory keeps what is known of the heaps of processes: which blocks are live, which
// stacks allocated them, and which of those stacks leak.
//
// A source, in a package under source/, opens a Heap and feeds it. At the end of each interval
// the engine calls Heaps.Collect, which has package leak judge every heap and reports the figures.
//
// Nothing here is safe for concurrent use. The event lock guards it all.
package memory

import (
	"iter"
	"maps"
	"math"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Spec is what a source says of a heap when it opens it.
type Spec struct {
	// Name tells the heaps of one process apart, as in "malloc" or "go".
	Name string
	// Kind decides the names of its profiles. Several heaps of a process may share one.
	Kind profile.HeapKind
	// HasLifetimes is set if the source can tell which blocks are short-lived.
	HasLifetimes bool
	// Managed is set for the heap of a language's runtime.
	Managed bool
	// NeedsGrowth makes it ignore `leak.require_growth: false`.
	NeedsGrowth bool
	// WhyWithheld is logged when stacks grow but get no verdict.
	WhyWithheld string
}

// Status says how far a heap's figures can be trusted. A source keeps it up to date.
type Status struct {
	// Silent leaves the heap out of the interval altogether. What it has been fed is kept for the next.
	Silent bool
	// Source and Period label the profiles.
	Source string
	Period int64
	// KnownUntil, unless it is 0, is when the blocks were last seen to be live. Their ages count up to then.
	KnownUntil kernel.Time
	// Totals is the heap as a whole, which a stack's growth is held against.
	Totals leak.Totals
	// These leave out the figures that the source cannot tell, so that none reads as zero.
	// NoAllocated covers the short-lived too.
	NoAllocated, NoInUse, NoLeaks bool
}

// Heap is one heap of one process.
type Heap struct {
	Status Status

	spec       Spec
	process    *process.Process
	leak       config.Leak
	shortLived config.ShortLived
	events     *eventLog

	// share pays for the memory of the sites.
	share   stack.Share
	sites   []*Site
	byStack map[stack.Stack]*history
	blocks  map[BlockID]block
	// reviewed is when the trends last took a step.
	reviewed kernel.Time
	// reported is the sums of all intervals so far.
	reported struct{ bytes, allocations, shortLived int64 }
}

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
	// exempt blocks are in use, but never old enough to be leaked.
	exempt bool
}

// Kind returns which kind of heap it is.
func (h *Heap) Kind() profile.HeapKind { return h.spec.Kind }

// IsManaged reports whether it is the heap of a language's runtime.
func (h *Heap) IsManaged() bool { return h.spec.Managed }

// Weigh returns what a block stands for if it was taken with probability
// size/sampleBytes, and always from that size on.
func Weigh(size, sampleBytes uint64) leak.Amount {
	blocks := max(1, float64(sampleBytes)/float64(max(size, 1)))
	return leak.Amount{Bytes: blocks * float64(size), Blocks: blocks}
}

// sizeOf returns the size of the block that stands for an amount.
func sizeOf(a leak.Amount) uint64 { return uint64(math.Round(a.Bytes / max(a.Blocks, 1))) }

// Allocate counts an allocation in the interval. It does not make the block live, since
// there may be no room to follow it: Track does.
func (h *Heap) Allocate(id BlockID, size uint64, at *Site, amount leak.Amount) {
	at.allocated.Add(amount)
	h.LogAllocation(id, size, at)
}

// Track makes a block live, or changes what a live one stands for.
func (h *Heap) Track(id BlockID, at *Site, amount leak.Amount) {
	h.blocks[id] = block{site: at, amount: amount}
}

// TrackExempt is Track for a block that is known not to leak, however old it gets.
func (h *Heap) TrackExempt(id BlockID, at *Site, amount leak.Amount) {
	h.blocks[id] = block{site: at, amount: amount, exempt: true}
}

// Untrack removes a block whose fate is not known. It returns the block's site, or nil if
// there is no such block.
func (h *Heap) Untrack(id BlockID) (*Site, leak.Amount) {
	b := h.blocks[id]
	delete(h.blocks, id)
	return b.site, b.amount
}

// Retire is Untrack for a block that was gone by the given time, though its free was not seen.
func (h *Heap) Retire(id BlockID, by kernel.Time) (*Site, leak.Amount) {
	site, amount := h.Untrack(id)
	if site != nil && h.isOld(id, by) {
		site.history.turnover += amount.Bytes * amount.Bytes
	}
	return site, amount
}

// Free ends a block, if it is live. freedBy is called if the block is to be charged to the stack
// that freed it, and returns nil if that is not known. It may be nil unless Spec.HasLifetimes.
func (h *Heap) Free(id BlockID, at kernel.Time, freedBy func() *Site) {
	site, amount := h.Retire(id, at)
	if site == nil {
		return
	}
	h.LogFree(id.Address, sizeOf(amount), at)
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

func (h *Heap) isOld(id BlockID, now kernel.Time) bool {
	return h.leak.Enabled && now.Sub(id.Born) >= time.Duration(h.leak.MinAge)
}

// Blocks yields the live blocks, which may be untracked meanwhile.
func (h *Heap) Blocks() iter.Seq[BlockID] { return maps.Keys(h.blocks) }

// Len returns the number of live blocks.
func (h *Heap) Len() int { return len(h.blocks) }

// Restart forgets the live blocks and all evidence of leaks, because frees went unseen.
func (h *Heap) Restart() {
	h.blocks = map[BlockID]block{}
	h.Scale(0)
	for _, past := range h.byStack {
		past.turnover, past.trend = 0, leak.Trend{}
	}
}
