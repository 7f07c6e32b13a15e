package walk

import (
	"cmp"
	"os"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/memory/region"
)

// maxLargeBlocks is above glibc's own default limit.
const maxLargeBlocks = 1 << 17

// largeSearch finds the blocks that have a mapping each. Nothing lists them, and adjacent mappings merge, so a
// header can be at any page. But glibc counts their bytes, which tells when all have been found.
type largeSearch struct {
	*glibc
	// sure were at the start of a mapping, or right after another. Others may be data that looks like a header.
	sure, searched []Span
	bytes          uint64
}

func (g *glibc) addLargeBlocks() {
	s := largeSearch{glibc: g}
	wanted, isCounted := g.mappedBytes()
	var rests []Span
	for _, gap := range g.unclaimed() {
		for end := s.blockAt(gap); end != 0; end = s.blockAt(gap) {
			s.add(&s.sure, gap.Start, end)
			gap.Start = end
		}
		rests = append(rests, gap)
	}
	// The large areas are more likely to be a runtime's, and take longer.
	slices.SortFunc(rests, func(a, b Span) int { return cmp.Compare(a.End-a.Start, b.End-b.Start) })
	for _, rest := range rests {
		for rest.Start < rest.End && isCounted && s.bytes < wanted {
			rest.Start = g.memory.NextInUse(rest)
			if end := s.blockAt(rest); end != 0 {
				s.add(&s.searched, rest.Start, end)
				rest.Start = end
			} else {
				rest.Start += uint64(os.Getpagesize())
			}
		}
	}
	g.memory.Forget()
	later, _ := g.mappedBytes()
	sure, searched := Live, Live
	if !isCounted || s.bytes > max(wanted, later) {
		searched = Doubtful
		if !isCounted || len(s.searched) == 0 {
			sure = Doubtful
		}
	}
	s.report(s.sure, sure)
	s.report(s.searched, searched)
}

// mappedBytes reads glibc's count. That lies two words before the start of the main heap, in a struct without a symbol.
func (g *glibc) mappedBytes() (bytes uint64, ok bool) {
	g.eachWord(g.data, func(address, word uint64) {
		if word != g.mainStart || ok || g.main <= address && address < g.main+g.topAt+arenaEnd {
			return
		}
		now, most := g.memory.Peek(address-16), g.memory.Peek(address-8)
		if now <= most && (now|most)%4096 == 0 && most < 1<<47 {
			bytes, ok = now, true
		}
	})
	return bytes, ok
}

// unclaimed returns the private memory that no extent has so far.
func (g *glibc) unclaimed() (gaps []Span) {
	g.sortExtents()
	extents, page := g.extents, uint64(os.Getpagesize())
	for _, a := range g.memory.Areas {
		if a.HasFile || !a.Writable || a.Label == "[stack]" || a.Label == "[heap]" {
			continue
		}
		for at := a.Start; at < a.End; {
			for len(extents) > 0 && extents[0].End <= at {
				extents = extents[1:]
			}
			gap := Span{Start: at, End: a.End}
			at = a.End
			if len(extents) > 0 && extents[0].Start < a.End {
				gap.End, at = extents[0].Start&^(page-1), (extents[0].End+page-1)&^(page-1)
			}
			if gap.Start < gap.End {
				gaps = append(gaps, gap)
			}
		}
	}
	return gaps
}

// blockAt returns the end of a block that begins a span, or 0. A block's mapping may have been split, as by madvise.
func (s *largeSearch) blockAt(in Span) uint64 {
	if in.Start >= in.End || len(s.sure)+len(s.searched) >= maxLargeBlocks {
		return 0
	}
	end := region.GlibcBlockEnd(in.Start, s.memory.Peek(in.Start), s.memory.Peek(in.Start+8))
	if end == 0 || !s.isWritable(Span{Start: in.Start, End: end}) {
		return 0
	}
	return end
}

func (s *largeSearch) add(to *[]Span, start, end uint64) {
	*to, s.bytes = append(*to, Span{Start: start, End: end}), s.bytes+end-start
}

func (s *largeSearch) report(mappings []Span, kind Kind) {
	for _, mapping := range mappings {
		s.extents = append(s.extents, extent{mapping, func() {
			block := s.blockIn(mapping)
			s.emit(mapping.Start, block, Own, Glibc)
			s.emit(block, mapping.End, kind, Glibc)
		}})
	}
}

// blockIn returns where the block of a mapping begins. One that was aligned has a second header, which gives its distance from the first.
func (s *largeSearch) blockIn(mapping Span) uint64 {
	size := s.memory.Peek(mapping.Start + 8)
	for alignment := uint64(32); alignment <= 2<<20 && s.memory.Peek(mapping.Start+chunkHeader) == 0; alignment *= 2 {
		for _, least := range []uint64{chunkHeader + 1, chunkHeader + leastChunk} {
			block := (mapping.Start + least + alignment - 1) &^ (alignment - 1)
			if lead := block - chunkHeader - mapping.Start; block < mapping.End && s.memory.Peek(block-16) == lead && s.memory.Peek(block-8) == size-lead {
				return block
			}
		}
	}
	return mapping.Start + chunkHeader
}
