package walk

import (
	"slices"
	"sort"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
)

// The layout of jemalloc 5. Its memory is divided into extents: slabs of equal blocks, large blocks, and free
// ones. A tree of two levels leads from a page to the record of its extent. The root is a static array.
const (
	// A record has flags, the extent's address and size, and at last a bit for each free block of a slab.
	recordAlignment, recordAddressAt, recordSizeAt, recordBitsAt = 64, 8, 16, 64
	slabBit                                                      = 12
	// An entry of the tree has the size class above the record's address.
	addressBits = 48
	// maxSlabBlocks is for pages of 64 KiB and blocks of 8 bytes.
	maxSlabBlocks = 8192
	// maxJemallocs is for libraries that each bring their own.
	maxJemallocs = 8
)

// jemalloc is one instance in a process.
type jemalloc struct {
	*Walker
	root uint64
	// pageBits is of its own page, which may be larger than the kernel's. leafBits is how many pages a leaf has.
	pageBits, leafBits uint64

	// These are of the current walk. spans is sorted.
	spans   *room.Array[jemallocExtent]
	classes *sizeClasses
	bases   bases
	// stacks has the threads' lists of cached blocks.
	stacks []Span
}

type jemallocExtent struct {
	Span
	record uint64
	// offset is where a large block begins in it.
	offset uint32
	// flags is the record's. class is first the tree's, which may be left from before the extent was freed.
	flags uint32
	class uint8
}

func (e *jemallocExtent) isSlab() bool { return e.flags>>slabBit&1 != 0 }

// findJemallocs needs no symbols. It looks for static words that point to a leaf, which proves itself: its entries
// lead to records that have the address for which the entry stands.
func findJemallocs(w *Walker) (found []*jemalloc) {
	const leastRoot = 8 << 16
	tries, known := 1<<10, bases{Walker: w}
	w.eachData(true, func(data Span) {
		if data.End-data.Start < leastRoot {
			return
		}
		var slots [][2]uint64
		data.End = min(data.End, data.Start+1<<30)
		w.eachWord(data, func(address, word uint64) {
			leaf := Span{Start: word, End: word + leastRoot}
			if word%recordAlignment == 0 && tries > 0 && w.isWritable(leaf) && known.add(leaf.Start) && known.add(leaf.End-1) {
				tries, slots = tries-1, append(slots, [2]uint64{address, word})
			}
		})
		for _, slot := range slots {
			for _, pageBits := range []uint64{12, 14, 16} {
				j := &jemalloc{Walker: w, pageBits: pageBits, leafBits: (addressBits - pageBits + 1) / 2}
				if j.findRoot(slot[0], slot[1], data) && len(found) < maxJemallocs && !slices.ContainsFunc(found, func(other *jemalloc) bool { return other.root == j.root }) {
					j.spans, found = room.NewArray[jemallocExtent](w.memory.Room), append(found, j)
				}
			}
		}
	})
	return found
}

// findRoot reports whether a slot in some data is one of the root, with this size of page.
func (j *jemalloc) findRoot(slot, leaf uint64, data Span) bool {
	const enough = 8
	agree, others := 0, 0
	for s := (Span{Start: leaf, End: leaf + 8<<j.leafBits}); agree == 0 && others < enough; {
		at, entries := j.memory.Next(s)
		if entries == nil {
			break
		}
		for i, entry := range entries {
			if record := recordOf(entry); record != 0 && agree == 0 && others < enough {
				page := j.memory.Peek(record+recordAddressAt) >> j.pageBits
				if j.root = slot - 8*(page>>j.leafBits); page != 0 && leaf+8*(page&(1<<j.leafBits-1)) == at+8*uint64(i) {
					agree++
				} else {
					others++
				}
			}
		}
		s.Start = at + 8*uint64(len(entries))
	}
	return agree > 0 && data.Holds(j.root)
}

func recordOf(entry uint64) uint64 { return entry & (1<<addressBits - 1) &^ (recordAlignment - 1) }

func (j *jemalloc) prepare(storage []Span) {
	j.spans.Reset()
	j.bases, j.stacks = bases{Walker: j.Walker}, nil
	var done uint64
	for _, a := range j.memory.Areas {
		if a.HasFile || !a.Writable {
			continue
		}
		shift := j.pageBits + j.leafBits
		for key := max(done, a.Start>>shift); key <= (a.End-1)>>shift; key++ {
			if leaf := j.memory.Peek(j.root + 8*key); leaf != 0 && leaf%8 == 0 {
				j.bases.add(leaf)
				j.readLeaf(leaf, key<<shift)
			}
			done = key + 1
		}
	}
	takeClassesFromFlags(j.spans.Items)
	j.classes = chooseSizeClasses(j.spans.Items, 1<<j.pageBits)
	for _, s := range storage {
		j.addCached(s)
	}
	slices.SortFunc(j.stacks, compareSpans)
	for spans := j.spans.Items; len(spans) > 0; {
		n := 1
		for n < len(spans) && spans[n].Start == spans[n-1].End {
			n++
		}
		run := spans[:n]
		j.extents, spans = append(j.extents, extent{Span{Start: run[0].Start, End: run[n-1].End}, func() { j.walkExtents(run) }}), spans[n:]
	}
	for _, base := range j.bases.found {
		j.extents = append(j.extents, extent{base, func() { j.walkBase(base) }})
	}
}

// readLeaf adds the extents that begin in a leaf, whose first entry stands for the given address.
func (j *jemalloc) readLeaf(leaf, first uint64) {
	page := uint64(1) << j.pageBits
	j.eachWord(Span{Start: leaf, End: leaf + 8<<j.leafBits}, func(address, entry uint64) {
		start, record := first+(address-leaf)/8*page, recordOf(entry)
		if n := len(j.spans.Items); record == 0 || n > 0 && start < j.spans.Items[n-1].End {
			return
		}
		block, size := j.memory.Peek(record+recordAddressAt), j.memory.Peek(record+recordSizeAt)&^(page-1)
		if s := (Span{Start: start, End: start + size}); block-start < page && size < 1<<addressBits && j.isWritable(s) {
			j.bases.add(record)
			j.spans.Append(jemallocExtent{s, record, uint32(block - start), uint32(j.memory.Peek(record)), uint8(entry >> addressBits)})
		}
	})
}

// extentAt returns the one that holds an address, or nil.
func (j *jemalloc) extentAt(address uint64) *jemallocExtent {
	spans := j.spans.Items
	i := sort.Search(len(spans), func(i int) bool { return spans[i].End > address })
	if i == len(spans) || spans[i].Start > address {
		return nil
	}
	return &spans[i]
}

func (j *jemalloc) walkExtents(run []jemallocExtent) {
	for i := range run {
		e := &run[i]
		switch size, whole := j.classes[e.class], e.End-e.Start; {
		// The class of a free extent is one beyond the largest.
		case size > 1<<addressBits:
			j.emit(e.Start, e.End, Free, Jemalloc)
		case e.isSlab() && whole%size == 0 && whole/size <= maxSlabBlocks:
			j.walkSlab(e, size)
		case !e.isSlab() && size >= 1<<j.pageBits && whole <= size+1<<j.pageBits && e.offset%8 == 0:
			block := e.Start + uint64(e.offset)
			j.emit(e.Start, block, Own, Jemalloc)
			j.emitBlock(block, min(block+size, e.End))
			j.emit(min(block+size, e.End), e.End, Own, Jemalloc)
		default:
			j.emit(e.Start, e.End, Torn, Jemalloc)
		}
	}
}

func (j *jemalloc) walkSlab(e *jemallocExtent, size uint64) {
	var all [maxSlabBlocks / 64]uint64
	count := (e.End - e.Start) / size
	free := all[:(count+63)/64]
	j.memory.PeekAll(free, e.record+recordBitsAt)
	// The record may have been given to another extent since.
	if j.memory.Peek(e.record+recordAddressAt) != e.Start {
		j.emit(e.Start, e.End, Torn, Jemalloc)
		return
	}
	for i := range count {
		if block := e.Start + i*size; free[i/64]>>(i%64)&1 != 0 {
			j.emit(block, block+size, Free, Jemalloc)
		} else {
			j.emitBlock(block, block+size)
		}
	}
}

func (j *jemalloc) emitBlock(start, end uint64) {
	kind := Live
	if _, isCached := j.cachedAs(start); isCached {
		kind = Cached
	} else if end-start >= leastStacks && len(j.stacksIn(Span{Start: start, End: end})) > 0 {
		kind = Own
	}
	j.emit(start, end, kind, Jemalloc)
}
