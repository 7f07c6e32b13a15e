// Package elffile reads ELF files that may be huge, corrupt or hostile.
//
// It reads on demand with pread, since a mapped file that is truncated raises
// SIGBUS, and holds nothing but headers in memory. A table that cannot be read
// is treated as absent, so see Attempt and Via for a filesystem that does not answer.
package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"syscall"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
)

// maxSegments is above the number of program headers that Linux will load.
const maxSegments = 2048

// Sizes of read buffers, for a few records and for a sweep over a table.
const (
	smallWindow = 1 << 10
	sweepWindow = 64 << 10
)

// ErrFormat reports a file that is not a well-formed little-endian ELF file.
var ErrFormat = errors.New("not a valid ELF file")

// ID identifies the contents of a file for as long as the file is open.
type ID struct {
	Device, Inode uint64
	Size          int64
	// Modified is in Unix nanoseconds.
	Modified int64
}

// Opened is an open file, such as a slowio.File.
type Opened interface {
	io.ReaderAt
	io.Closer
	Name() string
	Stat() (fs.FileInfo, error)
}

// Identify returns the identity of f.
func Identify(f Opened) (ID, error) {
	info, err := f.Stat()
	if err != nil {
		return ID{}, err
	}
	st, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return ID{}, fmt.Errorf("identify %s: %w", f.Name(), errors.ErrUnsupported)
	}
	return ID{Device: st.Dev, Inode: st.Ino, Size: st.Size, Modified: st.Mtim.Nano()}, nil
}

// File is an open ELF file. It is safe for concurrent use.
type File struct {
	src      io.ReaderAt
	size     uint64
	header   elf.Header64
	segments []elf.ProgHeader

	sections  func() []Section
	dynamic   func() dynamic
	ids       func() identifiers
	goVersion func() string
	soname    func() string
}

// New reads the headers of f. It takes f over, and closes it on error.
func New(f Opened) (*File, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	file, err := FromReader(f, uint64(info.Size()))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("read %s: %w", f.Name(), err), f.Close())
	}
	return file, nil
}

// FromBytes reads an image that is in memory, such as the vDSO. It keeps b.
func FromBytes(b []byte) (*File, error) { return FromReader(bytes.NewReader(b), uint64(len(b))) }

// FromReader reads an image of size bytes. The File is as safe for concurrent
// use as src is, and its Close closes src if that is an io.Closer.
func FromReader(src io.ReaderAt, size uint64) (*File, error) {
	f := &File{src: src, size: size}
	if err := f.readHeaders(); err != nil {
		return nil, err
	}
	f.sections = sync.OnceValue(f.readSections)
	f.dynamic = sync.OnceValue(f.readDynamic)
	f.ids = sync.OnceValue(f.readIdentifiers)
	f.goVersion = sync.OnceValue(f.readGoVersion)
	f.soname = sync.OnceValue(f.readSoname)
	return f, nil
}

func (f *File) readHeaders() error {
	c := f.Cursor(0, f.size, smallWindow)
	h := &f.header
	if !decode(c, h) || string(h.Ident[:4]) != elf.ELFMAG || elf.Data(h.Ident[elf.EI_DATA]) != elf.ELFDATA2LSB {
		return ErrFormat
	}
	if f.Is32Bit() {
		// The two layouts part after the machine, so such a file looks empty.
		f.header = elf.Header64{Ident: h.Ident, Type: h.Type, Machine: h.Machine}
		return nil
	}
	var p elf.Prog64
	if elf.Class(h.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || h.Phnum > maxSegments ||
		h.Phnum > 0 && int(h.Phentsize) != binary.Size(p) {
		return ErrFormat
	}
	c.MoveTo(h.Phoff)
	for range h.Phnum {
		if !decode(c, &p) {
			return fmt.Errorf("%w: program headers: %w", ErrFormat, c.Err())
		}
		f.segments = append(f.segments, elf.ProgHeader{
			Type: elf.ProgType(p.Type), Flags: elf.ProgFlag(p.Flags),
			Off: p.Off, Vaddr: p.Vaddr, Filesz: p.Filesz, Memsz: p.Memsz, Align: p.Align,
		})
	}
	return nil
}

// decode fills a struct of debug/elf from the cursor.
func decode(c *cursor.Cursor, record any) bool {
	_, err := binary.Decode(c.Bytes(uint64(binary.Size(record))), binary.LittleEndian, record)
	return err == nil
}

// Close releases the file. Later reads fail.
func (f *File) Close() error {
	if c, ok := f.src.(io.Closer); ok {
		return c.Close()
	}
	return nil
}

// Machine returns the architecture that the file is for.
func (f *File) Machine() elf.Machine { return elf.Machine(f.header.Machine) }

// Is32Bit reports a 32-bit file, of which nothing but the machine is read.
func (f *File) Is32Bit() bool { return elf.Class(f.header.Ident[elf.EI_CLASS]) == elf.ELFCLASS32 }

// Entry returns the address of the entry point, or 0.
func (f *File) Entry() uint64 { return f.header.Entry }

// Size returns the length of the file when it was opened.
func (f *File) Size() uint64 { return f.size }

// ReadAt reads by file offset.
func (f *File) ReadAt(p []byte, offset int64) (int, error) { return f.src.ReadAt(p, offset) }

// Range returns a reader of size bytes at a file offset, cut to the file's end.
func (f *File) Range(offset, size uint64) *io.SectionReader {
	offset = min(offset, f.size)
	return io.NewSectionReader(f.src, int64(offset), int64(min(size, f.size-offset)))
}

// Cursor returns a cursor over Range(offset, size).
func (f *File) Cursor(offset, size uint64, window int) *cursor.Cursor {
	r := f.Range(offset, size)
	return cursor.New(r, uint64(r.Size()), window)
}
