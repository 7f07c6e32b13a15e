package walk

import "slices"

// jemalloc keeps its records in base blocks. One begins with its size, the next block, and a record
// whose address and size are those of the part that is still unused.
const (
	baseAlignment = 2 << 20
	maxBaseBytes  = 1 << 30
	maxBases      = 1 << 13
)

// bases finds them. Their records point to the first block of every extent, which would keep that alive.
type bases struct {
	*Walker
	found []Span
	// searched has the multiples of baseAlignment from which one has been looked for, and whether it was found.
	searched map[uint64]bool
}

// add reports whether an address lies in a base block, and adds that to found.
func (b *bases) add(address uint64) bool {
	from := address &^ (baseAlignment - 1)
	inBase, known := b.searched[from]
	if known || len(b.searched) > 1<<16 {
		return inBase
	}
	if b.searched == nil {
		b.searched = map[uint64]bool{}
	}
	for at := from; from-at < maxBaseBytes && b.memory.AreaAt(at) != nil; at -= baseAlignment {
		if block, ok := b.blockAt(at); ok {
			inBase = block.Holds(address)
			for ; inBase && ok && len(b.found) < maxBases && !slices.Contains(b.found, block); block, ok = b.blockAt(b.memory.Peek(block.Start + 8)) {
				b.found = append(b.found, block)
			}
			break
		}
		// No base block reaches further than the first multiple that lies outside it.
		if was, known := b.searched[at]; known && !was {
			break
		}
	}
	b.searched[from] = inBase
	return inBase
}

func (b *bases) blockAt(at uint64) (Span, bool) {
	if at%baseAlignment != 0 {
		return Span{}, false
	}
	var header [5]uint64
	b.memory.PeekAll(header[:], at)
	size, unused, unusedSize := header[0], header[2+recordAddressAt/8], header[2+recordSizeAt/8]
	block := Span{Start: at, End: at + size}
	return block, size%baseAlignment == 0 && size <= maxBaseBytes && unused > at && unused+unusedSize == block.End && b.isWritable(block)
}

// walkBase leaves out the lists of cached blocks, which lie here from 5.3.1 on.
func (j *jemalloc) walkBase(base Span) {
	for _, stack := range j.stacksIn(base) {
		j.emit(base.Start, stack.Start, Records, Jemalloc)
		j.emit(stack.Start, min(stack.End, base.End), Own, Jemalloc)
		base.Start = min(stack.End, base.End)
	}
	j.emit(base.Start, base.End, Records, Jemalloc)
}

// IsExtentAddress reports whether a word of Records only says where an extent is. next is the word after it.
func IsExtentAddress(address, next uint64) bool {
	return address%recordAlignment == recordAddressAt && next >= 4096 && next < 1<<40
}
