package memory

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
)

// A container grows by replacing its block with a larger one. By their own ages its blocks would
// never be old, so the larger takes the age of the smaller. realloc frees first, and a vector afterwards.
const (
	leastSuccessor = 64 << 10
	reallocTakes   = 100 * time.Millisecond
	copyTakes      = 10 * time.Second
)

// succession is the last large block that a stack has made, and the last that it has freed.
type succession struct {
	// made is zero once it has replaced another, and so is freed once it has been replaced.
	made    BlockID
	freed   block
	freedAt kernel.Time
}

// canSucceed is false for a block that stands for others, since its neighbours in time may not be sampled.
func (h *Heap) canSucceed(amount leak.Amount) bool {
	return h.leak.NeedsVerdict() && amount.Blocks == 1 && amount.Bytes >= leastSuccessor
}

// inheritAge returns what the age of a new block counts from.
func (h *Heap) inheritAge(id BlockID, at *Site, amount leak.Amount) kernel.Time {
	if !h.canSucceed(amount) {
		return id.Born
	}
	past := at.history
	if past.last == nil {
		past.last = &succession{}
	}
	freed, freedAt := past.last.freed, past.last.freedAt
	if freed.site == nil || freed.amount.Bytes >= amount.Bytes || id.Born.Sub(freedAt).Abs() > reallocTakes {
		past.last.made = id
		return id.Born
	}
	*past.last = succession{}
	past.Seen.Turnover = max(0, past.Seen.Turnover-h.turnoverOf(freed, freedAt))
	return min(freed.since, id.Born)
}

// passOnAge reports whether a block that has ended was replaced by a larger one.
func (h *Heap) passOnAge(id BlockID, b block, at kernel.Time) bool {
	last := b.site.history.last
	if last == nil || b.state != traced || !h.canSucceed(b.amount) {
		return false
	}
	next, live := h.blocks[last.made]
	if !live || last.made.Born <= id.Born || next.amount.Bytes <= b.amount.Bytes || at.Sub(last.made.Born) > copyTakes {
		last.freed, last.freedAt = b, at
		return false
	}
	next.since = b.since
	h.blocks[last.made] = next
	*last = succession{}
	return true
}
