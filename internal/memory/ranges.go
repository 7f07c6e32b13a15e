package memory

import (
	"cmp"
	"os"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
)

// maxRanges is about the kernel's default limit on the mappings of a process.
const maxRanges = 1 << 16

// Ranges is a heap of address ranges, of which any part can be given back.
type Ranges struct {
	*Heap
	// spans is sorted, without overlaps. Each is a block of the heap.
	spans []span
}

// span holds the bytes that were asked for, which may end within a page.
type span struct {
	start, end uint64
	born       kernel.Time
}

func (s span) id() BlockID { return BlockID{s.start, s.born} }

func (s span) amount() leak.Amount { return leak.Amount{Bytes: float64(s.end - s.start), Blocks: 1} }

// search returns the index of the first span that ends after address.
func (r *Ranges) search(address uint64) int {
	i, _ := slices.BinarySearchFunc(r.spans, address, func(s span, a uint64) int { return cmp.Or(cmp.Compare(s.end, a), -1) })
	return i
}

// Holds reports whether address lies in a range.
func (r *Ranges) Holds(address uint64) bool {
	i := r.search(address)
	return i < len(r.spans) && r.spans[i].start <= address
}

// Map adds a range in place of whatever was there. It reports whether there was
// room to track it.
func (r *Ranges) Map(start, size uint64, at kernel.Time, site *Site) bool {
	r.Unmap(start, size, ^kernel.Time(0), at)
	s := span{start, start + size, at}
	r.Allocate(s.id(), size, site, s.amount())
	if len(r.spans) >= maxRanges {
		return false
	}
	r.spans = slices.Insert(r.spans, r.search(start), s)
	r.Track(s.id(), site, s.amount())
	return true
}

// Unmap removes whole pages from the ranges that were mapped before the given time.
func (r *Ranges) Unmap(start, size uint64, before, at kernel.Time) {
	page := uint64(os.Getpagesize())
	end := (start + size + page - 1) / page * page
	from := r.search(start)
	to := from
	var kept []span
	for ; to < len(r.spans) && r.spans[to].start < end && size > 0; to++ {
		s := r.spans[to]
		switch {
		case s.born > before:
			kept = append(kept, s)
		case s.start >= start && s.end <= end:
			r.Retire(s.id(), at)
		default:
			site, _ := r.Untrack(s.id())
			for _, piece := range []span{{s.start, start, s.born}, {end, s.end, s.born}} {
				if piece.start < piece.end {
					kept = append(kept, piece)
					r.Track(piece.id(), site, piece.amount())
				}
			}
		}
	}
	r.spans = slices.Replace(r.spans, from, to, kept...)
}

// Restart forgets the ranges, because some may have gone unseen.
func (r *Ranges) Restart() {
	r.spans = nil
	r.Heap.Restart()
}
