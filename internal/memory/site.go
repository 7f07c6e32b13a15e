package memory

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Site is where blocks are allocated: a stack, and a thread where threads are told apart.
// One that holds nothing is dropped at the end of an interval, so a source keeps a Site only
// with a live block of it, or while it calls SetCount for it in every interval.
type Site struct {
	history *history
	thread  stack.Thread
	// index is its place in Heap.sites.
	index int

	// allocated and shortLived are of this interval.
	allocated, shortLived leak.Amount
	// unscaled is what has been seen of those two, but cannot be scaled yet.
	unscaled struct{ allocated, shortLived leak.Amount }
	// made and ended count the blocks that have been live, and those of them that are gone.
	made, ended float64
	// counted is nil unless the source gives counts instead of blocks.
	counted *counted
}

// history is the past of a stack. A verdict is about all its threads together.
type history struct {
	// Between reviews, only the Turnover of its Seen is kept up to date.
	leak.Stack
	sites map[stack.Thread]*Site
	// last is nil until the stack has made a large block.
	last *succession
	// ceded is set while another heap reports its blocks.
	ceded bool
}

// Site returns the site of a stack that the resolver returned. If there is no room for
// another, that is the one of stack.Overflow.
func (h *Heap) Site(resolved []byte, thread stack.Thread) *Site {
	past := h.byStack[stack.Stack(resolved)]
	if past != nil && past.sites[thread] != nil {
		return past.sites[thread]
	}
	if !h.share.Take(len(resolved)) {
		resolved, thread = []byte(stack.Overflow), stack.Thread{}
		past = h.byStack[stack.Overflow]
	}
	if past == nil {
		past = &history{Stack: leak.Stack{Frames: stack.Stack(resolved)}, sites: map[stack.Thread]*Site{}}
		h.byStack[past.Frames] = past
	}
	if past.sites[thread] == nil {
		past.sites[thread] = &Site{history: past, thread: thread, index: len(h.sites)}
		h.sites = append(h.sites, past.sites[thread])
	}
	return past.sites[thread]
}

// Stack returns the site's stack.
func (s *Site) Stack() stack.Stack { return s.history.Frames }

// NoteEnds counts blocks of the site that must have ended unseen.
func (s *Site) NoteEnds(count float64) { s.ended += count }

// KeepsMostBlocks reports whether few of the site's blocks are known to have ended.
func (s *Site) KeepsMostBlocks() bool { return 8*s.ended <= s.made }

// Observe counts allocated or short-lived blocks that stand for a number of others
// which is not known yet. Scale will tell it.
func (s *Site) Observe(view profile.HeapView, amount leak.Amount) {
	if view == profile.ShortLived {
		s.unscaled.shortLived.Add(amount)
	} else {
		s.unscaled.allocated.Add(amount)
	}
}

// Scale counts what has been observed, times factor, in the interval.
func (h *Heap) Scale(factor float64) {
	for _, s := range h.sites {
		s.allocated.Add(s.unscaled.allocated.Times(factor))
		s.shortLived.Add(s.unscaled.shortLived.Times(factor))
		s.unscaled = Site{}.unscaled
	}
}

// Count is what a runtime's own table says of a site. It has no single blocks.
type Count struct {
	// Allocated and Turnover are since the last Count. leak.Observation defines Turnover.
	Allocated, InUse leak.Amount
	Turnover         float64
	// LikelyKept has been allocated since InUse was last known, by a site that has kept nearly all so far.
	// It adds to the size of a leak, but is no evidence for one.
	LikelyKept leak.Amount
	// MayBeGarbage is set while InUse has objects that nobody has tried to collect.
	MayBeGarbage bool
	// Blocks has the addresses of its blocks, if they are known.
	Blocks []region.Span
	// Excused keeps the site from counting as leaked, whatever its trend.
	Excused bool
}

type counted struct {
	inUse, old, settled leak.Amount
	floor               floor
	// likelyOld and likelyFloor have what is likely kept too.
	likelyOld   leak.Amount
	likelyFloor floor
	excused     bool
	blocks      []region.Span
}

// SetCount takes in a site's figures as of the given time. It is called once in an interval.
func (h *Heap) SetCount(s *Site, c Count, now kernel.Time) {
	if s.counted == nil {
		s.counted = &counted{}
	}
	s.allocated.Add(c.Allocated)
	s.counted.inUse, s.counted.excused, s.counted.blocks = c.InUse, c.Excused, c.Blocks
	if h.leak.Enabled && !c.MayBeGarbage {
		s.history.Seen.Turnover += c.Turnover
		s.counted.old, s.counted.settled = s.counted.floor.observe(now, c.InUse, time.Duration(h.leak.MinAge))
		c.InUse.Add(c.LikelyKept)
		s.counted.likelyOld, _ = s.counted.likelyFloor.observe(now, c.InUse, time.Duration(h.leak.MinAge))
	}
}

// DropCount says that a site holds nothing any more. The source must not use the Site again.
func (h *Heap) DropCount(s *Site) { s.counted = nil }
