package region

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

const (
	// patience leaves time to return what has been read before the worker's deadline.
	patience = slowio.Deadline * 3 / 4
	// The search for headers gives up on an area after maxMissesInARow pages without one, and
	// on all areas after maxMisses. Adjacent mappings merge, so a header can be at any page.
	maxMissesInARow = 1 << 11
	maxMisses       = 1 << 14
	// maxGuard is the largest guard that a thread's stack is expected to have.
	maxGuard = 128 << 10
	// maxRelocated is the largest read-only part of a file that is expected to have been written to.
	maxRelocated = 16 << 20
)

var errGone = errors.New("the process has no memory any more")

// Read returns the layout of a process. It takes under slowio's deadline, however large that is.
func Read(request Request) (Layout, error) {
	return process.WithAddressSpace(request.Thread, func(space *process.AddressSpace) (Layout, error) { return ReadFrom(space, request) })
}

// Space is a process's memory, as process.AddressSpace reads it.
type Space interface {
	Areas() ([]process.Area, error)
	Pages(pages []process.Page, address uint64) error
	Read(p []byte, address uint64) error
	Resident() (anonymous, shared int64, ok bool)
}

// ReadFrom is Read for memory that is open already.
func ReadFrom(space Space, request Request) (Layout, error) {
	r := &reader{Request: request, space: space, page: make([]byte, pageSize())}
	return r.read()
}

// reader is the state of one Read.
type reader struct {
	Request
	space Space
	out   Layout
	tally tally

	heaps      []Span
	unreserved map[uint64]bool
	misses     int

	// These are of the current area. page is a buffer.
	pages pages
	page  []byte
	// pythonArena is the number of the last one that was seen, plus one.
	pythonArena uint32
}

func (r *reader) read() (Layout, error) {
	deadline := time.Now().Add(patience)
	anonymous, shared, ok := r.space.Resident()
	if !ok {
		return Layout{}, errGone
	}
	areas, err := r.space.Areas()
	r.out.Uses, r.out.Partial = make([]Use, len(r.Ranges)), err != nil || len(areas) == 0
	atMost := r.survey(areas)
	for i := range areas {
		a := &areas[i]
		if known := r.rangeAt(a.Start); known != nil && known.Unsized {
			known.End = a.End
		}
		r.eachRangeIn(Span{a.Start, a.End}, func(use *Use, _ Span) { use.AreaEnd = a.End })
		if !mayCount(a) {
			continue
		}
		if time.Now().After(deadline) || r.pages.read(r.space, a, atMost) != nil {
			r.out.Partial = true
			break
		}
		r.divide(a, guardOf(areas, i))
	}
	// A process that changes meanwhile has had some pages counted before, and some after.
	noise := r.Noise
	if later, _, ok := r.space.Resident(); ok {
		noise += max(later-anonymous, anonymous-later)
	}
	r.out.Resident = r.tally.fit(anonymous, noise)
	r.out.Resident[Shared] = shared
	r.out.ReservesAhead = r.Program.Traits&(Unreserving|Tcmalloc) != 0
	slices.SortFunc(r.out.Blocks, func(a, b Block) int { return cmp.Compare(b.size(), a.size()) })
	r.out.Blocks = slices.Clone(r.out.Blocks[:min(len(r.out.Blocks), maxBlocks)])
	r.out.V8Pages = spreadOut(r.out.V8Pages)
	return r.out, nil
}

// spreadOut keeps a few addresses, from all over.
func spreadOut(all []uint64) (few []uint64) {
	const most = 128
	for i := 0; i < len(all); i += 1 + len(all)/most {
		few = append(few, all[i])
	}
	return few
}

// mayCount leaves out what seldom has private or shared memory in it. Any that it has is Other.
func mayCount(a *process.Area) bool {
	switch {
	case !a.IsAccessible() || a.Start >= 1<<63:
		return false
	case a.Shared:
		return !a.OnDisk
	case a.HasFile:
		return a.Writable || !a.Executable && a.End-a.Start <= maxRelocated
	}
	return a.Writable || a.Label == ""
}

// survey finds what takes a look at all areas together. It returns how much of each can be read.
func (r *reader) survey(areas []process.Area) (atMost uint64) {
	var sizes, arenas []uint64
	for i := range areas {
		if a := &areas[i]; mayCount(a) {
			sizes = append(sizes, a.End-a.Start)
			if r.Program.Traits&Unreserving != 0 && mayBeArena(a) {
				arenas = append(arenas, a.Start)
			}
		}
	}
	if len(arenas) > 0 && r.AreUnreserved != nil {
		r.unreserved = r.AreUnreserved(r.Thread, arenas)
	}
	r.heaps = runtimeHeaps(areas, r.Program.Traits)
	r.Program.Data = slices.SortedFunc(slices.Values(r.Program.Data), func(a, b Span) int { return cmp.Compare(a.End, b.End) })
	return largestReadWhole(sizes)
}

// guardOf returns the guard pages right below an area, or an empty span.
func guardOf(areas []process.Area, i int) Span {
	if i == 0 {
		return Span{}
	}
	below := &areas[i-1]
	if below.End != areas[i].Start || below.IsAccessible() || !isAnonymous(below) {
		return Span{}
	}
	// A guard merges with reserved addresses below it.
	return Span{max(below.Start, below.End-min(below.End, maxGuard)), below.End}
}

// divide counts an area, in as many pieces as it has owners.
func (r *reader) divide(a *process.Area, guard Span) {
	area := Span{a.Start, a.End}
	if kind, ok := r.kindOfWhole(a); ok {
		r.count(kind, area)
		return
	}
	r.pythonArena = 0
	for at, inARow := a.Start, 0; at < a.End; {
		kind, end := r.recognise(at, area, guard)
		switch {
		case end > at:
			inARow = 0
		case at == a.Start && r.Program.Traits&V8 != 0 && at%v8PageBytes == 0:
			kind, end, r.out.V8Pages = Managed, a.End, append(r.out.V8Pages, at)
		default:
			inARow++
			r.misses++
			kind, end = r.unrecognised(a), r.nextToTry(at, inARow < maxMissesInARow && r.misses < maxMisses)
		}
		end = min(end, a.End)
		r.count(kind, Span{at, end})
		at = end
	}
}

// kindOfWhole recognises the areas that have one owner.
func (r *reader) kindOfWhole(a *process.Area) (Kind, bool) {
	switch {
	case a.Shared:
		return Shared, true
	case a.HasFile:
		return Data, true
	case slices.ContainsFunc(r.heaps, func(heap Span) bool { return heap.Start <= a.Start && a.End <= heap.End }):
		// glibc's heaps for threads have the size and the alignment of Go's arenas.
		h, _ := r.headerAt(a.Start)
		return Managed, glibcHeap(a.Start, &h) == 0
	case r.unreserved[a.Start] && (r.Program.Traits&V8 == 0 || (a.End-a.Start)%leastArena == 0 && a.End-a.Start >= 4*leastArena):
		return Arenas, true
	}
	return byLabel(a.Label)
}

// unrecognised returns the kind of what has no header.
func (r *reader) unrecognised(a *process.Area) Kind {
	if _, answered := r.unreserved[a.Start]; r.Program.Traits&Unreserving != 0 && mayBeArena(a) && !answered {
		return Other
	}
	return Mapped
}

// recognise returns what begins at an address and where that ends, or an end of 0.
func (r *reader) recognise(at uint64, area, guard Span) (Kind, uint64) {
	data := r.Program.Data
	if i := firstEndingAfter(data, at, func(s Span) Span { return s }); i < len(data) && data[i].Start < at+pageSize() {
		return Data, data[i].End
	}
	if known := r.rangeAt(at); known != nil && known.Kind != Other {
		return known.Kind, roundUp(known.End, pageSize())
	}
	if h, ok := r.headerAt(at); ok {
		if kind, end := r.byHeader(at, &h, area); end != 0 {
			if at != area.Start {
				r.out.Landmarks = append(r.out.Landmarks, at)
			}
			return kind, end
		}
	}
	if at == area.Start && guard.End != 0 {
		return Stacks, r.threadStack(guard, area)
	}
	return Other, 0
}

func (r *reader) byHeader(at uint64, h *header, area Span) (Kind, uint64) {
	if end := glibcHeap(at, h); end != 0 {
		return Arenas, end
	}
	if end := GlibcBlockEnd(at, h[0], h[1]); end != 0 && end <= area.End {
		return LargeBlocks, end
	}
	if end, arenaSize, arena := pythonPool(at, h); end != 0 {
		// An arena's first pool is within a pool's size of its start, so all but that much of it lies ahead.
		if r.pythonArena != arena+1 {
			r.pythonArena, end = arena+1, at+arenaSize-(end-at)
		}
		return Managed, end
	}
	if r.Program.Traits&Glibc == 0 {
		end, kind := r.muslGroup(at, h)
		return kind, end
	}
	return Other, 0
}

// nextToTry returns the next address at which something may begin.
func (r *reader) nextToTry(at uint64, everyPage bool) uint64 {
	// Only Python leaves the first pages of a mapping unused.
	if known := r.rangeAt(at); known != nil && at-known.Start >= 16<<10 {
		return roundUp(known.End, pageSize())
	}
	next := r.pages.End
	if everyPage {
		return r.pages.nextPresent(at)
	}
	if r.pages.stride == 1 {
		next = roundUp(at+1, arenaBytes)
	}
	if i, _ := slices.BinarySearch(r.Landmarks, at+1); i < len(r.Landmarks) {
		next = min(next, r.Landmarks[i])
	}
	if i := r.firstRangeAfter(at); i < len(r.Ranges) {
		edge := r.Ranges[i].Start
		if edge <= at {
			edge = roundUp(r.Ranges[i].End, pageSize())
		}
		next = min(next, edge)
	}
	return next
}

// firstEndingAfter returns the index of the first of some sorted spans that ends after an address.
func firstEndingAfter[T any](list []T, address uint64, spanOf func(T) Span) int {
	i, _ := slices.BinarySearchFunc(list, address, func(t T, a uint64) int { return cmp.Or(cmp.Compare(spanOf(t).End, a), -1) })
	return i
}

func (r *reader) firstRangeAfter(address uint64) int {
	return firstEndingAfter(r.Ranges, address, func(known Range) Span { return known.Span })
}

func (r *reader) rangeAt(address uint64) *Range {
	if i := r.firstRangeAfter(address); i < len(r.Ranges) && r.Ranges[i].Start <= address {
		return &r.Ranges[i]
	}
	return nil
}

// eachRangeIn visits the ranges that overlap a span, with the part that does.
func (r *reader) eachRangeIn(s Span, visit func(*Use, Span)) {
	for i := r.firstRangeAfter(s.Start); i < len(r.Ranges) && r.Ranges[i].Start < s.End; i++ {
		visit(&r.out.Uses[i], Span{max(s.Start, r.Ranges[i].Start), min(s.End, roundUp(r.Ranges[i].End, pageSize()))})
	}
}

// count adds a piece of the current area to the layout.
func (r *reader) count(kind Kind, piece Span) {
	r.out.Size[kind] += piece.size()
	if kind != Shared {
		r.tally.add(kind, &r.pages, piece)
	}
	if r.Visit != nil {
		r.Visit(kind, piece)
	}
	if kind == LargeBlocks {
		r.out.Blocks = append(r.out.Blocks, Block{piece, r.pages.bytesIn(r.pages.counted, piece)})
	}
	if i, _ := slices.BinarySearch(r.Addresses, piece.Start); i < len(r.Addresses) && piece.Holds(r.Addresses[i]) {
		r.out.Homes[kind] = true
	}
	r.eachRangeIn(piece, func(use *Use, part Span) {
		switch resident := r.pages.bytesIn(r.pages.counted, part); {
		case use.Kind == kind:
			use.Resident += resident
		case resident > use.Resident:
			use.Kind, use.Resident = kind, resident
		}
	})
}
