package scan

import (
	"math/bits"
	"runtime"
	"sort"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
)

const (
	// A block of this size or more has a segment to itself, and so costs nothing for its pages. A gap of that size ends one.
	leastAlone = 256 << 10
	pageBits   = 12
	// coarseBits makes the filter of addresses 32 KiB.
	coarseBits = 30
)

// addressMask takes a tag off a pointer.
var addressMask = map[string]uint64{"amd64": 1<<47 - 1, "arm64": 1<<48 - 1}[runtime.GOARCH]

// block is all that is kept of one. Its index is its place in the order of addresses.
type block struct {
	// class is 0 for a stretch between blocks, and for a block that has gone.
	class classID
	flags flags
}

type flags uint16

const (
	isReached flags = 1 << iota
	hasEdges
	// isDoubtful may be no block at all, so it is never called lost.
	isDoubtful
	isSuspect
	// isSeen is set while a pass has met it.
	isSeen
	isKnown
	isUnderLost
	// firstRooted has a bit for each tier of roots that points to it.
	firstRooted
	// isSampled is a known block of an allocator that cannot be walked.
	isSampled flags = 1 << 12
	roleShift       = 13
)

func (b *block) role() role { return role(b.flags >> roleShift) }

// table finds the block that an address lies in, with two bytes or so for each. It has a bit for each
// word at which a block or a stretch between blocks begins, so an index is a count of bits.
type table struct {
	blocks   *room.Array[block]
	segments *room.Array[segment]
	pages    *room.Array[page]
	starts   *room.Array[[8]uint64]
	// large has the sizes that no class has, by index.
	large *room.Array[largeBlock]

	// coarse has a bit for each part of the address space that has a block. None lies below lowest.
	coarse [1 << (48 - coarseBits) / 64]uint64
	lowest uint64
	// recent is the segment of the last lookup, and largest the one with the most pages.
	recent, largest segment
	// suspects, unless it is nil, has a bit for each eighth of a page that has a part of one.
	suspects []uint8
	// These are for warm.
	warmed    []uint64
	warmedSum uint64
}

// segment is blocks that lie close together.
type segment struct {
	Span
	// first is its first page or, if it is one block alone, that block.
	first   uint32
	isAlone bool
}

func (s *segment) pageAt(address uint64) uint32 {
	return s.first + uint32(address>>pageBits-s.Start>>pageBits)
}

type page struct {
	// before counts the blocks that begin before it. starts is 0 if none begins in it, and otherwise 1 more than an index of table.starts.
	before, starts uint32
}

type largeBlock struct {
	index uint32
	size  uint64
}

// target is where a pointer leads.
type target struct {
	index uint32
	// isExact means to the start, and isDisguised that the pointer was tagged, inverted or mangled.
	isExact, isDisguised bool
}

func newTable(r *room.Room) *table {
	t := &table{
		blocks: room.NewArray[block](r), segments: room.NewArray[segment](r), pages: room.NewArray[page](r),
		starts: room.NewArray[[8]uint64](r), large: room.NewArray[largeBlock](r), lowest: 1 << 48,
	}
	t.blocks.Append(block{})
	return t
}

// add takes the next block. The word after a block counts as its own, as a pointer to its end does.
func (t *table) add(p walk.Piece) {
	s := p.Span
	size := s.End - s.Start
	b := block{class: classOfSize(size)}
	if p.Kind == walk.Doubtful {
		b.flags = isDoubtful
	} else if p.Allocator == walk.Unknown {
		b.flags = isSampled
	}
	switch n := len(t.segments.Items); {
	case size >= leastAlone:
		t.segments.Append(segment{s, t.blocks.Len(), true})
		t.blocks.Append(b)
	case n == 0 || t.segments.Items[n-1].isAlone || s.Start-t.segments.Items[n-1].End >= leastAlone:
		t.segments.Append(segment{s, t.pages.Len(), false})
		t.begin(s.Start, b)
	default:
		last := &t.segments.Items[n-1]
		if s.Start > last.End+8 {
			t.begin(last.End+8, block{})
		}
		t.begin(s.Start, b)
		last.End = s.End
	}
	if b.class == largeClass {
		t.large.Append(largeBlock{t.blocks.Len() - 1, size})
	}
	if size < leastAlone {
		t.pageOf(s.End - 1)
	}
}

// pageOf adds pages to the last segment, up to the one that has an address.
func (t *table) pageOf(address uint64) *page {
	last := &t.segments.Items[len(t.segments.Items)-1]
	i := last.pageAt(address)
	for t.pages.Len() <= i {
		t.pages.Append(page{before: t.blocks.Len()})
	}
	return &t.pages.Items[i]
}

func (t *table) begin(address uint64, b block) {
	p, word := t.pageOf(address), address%(1<<pageBits)/8
	if p.starts == 0 {
		t.starts.Append([8]uint64{})
		p.starts = t.starts.Len()
	}
	t.starts.Items[p.starts-1][word/64] |= 1 << (word % 64)
	t.blocks.Append(b)
}

// finish follows the last add.
func (t *table) finish() {
	for _, s := range t.segments.Items {
		if t.lowest = min(t.lowest, s.Start); !s.isAlone && s.End-s.Start > t.largest.End-t.largest.Start {
			t.largest = s
		}
		for part := s.Start >> coarseBits; part <= (s.End-1)>>coarseBits; part++ {
			t.coarse[part/64] |= 1 << (part % 64)
		}
	}
}

// noteSuspects makes mayBeWanted false for most addresses that lie in no suspect.
func (t *table) noteSuspects() {
	if t.suspects == nil {
		t.suspects = make([]uint8, t.pages.Len())
	}
	clear(t.suspects)
	for i, p := range t.pages.Items {
		var starts [8]uint64
		if p.starts != 0 {
			starts = t.starts.Items[p.starts-1]
		}
		for eighth, begun := range starts {
			end := p.before + uint32(bits.OnesCount64(begun))
			for _, b := range t.blocks.Items[p.before-1 : end] {
				t.suspects[i] |= uint8(b.flags&isSuspect/isSuspect) << eighth
			}
			p.before = end
		}
	}
}

func (t *table) mayBeWanted(address uint64) bool {
	if t.suspects == nil {
		return true
	}
	s := t.segmentOf(address)
	return s != nil && (s.isAlone || t.suspects[s.pageAt(address)]>>(address>>(pageBits-3)%8)&1 != 0)
}

// mayHave is a quick test before find. The address has 48 bits.
func (t *table) mayHave(address uint64) bool {
	part := address >> coarseBits
	return t.coarse[part/64%uint64(len(t.coarse))]>>(part%64)&1 != 0 && address >= t.lowest
}

// decode is find for a word that may have a tag in its top bits, or be inverted.
func (t *table) decode(word uint64) (target, bool) {
	to, ok := t.find(word & addressMask)
	if !ok && word>>48 == 0xffff {
		to, ok = t.find(^word)
	}
	to.isDisguised = word > addressMask
	return to, ok
}

// segmentOf returns nil if none has an address. The result is valid until the next call.
func (t *table) segmentOf(address uint64) *segment {
	if !t.recent.Holds(address) {
		all := t.segments.Items
		i := sort.Search(len(all), func(i int) bool { return all[i].End > address })
		if i == len(all) || all[i].Start > address {
			return nil
		}
		t.recent = all[i]
	}
	return &t.recent
}

// find may return a stretch between blocks.
func (t *table) find(address uint64) (target, bool) {
	s := t.segmentOf(address)
	if s == nil {
		return target{}, false
	}
	if s.isAlone {
		return target{index: s.first, isExact: address == s.Start}, true
	}
	p := t.pages.Items[s.pageAt(address)]
	if p.starts == 0 {
		return target{index: p.before - 1}, true
	}
	starts, word := &t.starts.Items[p.starts-1], address%(1<<pageBits)/8
	upTo := starts[word/64] << (63 - word%64)
	count := bits.OnesCount64(upTo)
	for _, earlier := range starts[:word/64] {
		count += bits.OnesCount64(earlier)
	}
	return target{index: p.before + uint32(count) - 1, isExact: upTo>>63 != 0 && address%8 == 0}, true
}

func (t *table) sizeOfLarge(index uint32) uint64 {
	all := t.large.Items
	return all[sort.Search(len(all), func(i int) bool { return all[i].index >= index })].size
}

// sizeOf returns 0 unless there is a block.
func (s *scan) sizeOf(index uint32) uint64 {
	class := s.table.blocks.Items[index].class
	if size := s.types.classes[class].size; size != anyLarge {
		return size
	}
	return s.table.sizeOfLarge(index)
}

// indexOf returns the block of the table that a later pass has met again, or 0.
func (s *scan) indexOf(block Span) uint32 {
	if at, ok := s.table.find(block.Start); ok && at.isExact && s.sizeOf(at.index) == block.End-block.Start {
		return at.index
	}
	return 0
}

// indexOfEnlarged is indexOf for a large block that has grown where it is, as that of a list does.
func (s *scan) indexOfEnlarged(block Span) uint32 {
	if size := block.End - block.Start; size > maxClassSize {
		if at, ok := s.table.find(block.Start); ok && at.isExact && s.sizeOf(at.index) > maxClassSize && s.sizeOf(at.index) < size {
			return at.index
		}
	}
	return 0
}
