package scan

import (
	"encoding/binary"
	"os"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Where the made-up process has its memory. Its data has a variable, glibc's main arena, and the root of jemalloc's tree.
const (
	fakeData, fakeBSS, fakeDataEnd = 0x5500_0000_0000, fakeData + 0x10000, fakeBSS + 4<<20
	fakeVariable, fakeArena        = fakeData + 0x100, fakeData + 0x1000
	fakeHeap, fakeHeapEnd          = 0x5600_0000_0000, fakeHeap + 0x10000
	fakeBase, fakeBaseEnd          = 0x7f00_0000_0000, fakeBase + 4<<20
	fakeExtents, fakeExtentsEnd    = fakeBaseEnd, fakeExtents + 0x10000
)

// fake is a process that stands still. Only the pages that have a word set are resident.
type fake struct {
	words map[uint64]uint64
	pages map[uint64]bool
	// written has the addresses of the words, in the order in which they were set.
	written []uint64
}

func (f *fake) set(address uint64, words ...uint64) {
	for i, word := range words {
		at := address + 8*uint64(i)
		f.words[at], f.pages[at/uint64(os.Getpagesize())], f.written = word, true, append(f.written, at)
	}
}

// newFake has, from each allocator, a block that the variable holds, one that hangs on that, a lost one and a free one.
func newFake() *fake {
	f := &fake{words: map[uint64]uint64{}, pages: map[uint64]bool{}}

	const top, lastBin = fakeHeap + 0x140, fakeArena + 96 + 2032
	f.set(fakeArena, 0, 0, 0)
	f.set(fakeArena+96, top)
	f.set(lastBin, lastBin-16, lastBin-16, 0, 0, fakeArena, 0, 0, fakeHeapEnd-fakeHeap)
	f.set(fakeHeap+8, 0x31, fakeHeap+0x40)
	f.set(fakeHeap+0x38, 0x41, 0)
	f.set(fakeHeap+0x78, 0x61, 0)
	f.set(fakeHeap+0xd0, 0x60, 0x70, 0)
	f.set(top+8, fakeHeapEnd-top|1)

	const leaf, slab, unused = fakeBase + 0xc0, fakeBase + 3<<20, fakeBase + 3<<20 + 0x1000
	const class128, isSlab = 8, 1 << 12
	f.set(fakeBSS+8*(fakeExtents>>30), leaf)
	f.set(fakeBase, fakeBaseEnd-fakeBase, 0, 0, unused, fakeBaseEnd-unused)
	f.set(leaf+8*(fakeExtents>>12&(1<<18-1)), class128<<48|slab|1)
	f.set(slab, class128<<20|isSlab, fakeExtents, 4096)
	f.set(slab+64, 1<<32-1-7)
	f.set(fakeExtents, fakeExtents+128)

	f.set(fakeVariable, fakeHeap+0x10, fakeExtents)
	return f
}

func (*fake) Areas() ([]process.Area, error) {
	area := func(start, end uint64) process.Area {
		return process.Area{Start: start, End: end, Readable: true, Writable: true}
	}
	data := area(fakeData, fakeBSS)
	data.HasFile, data.Path, data.Offset = true, "/program", 0x10000
	return []process.Area{data, area(fakeBSS, fakeDataEnd), area(fakeHeap, fakeHeapEnd), area(fakeBase, fakeExtentsEnd)}, nil
}

func (f *fake) Pages(pages []process.Page, address uint64) error {
	clear(pages)
	for page := range f.pages {
		if i := page - address/uint64(os.Getpagesize()); i < uint64(len(pages)) {
			pages[i] = process.OwnPage
		}
	}
	return nil
}

func (f *fake) Read(p []byte, address uint64) error {
	clear(p)
	for at, word := range f.words {
		if at >= address && at+8 <= address+uint64(len(p)) {
			binary.NativeEndian.PutUint64(p[at-address:], word)
		}
	}
	return nil
}

func (f *fake) Resident() (anonymous, shared int64, ok bool) {
	return int64(len(f.pages) * os.Getpagesize()), 0, true
}

// Threads has one, whose own variables lie beside the program's.
func (*fake) Threads() ([]image.Thread, error) {
	return []image.Thread{{ID: 1, Registers: slices.Repeat([]uint64{0}, 34), ThreadPointer: fakeData + 0x800}}, nil
}

func (*fake) PID() int                                      { return 1 }
func (*fake) Progress() uint64                              { return 0 }
func (*fake) KernelRoots() []uint64                         { return nil }
func (*fake) OpenFile(*process.Area) (*elffile.File, error) { return nil, elffile.ErrFormat }
func (*fake) Root() *rootfs.Root                            { return nil }
func (*fake) AreUnreserved(int, []uint64) map[uint64]bool   { return nil }
