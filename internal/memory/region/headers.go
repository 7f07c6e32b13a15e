package region

import "encoding/binary"

// header is the first words at the start of a page.
type header [6]uint64

// The functions here each return where the thing that begins at an address ends, or 0 if it is not there.

// glibcHeap recognises a heap_info: its arena, the heap before it, its size, and how much is writable.
func glibcHeap(at uint64, h *header) uint64 {
	arena, before, size, writable := h[0], h[1], h[2], h[3]
	if at%arenaBytes != 0 || arena%arenaBytes == 0 || arena%arenaBytes > 64 || before%arenaBytes != 0 ||
		size == 0 || size%pageSize() != 0 || size > writable || writable > arenaBytes {
		return 0
	}
	return at + writable
}

// GlibcBlockEnd recognises a chunk that has a mapping to itself, by its first two words: nothing before it,
// and a size with IS_MMAPPED. From glibc 2.43 on, that size leaves out the header.
func GlibcBlockEnd(at, before, sizeAndFlags uint64) uint64 {
	const isMapped, headerBytes = 2, 16
	size := sizeAndFlags - isMapped
	if before == 0 && size > 0 && size < 1<<47 && (size%pageSize() == 0 || (size+headerBytes)%pageSize() == 0) {
		return at + roundUp(size, pageSize())
	}
	return 0
}

// pythonPool recognises the header of one of pymalloc's pools. It also returns the size and the
// number of the pool's arena.
func pythonPool(at uint64, h *header) (end, arenaSize uint64, arena uint32) {
	class, next, last := h[4]>>32, h[5]&0xffffffff, h[5]>>32
	poolSize := last + 16*(class+1)
	// Python 3.10 made both larger.
	switch {
	case class >= 32 || next > poolSize || next == 0 || at%poolSize != 0:
	case poolSize == 16<<10:
		return at + poolSize, 1 << 20, uint32(h[4])
	case poolSize == 4<<10:
		return at + poolSize, 256 << 10, uint32(h[4])
	}
	return 0, 0, 0
}

// muslGroup recognises a mapping of musl's malloc, whose first word points to a record that points back.
func (r *reader) muslGroup(at uint64, h *header) (end uint64, kind Kind) {
	const muslPage, largeClass = 4096, 63
	if h[0]%8 != 0 || h[0] < pageSize() || h[0]>>48 != 0 || h[1]>>8&0xffffff != 0 {
		return 0, Other
	}
	record, ok := r.headerAt(h[0])
	if pages := record[4] >> 12; ok && record[2] == at && pages > 0 {
		kind = Arenas
		if record[4]>>6&63 == largeClass {
			kind = LargeBlocks
		}
		return roundUp(at+pages*muslPage, pageSize()), kind
	}
	return 0, Other
}

// headerAt reads no page that is not present. Words beyond the page's end are 0.
func (r *reader) headerAt(address uint64) (h header, ok bool) {
	var raw [8 * len(h)]byte
	size := min(uint64(len(raw)), pageSize()-address%pageSize())
	if !r.pages.isPresent(r.space, address) || r.space.Read(raw[:size], address) != nil {
		return h, false
	}
	for i := range h {
		h[i] = binary.NativeEndian.Uint64(raw[8*i:])
	}
	return h, true
}

// threadStack recognises the stack of a thread, living or not, that begins above a guard. The C library
// keeps its record of the thread at the top, and that has a pointer to itself.
func (r *reader) threadStack(guard, area Span) uint64 {
	// Before Linux 6.7 a stack can merge with the mapping above it, so the usual sizes are tried first.
	for _, end := range []uint64{guard.Start + 1<<20, area.Start + 2<<20, area.Start + 8<<20, area.End} {
		// musl has the thread's keys above the record.
		for top := end; top > area.Start && top <= area.End && end-top < 2*pageSize(); top -= pageSize() {
			if r.pointsToItself(top - pageSize()) {
				return end
			}
		}
	}
	return 0
}

func (r *reader) pointsToItself(page uint64) bool {
	if !r.pages.isPresent(r.space, page) || r.space.Read(r.page, page) != nil {
		return false
	}
	for offset := 0; offset < len(r.page); offset += 8 {
		if binary.NativeEndian.Uint64(r.page[offset:]) == page+uint64(offset) {
			return true
		}
	}
	return false
}
