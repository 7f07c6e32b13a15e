package region

import (
	"math/bits"
	"os"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/process"
)

const (
	// maxPages is how many entries of the page tables one read looks at: 16 GiB with pages of 4 KiB.
	maxPages = 1 << 22
	// pagesAtOnce are asked for together. It is a multiple of 64.
	pagesAtOnce = 1024
)

func pageSize() uint64 { return uint64(os.Getpagesize()) }

func roundUp(n, to uint64) uint64 { return (n + to - 1) / to * to }

// largestReadWhole returns the size up to which areas are read whole, so that all fit in maxPages.
// Of a larger area, about that many bytes are read.
func largestReadWhole(sizes []uint64) uint64 {
	slices.Sort(sizes)
	left := maxPages * pageSize()
	for i, size := range sizes {
		if share := left / uint64(len(sizes)-i); size > share {
			return max(share, pagesAtOnce*pageSize())
		}
		left -= size
	}
	return maxPages * pageSize()
}

type bitset []uint64

// count returns how many bits are set from one index up to another.
func (b bitset) count(from, to uint64) (n int64) {
	for from < to {
		word, width := b[from/64]>>(from%64), min(64-from%64, to-from)
		n += int64(bits.OnesCount64(word << (64 - width)))
		from += width
	}
	return n
}

// next returns the first index from the given one on whose bit is set, or the size of the set.
func (b bitset) next(from uint64) uint64 {
	for ; from < 64*uint64(len(b)); from += 64 - from%64 {
		if word := b[from/64] >> (from % 64); word != 0 {
			return from + uint64(bits.TrailingZeros64(word))
		}
	}
	return 64 * uint64(len(b))
}

// pages is what the page tables say of one area. It is reused for the next.
type pages struct {
	Span
	// One in stride of the area's stretches of pagesAtOnce has been read.
	stride uint64
	// Each has a bit for each page that was read. doubtful is the part of counted that may be the zero page.
	present, counted, doubtful bitset
	entries                    [pagesAtOnce]process.Page
}

// read looks at about the given number of the area's bytes, spread evenly.
func (p *pages) read(space Space, a *process.Area, atMost uint64) error {
	p.Span, p.stride = Span{a.Start, a.End}, roundUp(a.End-a.Start, atMost)/atMost
	p.present, p.counted, p.doubtful = p.present[:0], p.counted[:0], p.doubtful[:0]
	for at := a.Start; at < a.End; at += p.stride * pagesAtOnce * pageSize() {
		entries := p.entries[:min(pagesAtOnce, (a.End-at)/pageSize())]
		if err := space.Pages(entries, at); err != nil {
			return err
		}
		for word := range slices.Chunk(entries, 64) {
			var present, counted, doubtful uint64
			for i, page := range word {
				if page.IsPresent() {
					present |= 1 << i
				}
				if page.IsAnonymous() {
					counted |= 1 << i
				}
				if page.MayBeZeroPage() {
					doubtful |= 1 << i
				}
			}
			if a.Shared {
				counted, doubtful = present, 0
			}
			p.present, p.counted, p.doubtful = append(p.present, present), append(p.counted, counted), append(p.doubtful, counted&doubtful)
		}
	}
	return nil
}

// index returns how many pages before an address have been read.
func (p *pages) index(address uint64) uint64 {
	page, period := (address-p.Start)/pageSize(), p.stride*pagesAtOnce
	return page/period*pagesAtOnce + min(page%period, pagesAtOnce)
}

// bytesIn returns those of a set's pages that lie in a span. It is an estimate unless stride is 1.
func (p *pages) bytesIn(set bitset, s Span) int64 {
	return set.count(p.index(s.Start), p.index(s.End)) * int64(p.stride*pageSize())
}

// nextPresent returns the first page after an address that is known to be present, or the area's end.
func (p *pages) nextPresent(address uint64) uint64 {
	i := p.present.next(p.index(address + pageSize()))
	return min(p.End, p.Start+(i/pagesAtOnce*p.stride*pagesAtOnce+i%pagesAtOnce)*pageSize())
}

// isPresent asks the kernel about the pages that have not been read.
func (p *pages) isPresent(space Space, address uint64) bool {
	if p.stride == 1 && p.Start <= address && address < p.End {
		return p.present.count(p.index(address), p.index(address)+1) == 1
	}
	var entry [1]process.Page
	return space.Pages(entry[:], address) == nil && entry[0].IsPresent() && entry[0].IsAnonymous()
}
