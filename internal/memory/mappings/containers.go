package mappings

import (
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const (
	// maxFaults bounds those that are kept between two readings.
	maxFaults = 512
	// Faults that are this far apart show a block that is filled bit by bit, and not at once.
	leastFillingTime = 400 * time.Millisecond
	// The stack of most of the last few faults is the one that fills a block.
	faultsThatVote = 7
	// A container is replaced by one at most twice as large, so it is never much emptier than this.
	leastFull = 0.45
)

// containers finds the large blocks that a vector, a string or a pool keeps filling, and the stacks that fill them.
// Such a block is replaced or joined by a larger one too rarely for a verdict, but its resident bytes grow
// steadily. Within one block, the code that touches a new page is the code that fills it.
type containers struct {
	faults []fault
	blocks []container
	// grows has the fillers that have been seen to outgrow a block, or whose block looks as if they had.
	// The others fill a buffer of fixed size.
	grows map[stack.Stack]bool
}

type fault struct {
	at      kernel.Time
	address uint64
	stack   stack.Stack
}

type container struct {
	region.Block
	// filler is empty until it is known.
	filler stack.Stack
	// cameFull is set if it was leastFull when it was first seen.
	cameFull bool
	// before is its resident bytes at the reading before, or 0.
	before int64
	// missed is set if it was not in the last reading.
	missed bool
}

func (c *containers) addFault(f fault) {
	if len(c.faults) == maxFaults {
		c.faults = slices.Delete(c.faults, 0, maxFaults/2)
	}
	c.faults = append(c.faults, f)
}

// observe takes in the largest blocks of a reading.
func (c *containers) observe(blocks []region.Block) {
	earlier, grows := c.blocks, map[stack.Stack]bool{}
	c.blocks = make([]container, len(blocks))
	for i, b := range blocks {
		c.blocks[i] = container{Block: b, cameFull: float64(b.Resident) >= leastFull*float64(b.End-b.Start)}
		earlier = c.blocks[i].inherit(earlier, grows, func(was container) bool { return was.Span == b.Span })
	}
	for i := range c.blocks {
		// A block that is gone, while a new one holds all that it did, has been moved there.
		if now := &c.blocks[i]; now.before == 0 {
			earlier = now.inherit(earlier, grows, func(was container) bool { return was.filler != "" && was.End-was.Start < now.End-now.Start })
		}
	}
	// A block that moves while the process is read is at neither address.
	for _, was := range earlier {
		if was.filler != "" && !was.missed {
			was.missed = true
			c.blocks = append(c.blocks, was)
		}
	}
	holders := map[stack.Stack]int{}
	for i := range c.blocks {
		now := &c.blocks[i]
		if now.filler == "" {
			now.filler = c.fillerOf(now)
		}
		if holders[now.filler]++; now.filler != "" && (c.grows[now.filler] || now.cameFull || holders[now.filler] > 1) {
			grows[now.filler] = true
		}
	}
	c.faults, c.grows = c.faults[:0], grows
}

// inherit takes over from the first earlier block that fits, and returns the others.
func (b *container) inherit(earlier []container, grows map[stack.Stack]bool, fits func(container) bool) []container {
	i := slices.IndexFunc(earlier, func(was container) bool { return was.Resident <= b.Resident+b.Resident/8 && fits(was) })
	if i < 0 {
		return earlier
	}
	was := earlier[i]
	b.filler, b.cameFull, b.before = was.filler, was.cameFull, max(1, was.Resident)
	if was.Span != b.Span {
		grows[b.filler] = true
	}
	return slices.Delete(earlier, i, i+1)
}

// fillerOf returns "" unless the block is seen to fill bit by bit.
func (c *containers) fillerOf(b *container) (filler stack.Stack) {
	within := slices.DeleteFunc(slices.Clone(c.faults), func(f fault) bool { return !b.Holds(f.address) })
	if len(within) == 0 {
		return ""
	}
	hasGrown := b.before > 0 && b.Resident > b.before
	if !hasGrown && within[len(within)-1].at.Sub(within[0].at) < leastFillingTime {
		return ""
	}
	votes := map[stack.Stack]int{}
	for _, f := range within[max(0, len(within)-faultsThatVote):] {
		// A loop may touch pages with several instructions. A pool's blocks are to stay under one of them.
		if slices.ContainsFunc(c.blocks, func(other container) bool { return other.filler == f.stack }) {
			return f.stack
		}
		if votes[f.stack]++; votes[f.stack] >= votes[filler] {
			filler = f.stack
		}
	}
	return filler
}

// held returns what each filler's blocks hold.
func (c *containers) held() map[Owner]holding {
	held := map[Owner]holding{}
	for _, b := range c.blocks {
		if b.filler != "" {
			owner := Owner{b.filler, region.LargeBlocks}
			h := held[owner]
			h.bytes, h.before, h.mappings = h.bytes+float64(b.Resident), h.before+float64(b.before), h.mappings+1
			h.spans, h.excused = append(h.spans, b.Span), !c.grows[b.filler]
			held[owner] = h
		}
	}
	return held
}
