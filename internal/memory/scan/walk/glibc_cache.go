package walk

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"
)

// Chunks in a fast bin or in a thread's cache look in use, so those lists have to be followed.
const (
	// inFastBin is added to such a block's address in Walker.cached.
	inFastBin = 1
	// smallBins is how many of a thread's lists are for one size each.
	smallBins = 64
	// maxCached bounds the lists of one process together.
	maxCached = 1 << 24
)

// cacheLayout is a struct tcache_perthread_struct: a count for each list, and then their heads.
type cacheLayout struct {
	lists, countBytes uint64
	// countsRoom is set if the counts say how many more blocks fit.
	countsRoom bool
}

// cacheLayouts has them by the size of their chunk: until 2.29, until 2.41, and since.
var cacheLayouts = map[uint64]cacheLayout{0x250: {64, 1, false}, 0x290: {64, 2, false}, 0x300: {76, 2, true}}

func compareSpans(a, b Span) int { return cmp.Compare(a.Start, b.Start) }

// sizeOfBlock returns that of a block's chunk, or 0 if no heap has the address.
func (g *glibc) sizeOfBlock(address uint64) uint64 {
	i := sort.Search(len(g.heaps), func(i int) bool { return g.heaps[i].End > address })
	if address%16 != 0 || i == len(g.heaps) || address < g.heaps[i].Start+chunkHeader {
		return 0
	}
	return g.memory.Peek(address-8) &^ 7
}

func (g *glibc) addCached(arenas []uint64, storage []Span) {
	for _, arena := range arenas {
		for bin := uint64(0); bin < fastBins && g.topAt == topAfterFastBins; bin++ {
			g.follow(g.memory.Peek(arena+fastBinsAt+8*bin), chunkHeader, bin, inFastBin)
		}
	}
	seen := map[uint64]bool{}
	for _, s := range storage {
		g.eachWord(s, func(_, word uint64) {
			if layout, ok := cacheLayouts[g.sizeOfBlock(word)]; ok && !seen[word] {
				seen[word] = true
				for bin, head := range g.headsOf(word, layout) {
					g.follow(head, 0, uint64(bin), 0)
				}
			}
		})
	}
}

// headsOf returns the lists of a block, or nil unless it is a thread's cache.
func (g *glibc) headsOf(block uint64, layout cacheLayout) []uint64 {
	words := make([]uint64, layout.lists*layout.countBytes/8+layout.lists)
	g.memory.PeekAll(words, block)
	heads := words[uint64(len(words))-layout.lists:]
	counts, _ := binary.Append(nil, binary.LittleEndian, words)
	for bin, head := range heads {
		hasCount := slices.Max(counts[uint64(bin)*layout.countBytes:][:layout.countBytes]) != 0
		if head != 0 && !g.fits(head, uint64(bin)) || !layout.countsRoom && hasCount != (head != 0) {
			return nil
		}
	}
	return heads
}

func (g *glibc) fits(block, bin uint64) bool {
	if bin >= smallBins {
		return g.sizeOfBlock(block) >= leastChunk+16*smallBins
	}
	return g.sizeOfBlock(block) == leastChunk+16*bin
}

// follow adds the blocks of a list, whose links point to toBlock bytes before each. From 2.32 on, a link is
// mangled with its own address. The first link that makes no sense either way ends the list.
func (g *glibc) follow(head, toBlock, bin, mark uint64) {
	var landmark uint64
	for block, length := head+toBlock, 1; g.fits(block, bin) && block != landmark && g.cached.Len() < maxCached; length++ {
		g.memory.Room.Check()
		g.cached.Append(block | mark)
		// A list that loops comes back to one of these.
		if length&(length-1) == 0 {
			landmark = block
		}
		link := g.memory.Peek(block)
		if next := (link ^ block>>12) + toBlock; g.fits(next, bin) {
			block = next
		} else {
			block = link + toBlock
		}
	}
}
