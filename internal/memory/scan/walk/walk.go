// Package walk lists the blocks of a process's allocators from their own records, without their help.
//
// The process may be running, and its records may be corrupt or made up. So nothing that is read
// is trusted, every loop is bounded, and what cannot be made sense of is reported as Torn.
package walk

import (
	"cmp"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
)

// Span is a range of addresses.
type Span = image.Span

// Kind is what a piece of memory is used for.
type Kind uint8

// The kinds.
const (
	// Live is a block that the program has, with all the bytes that it may use.
	Live Kind = iota
	// Doubtful looks like one, but may be something else.
	Doubtful
	// Free is with its header. Cached is free too, but is kept for a thread, and the allocator's statistics call it in use.
	Free
	Cached
	// Own is the allocator's, and the pointers in it keep no block alive.
	Own
	// Records is the allocator's too. Its pointers do, except those that IsExtentAddress picks out.
	Records
	// Torn could not be divided into blocks.
	Torn
)

// Allocator is whose a piece is.
type Allocator uint8

// The allocators. Those of Unknown's blocks have been given to the Walker.
const (
	Glibc Allocator = iota
	Jemalloc
	Pymalloc
	Unknown
	// Allocators is how many there are.
	Allocators
)

func (a Allocator) String() string {
	return [Allocators]string{"glibc", "jemalloc", "pymalloc", "unknown"}[a]
}

// Piece is a part of an allocator's memory. Its ends are multiples of 8.
type Piece struct {
	Span
	Kind      Kind
	Allocator Allocator
}

// extent is memory that is walked in one go.
type extent struct {
	Span
	walk func()
}

// Walker walks one process, as often as is wanted.
type Walker struct {
	memory *image.Memory
	// known is sorted.
	known []Span

	glibc     *glibc
	jemallocs []*jemalloc
	python    *pymalloc
	searched  bool

	// These are of the current walk. cached is sorted before it begins, and passed counts those that lie behind.
	extents []extent
	cached  *room.Array[uint64]
	passed  int
	visit   func(Piece)
	end     uint64
}

// New returns a Walker. known is blocks that some allocator is known to have given out. Those that lie
// outside the memory that can be walked are reported as they are.
func New(m *image.Memory, known []Span) *Walker {
	known = slices.SortedFunc(slices.Values(known), func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	return &Walker{memory: m, known: known, cached: room.NewArray[uint64](m.Room)}
}

// Walk visits the pieces in the order of their addresses, without overlaps. storage is where the threads'
// own variables lie. visit may read the memory. The caller has refreshed that.
func (w *Walker) Walk(storage []Span, visit func(Piece)) {
	if !w.searched {
		w.searched, w.glibc, w.jemallocs = true, findGlibc(w), findJemallocs(w)
	}
	w.extents, w.passed, w.visit, w.end = w.extents[:0], 0, visit, 0
	w.cached.Reset()
	for _, j := range w.jemallocs {
		j.prepare(storage)
	}
	if w.glibc != nil {
		w.glibc.prepare(storage)
	}
	if w.python != nil {
		w.python.prepare()
	}
	w.sortExtents()
	slices.Sort(w.cached.Items)

	known := w.known
	visitKnown := func(until uint64) {
		for ; len(known) > 0 && known[0].Start < until; known = known[1:] {
			if s := known[0]; s.Start%8 == 0 && s.End <= until && w.memory.AreaAt(s.Start) != nil {
				w.emit(s.Start, (s.End+7)&^7, Live, Unknown)
			}
		}
	}
	for _, e := range w.extents {
		visitKnown(e.Start)
		e.walk()
		w.end = max(w.end, e.End)
	}
	visitKnown(1 << 48)
}

// sortExtents drops those that overlap an earlier one.
func (w *Walker) sortExtents() {
	slices.SortStableFunc(w.extents, func(a, b extent) int { return cmp.Compare(a.Start, b.Start) })
	var end uint64
	w.extents = slices.DeleteFunc(w.extents, func(e extent) bool {
		overlaps := e.Start < end
		if !overlaps {
			end = e.End
		}
		return overlaps
	})
}

// addPiece adds an extent that is one piece.
func (w *Walker) addPiece(s Span, kind Kind, a Allocator) {
	w.extents = append(w.extents, extent{s, func() { w.emit(s.Start, s.End, kind, a) }})
}

func (w *Walker) emit(start, end uint64, kind Kind, a Allocator) {
	if w.end <= start && start < end && (start|end)%8 == 0 {
		w.end = end
		w.visit(Piece{Span{Start: start, End: end}, kind, a})
	}
}

// cachedAs returns the low bit that was added to a block in cached, if it is there. The addresses must rise.
func (w *Walker) cachedAs(address uint64) (mark uint64, isCached bool) {
	items := w.cached.Items
	for w.passed < len(items) && items[w.passed] < address {
		w.passed++
	}
	if w.passed < len(items) && items[w.passed]&^1 == address {
		return items[w.passed] & 1, true
	}
	return 0, false
}

// isWritable reports whether all of a span is mapped as private memory that no file backs.
func (w *Walker) isWritable(s Span) bool {
	for s.Start < s.End {
		a := w.memory.AreaAt(s.Start)
		if a == nil || !a.Writable || a.HasFile {
			return false
		}
		if s.Start = a.End; s.Start >= s.End {
			return true
		}
	}
	return false
}

// eachWord visits the words of a span that are not 0. visit may Peek.
func (w *Walker) eachWord(s Span, visit func(address, word uint64)) {
	for {
		at, words := w.memory.Next(s)
		if words == nil {
			return
		}
		for i, word := range words {
			if word != 0 {
				visit(at+8*uint64(i), word)
			}
		}
		s.Start = at + 8*uint64(len(words))
	}
}

// eachData visits the writable parts of files. withZeroed adds the area after each, which has its .bss.
func (w *Walker) eachData(withZeroed bool, visit func(Span)) {
	areas := w.memory.Areas
	for i, a := range areas {
		if !a.HasFile || a.Shared {
			continue
		}
		s := Span{Start: a.Start, End: a.End}
		if withZeroed && i+1 < len(areas) && areas[i+1].Start == a.End && !areas[i+1].HasFile {
			s.End = areas[i+1].End
		}
		visit(s)
	}
}
