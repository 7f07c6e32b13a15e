package memory

import (
	"cmp"
	"iter"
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
	spans []Range
}

// Range holds the bytes that were asked for, which may end within a page.
type Range struct {
	Start, End uint64
	Born       kernel.Time
	// Weight is how many ranges it stands for, and Tag is the source's own.
	Weight float64
	Tag    uint32
}

func (s Range) id() BlockID { return BlockID{s.Start, s.Born} }

func (s Range) amount() leak.Amount {
	return leak.Amount{Bytes: float64(s.End - s.Start), Blocks: 1}.Times(s.Weight)
}

// search returns the index of the first span that ends after address.
func (r *Ranges) search(address uint64) int {
	i, _ := slices.BinarySearchFunc(r.spans, address, func(s Range, a uint64) int { return cmp.Or(cmp.Compare(s.End, a), -1) })
	return i
}

// Holds reports whether address lies in a range.
func (r *Ranges) Holds(address uint64) bool {
	i := r.search(address)
	return i < len(r.spans) && r.spans[i].Start <= address
}

// Map adds a range in place of whatever was there. It reports whether there was
// room to track it.
func (r *Ranges) Map(start, size uint64, at kernel.Time, site *Site) bool {
	s := Range{Start: start, End: start + size, Born: at, Weight: 1}
	r.Allocate(s.id(), size, site, s.amount())
	return r.Put(s, at, site)
}

// Put is Map without counting an allocation.
func (r *Ranges) Put(s Range, at kernel.Time, site *Site) bool {
	r.Unmap(s.Start, s.End-s.Start, ^kernel.Time(0), at)
	if len(r.spans) >= maxRanges {
		return false
	}
	r.spans = slices.Insert(r.spans, r.search(s.Start), s)
	r.Track(s.id(), site, s.amount())
	return true
}

// Move gives the range that begins at from a new place and size. It keeps its age and its site.
func (r *Ranges) Move(from, to, size uint64, at kernel.Time) {
	i := r.search(from)
	if i == len(r.spans) || r.spans[i].Start != from {
		return
	}
	s := r.spans[i]
	site, _ := r.Untrack(s.id())
	r.spans = slices.Delete(r.spans, i, i+1)
	s.Start, s.End = to, to+size
	r.Put(s, at, site)
}

// All yields the ranges in the order of their addresses.
func (r *Ranges) All() iter.Seq2[Range, *Site] {
	return func(yield func(Range, *Site) bool) {
		for _, s := range r.spans {
			if !yield(s, r.blocks[s.id()].site) {
				return
			}
		}
	}
}

// Unmap removes whole pages from the ranges that were mapped before the given time.
func (r *Ranges) Unmap(start, size uint64, before, at kernel.Time) {
	page := uint64(os.Getpagesize())
	end := (start + size + page - 1) / page * page
	from := r.search(start)
	to := from
	var kept []Range
	for ; to < len(r.spans) && r.spans[to].Start < end && size > 0; to++ {
		s := r.spans[to]
		switch {
		case s.Born > before:
			kept = append(kept, s)
		case s.Start >= start && s.End <= end:
			r.Retire(s.id(), at)
		default:
			site, _ := r.Untrack(s.id())
			for _, piece := range []Range{{s.Start, start, s.Born, s.Weight, s.Tag}, {end, s.End, s.Born, s.Weight, s.Tag}} {
				if piece.Start < piece.End {
					kept = append(kept, piece)
					r.Track(piece.id(), site, piece.amount())
				}
			}
		}
	}
	r.spans = slices.Replace(r.spans, from, to, kept...)
}

// Restart lets go of the ranges, because some may have gone unseen.
func (r *Ranges) Restart() {
	r.spans = nil
	r.DoubtAll()
}
