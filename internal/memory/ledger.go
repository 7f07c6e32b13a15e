// Package memory keeps the books of one heap of one process: which blocks are
// live, which stacks made them, and what the profiles and metrics then are.
package memory

import (
	"iter"
	"maps"
	"math"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// ShortLivedConfig says which blocks count as short-lived.
type ShortLivedConfig struct {
	MaxLifetime time.Duration
	// ByFreeStack charges a block to the stack that freed it.
	ByFreeStack bool
}

// Config says which figures a ledger gives. Leak and ShortLived may be nil.
type Config struct {
	Kind       profile.HeapKind
	Leak       *leak.Config
	ShortLived *ShortLivedConfig
}

// BlockID names a block. Events of different threads can arrive out of order, so
// an address alone does not.
type BlockID struct {
	Address uint64
	Born    kernel.Time
}

// Ledger is not safe for concurrent use.
type Ledger struct {
	config Config
	share  stack.Share
	sites  map[stack.Stack]*site
	blocks map[BlockID]block
	// previous is when the last interval ended.
	previous kernel.Time
	// Totals since the ledger was made, as they were reported.
	allocatedBytes, allocations, shortLived int64
}

type block struct {
	cell *Cell
	// amount is what the block stands for, with those that were not sampled.
	amount leak.Amount
	// exempt blocks are in use, but never old enough to be leaked.
	exempt bool
}

// site is a stack. The verdict is about all its threads together.
type site struct {
	stack stack.Stack
	cells map[stack.Thread]*Cell
	seen  leak.Observation
	trend leak.Trend
}

// Cell is a stack and a thread. One without live blocks is dropped by Collect.
type Cell struct {
	site                  *site
	allocated, shortLived leak.Amount
	// observed is what has been seen of the two, but cannot be scaled yet.
	observed struct{ allocated, shortLived leak.Amount }
	// held, live and old are only meaningful within Collect.
	held      bool
	live, old leak.Amount
}

// New returns an empty ledger.
func New(c Config, budget *stack.Budget) *Ledger {
	return &Ledger{config: c, share: stack.Share{Budget: budget}, sites: map[stack.Stack]*site{}, blocks: map[BlockID]block{}}
}

// Kind returns which heap it is.
func (l *Ledger) Kind() profile.HeapKind { return l.config.Kind }

// Weigh returns what a block stands for if it was taken with probability
// size/sampleBytes, and always from that size on.
func Weigh(size, sampleBytes uint64) leak.Amount {
	blocks := max(1, float64(sampleBytes)/float64(max(size, 1)))
	return leak.Amount{Bytes: blocks * float64(size), Blocks: blocks}
}

// SizeOf returns the size of the block that stands for an amount.
func SizeOf(a leak.Amount) uint64 { return uint64(math.Round(a.Bytes / max(a.Blocks, 1))) }

// Cell returns the cell of a stack that the resolver returned.
func (l *Ledger) Cell(resolved []byte, thread stack.Thread) *Cell {
	s := l.sites[stack.Stack(resolved)]
	if s != nil && s.cells[thread] != nil {
		return s.cells[thread]
	}
	if !l.share.Take(len(resolved)) {
		resolved, thread = []byte(stack.Overflow), stack.Thread{}
		s = l.sites[stack.Overflow]
	}
	if s == nil {
		s = &site{stack: stack.Stack(resolved), cells: map[stack.Thread]*Cell{}}
		l.sites[s.stack] = s
	}
	if s.cells[thread] == nil {
		s.cells[thread] = &Cell{site: s}
	}
	return s.cells[thread]
}

// Allocated counts an allocation in the interval.
func (c *Cell) Allocated(amount leak.Amount) { c.allocated.Add(amount) }

// Observed counts blocks of the allocated or the short-lived view, which are a
// part of the whole that Scale will tell.
func (c *Cell) Observed(view profile.HeapView, amount leak.Amount) {
	if view == profile.ShortLived {
		c.observed.shortLived.Add(amount)
	} else {
		c.observed.allocated.Add(amount)
	}
}

// Scale counts what has been observed, times factor, in the interval.
func (l *Ledger) Scale(factor float64) {
	for _, s := range l.sites {
		for _, c := range s.cells {
			c.allocated.Add(c.observed.allocated.Times(factor))
			c.shortLived.Add(c.observed.shortLived.Times(factor))
			c.observed = Cell{}.observed
		}
	}
}

// Stack returns the cell's stack.
func (c *Cell) Stack() stack.Stack { return c.site.stack }

// Track makes a block live.
func (l *Ledger) Track(id BlockID, c *Cell, amount leak.Amount) {
	l.blocks[id] = block{cell: c, amount: amount}
}

// TrackExempt is Track for a block that is known not to leak, however old it gets.
func (l *Ledger) TrackExempt(id BlockID, c *Cell, amount leak.Amount) {
	l.blocks[id] = block{cell: c, amount: amount, exempt: true}
}

// Untrack removes a block without counting it as freed. It returns the block's
// cell, or nil if there is no such block.
func (l *Ledger) Untrack(id BlockID) (*Cell, leak.Amount) {
	b := l.blocks[id]
	delete(l.blocks, id)
	return b.cell, b.amount
}

// Retire is Untrack for a block that was gone by the given time.
func (l *Ledger) Retire(id BlockID, at kernel.Time) (*Cell, leak.Amount) {
	cell, amount := l.Untrack(id)
	if c := l.config.Leak; c != nil && cell != nil && at.Sub(id.Born) >= c.MinAge {
		cell.site.seen.Turnover += amount.Bytes * amount.Bytes
	}
	return cell, amount
}

// Free ends a block. freedBy is called if the block is to be charged to the stack
// that freed it, and returns nil if that is not known. ok is false if it was not live.
func (l *Ledger) Free(id BlockID, at kernel.Time, freedBy func() *Cell) (size uint64, ok bool) {
	cell, amount := l.Retire(id, at)
	ok = cell != nil
	if c := l.config.ShortLived; c != nil && cell != nil && at.Sub(id.Born) < c.MaxLifetime {
		if c.ByFreeStack {
			cell = freedBy()
		}
		if cell != nil {
			cell.shortLived.Add(amount)
		}
	}
	return SizeOf(amount), ok
}

// Blocks yields the live blocks, which may be untracked meanwhile.
func (l *Ledger) Blocks() iter.Seq[BlockID] { return maps.Keys(l.blocks) }

// Len returns the number of live blocks.
func (l *Ledger) Len() int { return len(l.blocks) }

// Restart forgets the live blocks and their trends, because frees went unseen.
func (l *Ledger) Restart() {
	l.blocks = map[BlockID]block{}
	l.Scale(0)
	for _, s := range l.sites {
		s.seen, s.trend = leak.Observation{}, leak.Trend{}
	}
}

// Close gives the ledger's stacks back to the budget.
func (l *Ledger) Close() { l.share.ReleaseAll() }
