package window

import (
	"cmp"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// largestCached is the largest block that glibc keeps in a thread's cache.
const largestCached = 1032

// Large finds survivors among glibc's blocks above that size, in long windows that see only its slow path.
// Those see no frees. But all memory that such a block gives back is handed out again by that path, and
// until then glibc's headers say that it is free. It is not safe for concurrent use.
type Large struct {
	survivors *Survivors
	// since is the time from which no whole window stands for the process.
	since kernel.Time
	made  []allocation
	// places has the stack of each block that Fresh returned.
	places map[*block]stack.Place
}

type allocation struct {
	id   memory.BlockID
	size uint64
	// place is set for a large block.
	place *stack.Place
}

// NewLarge returns a Large whose first window stands for the time from now on.
func NewLarge(s *Survivors, now kernel.Time) *Large { return &Large{survivors: s, since: now} }

// Allocate takes in a block of any size.
func (l *Large) Allocate(id memory.BlockID, size uint64, resolved []byte, thread stack.Thread) {
	l.survivors.EndAt(id.Address, id.Born)
	made := allocation{id: id, size: size}
	if size > largestCached {
		made.place = &stack.Place{Stack: stack.Stack(resolved), Thread: thread}
	}
	l.made = append(l.made, made)
}

// Fresh returns the large blocks of the window whose memory has not been handed out again. They are to
// be read, and passed to Close.
func (l *Large) Fresh(p Period) (readings []Reading) {
	l.places = map[*block]stack.Place{}
	// The latest first, so that taken has all that came after a block.
	slices.SortFunc(l.made, func(a, b allocation) int { return cmp.Compare(b.id.Born, a.id.Born) })
	var taken spans
	for _, made := range l.made {
		isReused := taken.add(made.id.Address, made.id.Address+made.size)
		if made.place == nil || made.id.Born < p.Began {
			continue
		}
		b := &block{id: made.id, size: made.size, hasHeader: true}
		l.places[b] = *made.place
		if !isReused {
			readings = append(readings, readingOf(b))
		}
	}
	return readings
}

// Close ends the window. Unless all its events were seen, the next one stands for its part too.
func (l *Large) Close(p Period, readings []Reading, whole bool) {
	places, heap := l.places, l.survivors.heap
	l.made, l.places = nil, nil
	if !whole {
		return
	}
	end := p.Began.Add(p.Length)
	weight := max(1, float64(end.Sub(l.since))/float64(max(p.Length-p.Spent, p.Length/3, 1)))
	l.since = end
	for i := range readings {
		r, b := &readings[i], readings[i].block
		if seen := r.fingerprint(); r.fate(&seen) != gone {
			b.site, b.weight, b.print = heap.Site([]byte(places[b].Stack), places[b].Thread), weight, &seen
			l.survivors.add(b)
			delete(places, b)
		}
	}
	for _, place := range places {
		heap.Site([]byte(place.Stack), place.Thread).NoteEnds(1)
	}
}

// spans is sorted ranges of addresses that do not touch.
type spans []struct{ start, end uint64 }

// add reports whether the range overlaps an earlier one.
func (s *spans) add(start, end uint64) (overlaps bool) {
	from, _ := slices.BinarySearchFunc(*s, start, func(have struct{ start, end uint64 }, at uint64) int { return cmp.Or(cmp.Compare(have.end, at), -1) })
	to := from
	for ; to < len(*s) && (*s)[to].start < end; to++ {
		start, end = min(start, (*s)[to].start), max(end, (*s)[to].end)
	}
	*s = slices.Replace(*s, from, to, struct{ start, end uint64 }{start, end})
	return to > from
}
