package walk

import (
	"slices"
	"time"
)

// The layout of glibc's malloc. A chunk has two words of header: the size of the chunk before, which
// belongs to that one's block while it is in use, and its own size with three flags.
const (
	chunkHeader, leastChunk = 16, 32
	previousInUse, isMapped = 1, 2

	// A thread's arena has heaps of this size and alignment. Each begins with its arena, the heap before, and its size.
	heapBytes = 64 << 20
	// An arena begins with a lock and flags. Until 2.43 the fast bins follow, and then in any case these, counted from top.
	fastBinsAt, fastBins, topAfterFastBins, topWithout = 16, 10, 96, 8
	lastBinAt, nextAt, systemBytesAt, arenaEnd         = 2032, 2064, 2088, 2104

	maxArenas, maxHeaps = 4096, 1 << 15
	// maxEffort is in reads of one page. A tear costs tearEffort of them.
	maxEffort, tearEffort = 1 << 18, 64
	// maxSearchedData bounds the data of one file in which the main arena is looked for.
	maxSearchedData = 16 << 20
)

// glibc is its malloc in one process.
type glibc struct {
	*Walker
	// main is the main arena, and topAt where in an arena its pointer to the top chunk lies.
	main, topAt uint64
	// data is the area that has it.
	data Span

	// heaps is sorted. mainStart is 0 unless the main arena has one.
	heaps     []heap
	mainStart uint64
	// effort is what is left for finding the way again after a tear.
	effort int
}

// heap is chunks in a row.
type heap struct {
	Span
	// hasTop is set if the last is the arena's top. Other heaps end with a fence.
	hasTop bool
}

// findGlibc returns nil unless glibc's malloc has been used. The main arena has no symbol, but its last
// bin is always empty, and so points to itself, and a ring of arenas leads back to it.
func findGlibc(w *Walker) (found *glibc) {
	tries := 1024
	w.eachData(false, func(data Span) {
		data.End = min(data.End, data.Start+maxSearchedData)
		w.eachWord(data, func(address, word uint64) {
			if found != nil || tries == 0 || word != address-chunkHeader || w.memory.Peek(address+8) != word || w.memory.Peek(address+16) == address {
				return
			}
			tries--
			for _, topAt := range []uint64{topAfterFastBins, topWithout} {
				if g := (&glibc{Walker: w, main: address - lastBinAt - topAt, topAt: topAt, data: data}); found == nil && g.arenas() != nil {
					found = g
				}
			}
		})
	})
	return found
}

// arenas returns the ring of them, or nil if it is none.
func (g *glibc) arenas() (ring []uint64) {
	for at := g.main; len(ring) < maxArenas && at%8 == 0; {
		if last := at + g.topAt + lastBinAt; g.memory.Peek(last) != last-chunkHeader {
			return nil
		}
		ring, at = append(ring, at), g.memory.Peek(at+g.topAt+nextAt)
		if at == g.main {
			return ring
		}
	}
	return nil
}

func (g *glibc) prepare(storage []Span) {
	g.heaps, g.mainStart, g.effort = g.heaps[:0], 0, maxEffort
	arenas := g.arenas()
	if arenas == nil {
		arenas = []uint64{g.main}
	}
	g.addPiece(Span{Start: g.main, End: g.main + g.topAt + arenaEnd}, Own, Glibc)
	g.addMainHeap()
	for _, arena := range arenas[1:] {
		g.addHeaps(arena)
	}
	slices.SortFunc(g.heaps, func(a, b heap) int { return compareSpans(a.Span, b.Span) })
	for _, h := range g.heaps {
		g.extents = append(g.extents, extent{h.Span, func() { g.walkChunks(h) }})
	}
	g.addCached(arenas, storage)
	g.addLargeBlocks()
}

// addMainHeap finds the heap that the top chunk ends. If brk has failed, the arena's memory is in
// parts that nothing lists. Those are left to be scanned like any other mapping.
func (g *glibc) addMainHeap() {
	const notContiguous = 2 << 32
	// The top moves all the time, so its address and its size may not belong together at first. It may have left the
	// areas that were known, and the thread that moves it may be without a CPU, so the later tries wait and look again.
	for _, milliseconds := range []int{0, 0, 1, 2, 4, 8, 16, 32} {
		if g.memory.Forget(); milliseconds > 0 {
			time.Sleep(time.Duration(milliseconds) * time.Millisecond)
			g.memory.Refresh()
		}
		top, size := g.memory.Peek(g.main+g.topAt), g.memory.Peek(g.main+g.topAt+systemBytesAt)
		if size == 0 || g.memory.Peek(g.main)&notContiguous != 0 || top%16 != 0 {
			return
		}
		end := top + g.memory.Peek(top+8)&^7
		if s := (Span{Start: (end - size + 15) &^ 15, End: end}); end%4096 == 0 && s.Holds(top) && g.isWritable(Span{Start: s.Start, End: s.Start + 1}) {
			g.heaps, g.mainStart = append(g.heaps, heap{s, true}), end-size
			return
		}
	}
}

func (g *glibc) addHeaps(arena uint64) {
	var info [3]uint64
	at, hasTop := g.memory.Peek(arena+g.topAt)&^(heapBytes-1), true
	for seen := map[uint64]bool{}; at != 0 && at%heapBytes == 0 && !seen[at] && len(g.heaps) < maxHeaps; at, hasTop = info[1], false {
		seen[at] = true
		g.memory.PeekAll(info[:], at)
		first := at + arena%heapBytes
		if first == arena {
			first += g.topAt + arenaEnd
		}
		first = (first + 15) &^ 15
		if info[0] != arena || info[2] > heapBytes || info[2]%16 != 0 || first >= at+info[2] {
			return
		}
		g.addPiece(Span{Start: at, End: first}, Own, Glibc)
		g.heaps = append(g.heaps, heap{Span{Start: first, End: at + info[2]}, hasTop})
	}
}

// isChunk reports whether a word can be the size of a chunk at an address.
func (h heap) isChunk(at, word uint64) bool {
	size := word &^ 7
	return size >= leastChunk && word&(8|isMapped) == 0 && size <= h.End-at
}

// isEnd reports whether an address is where the chunks end, given the word that would be the size of one there.
func (h heap) isEnd(at, word uint64) bool {
	if h.hasTop {
		return word&(8|isMapped) == 0 && word&^7 >= h.End-at && (at+word&^7)%4096 == 0 && word < 1<<40
	}
	// The fence is an empty chunk. Before it comes one that is only a header, or one too small to be freed.
	return h.End-at <= 2*chunkHeader+16 && (word&^7 == 0 || at+word&^7 == h.End-chunkHeader && word&4 == 0 || word&^7 == chunkHeader)
}

func (g *glibc) walkChunks(h heap) {
	m, live := g.memory, Live
	at := h.Start
	for word := m.Word(at + 8); at+chunkHeader <= h.End; {
		if h.isEnd(at, word) {
			g.emitEnd(h, at, word)
			return
		}
		next := at + word&^7
		var after uint64
		if h.isChunk(at, word) && next < h.End {
			after = m.Ahead(next + 8)
		}
		isFree := after&previousInUse == 0
		if !h.isChunk(at, word) || !h.isChunk(next, after) && !h.isEnd(next, after) || isFree && m.Ahead(next) != word&^7 {
			// A fence within the heap means that something else has used brk. Its data may look like chunks.
			if after&^7 == chunkHeader || word&^7 == chunkHeader {
				live = Doubtful
			}
			next = g.resume(h, at+16)
			g.emit(max(at, g.end), min(next+8, h.End), Torn, Glibc)
			at, word = next, m.Word(next+8)
			continue
		}
		switch mark, isCached := g.cachedAs(at + chunkHeader); {
		case isFree || isCached && mark == inFastBin:
			g.emit(at+8, next+8, Free, Glibc)
		case isCached:
			g.emit(at+8, next+8, Cached, Glibc)
		default:
			g.emit(at+chunkHeader, next+8, live, Glibc)
		}
		at, word = next, m.Word(next+8)
	}
}

// emitEnd reports the top chunk or the fence. A top that reaches further than it did may have become a block.
func (g *glibc) emitEnd(h heap, at, word uint64) {
	kind := Own
	if h.hasTop && at+word&^7 == h.End {
		kind = Free
	} else if h.hasTop {
		kind = Torn
	}
	g.emit(at+8, h.End, kind, Glibc)
}

// resume returns the first address from which several chunks follow each other, or the heap's end.
func (g *glibc) resume(h heap, from uint64) uint64 {
	const enough = 8
	m := g.memory
	m.Forget()
	g.effort -= tearEffort
	for at := from; at+chunkHeader <= h.End && g.effort > 0; at += 16 {
		if at%4096 == 0 {
			at = m.NextInUse(Span{Start: at, End: h.End})
		}
		next, word, count := at, m.Word(at+8), 0
		for ; count < enough && next < h.End && !h.isEnd(next, word) && h.isChunk(next, word); count++ {
			size := word &^ 7
			next, g.effort = next+size, g.effort-1
			if word = m.Ahead(next + 8); word&previousInUse == 0 && m.Ahead(next) != size {
				count = -1
				break
			}
		}
		if count == enough || count >= 0 && next < h.End && h.isEnd(next, word) && next+word&^7 >= h.End-chunkHeader && next+word&^7 <= h.End {
			return at
		}
	}
	return h.End
}
