package elffile

import (
	"debug/elf"
	"fmt"
	"iter"
	"os"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
)

// Segments yields the program headers of one type that have all of flags.
func (f *File) Segments(kind elf.ProgType, flags elf.ProgFlag) iter.Seq[elf.ProgHeader] {
	return func(yield func(elf.ProgHeader) bool) {
		for _, s := range f.segments {
			if s.Type == kind && s.Flags&flags == flags && !yield(s) {
				return
			}
		}
	}
}

// Address returns the ELF address at which a file offset is loaded.
//
// lld packs segments without padding, so one page of the file can be mapped at
// two addresses. The executable one wins, which also makes the answer right for
// the page-aligned offset of an executable mapping.
func (f *File) Address(fileOffset uint64) (uint64, bool) {
	for _, pass := range [...]struct {
		flags elf.ProgFlag
		page  uint64
	}{{elf.PF_X, 1}, {elf.PF_X, uint64(os.Getpagesize())}, {0, 1}} {
		for s := range f.Segments(elf.PT_LOAD, pass.flags) {
			if lead := s.Off % pass.page; fileOffset-(s.Off-lead) < s.Filesz+lead {
				return s.Vaddr + fileOffset - s.Off, true
			}
		}
	}
	return 0, false
}

// Offset returns the file offset that is loaded at an ELF address.
func (f *File) Offset(address uint64) (uint64, bool) {
	offset, size := f.Extent(address)
	return offset, size > 0
}

// Extent returns the file offset of an ELF address, and how many bytes its
// segment holds from there on. The size is 0 if the file does not back it.
func (f *File) Extent(address uint64) (offset, size uint64) {
	for s := range f.Segments(elf.PT_LOAD, 0) {
		if into := address - s.Vaddr; address >= s.Vaddr && into < s.Filesz {
			return s.Off + into, s.Filesz - into
		}
	}
	return 0, 0
}

// CursorAt returns a cursor from an ELF address to the end of its segment.
func (f *File) CursorAt(address uint64, window int) *cursor.Cursor {
	offset, size := f.Extent(address)
	return f.Cursor(offset, size, window)
}

// ReadAddress fills p from an ELF address. The bytes must lie in one segment.
func (f *File) ReadAddress(p []byte, address uint64) error {
	offset, size := f.Extent(address)
	if uint64(len(p)) > size {
		return fmt.Errorf("read %d bytes at %#x: not within a segment", len(p), address)
	}
	if n, err := f.src.ReadAt(p, int64(offset)); n < len(p) {
		return fmt.Errorf("read %d bytes at %#x: %w", len(p), address, err)
	}
	return nil
}

// Text returns the ELF addresses that span the executable segments, and the
// file offset of start. All are 0 if there is no such segment.
func (f *File) Text() (start, limit, offset uint64) {
	for s := range f.Segments(elf.PT_LOAD, elf.PF_X) {
		if limit == 0 || s.Vaddr < start {
			start, offset = s.Vaddr, s.Off
		}
		limit = max(limit, s.Vaddr+s.Memsz)
	}
	return start, limit, offset
}

// Interpreter returns the path of the dynamic loader, or "".
func (f *File) Interpreter() string {
	for s := range f.Segments(elf.PT_INTERP, 0) {
		return f.Cursor(s.Off, s.Filesz, smallWindow).Text(0)
	}
	return ""
}
