package elftest

import (
	"debug/elf"
	"encoding/binary"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

// Text is the address of a crafted file's first part.
const Text = 1 << 20

// Part is a section of a crafted file.
type Part struct {
	Name  string
	Type  elf.SectionType
	Flags elf.SectionFlag
	// Link counts parts from 1.
	Link uint32
	// Segment, if set, gives the part a program header too.
	Segment elf.ProgType
	Data    []byte
	// Hole is how many zeroes follow Data. As in a sparse file, they take no room.
	Hole uint64
}

// Pack returns values in little-endian order. A string gives its bytes.
func Pack(values ...any) (packed []byte) {
	for _, value := range values {
		if text, ok := value.(string); ok {
			value = []byte(text)
		}
		var err error
		if packed, err = binary.Append(packed, binary.LittleEndian, value); err != nil {
			panic(err)
		}
	}
	return packed
}

// Craft returns an amd64 file that one segment maps, at addresses that equal its
// offsets. The first part is at Text, and each other at the next multiple of Text.
func Craft(t testing.TB, parts ...Part) *elffile.File {
	t.Helper()
	const namesAt = Text / 2
	image := sparse{}
	names := []byte{0}
	sections := make([]elf.Section64, 1)
	segments := []elf.Prog64{{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W | elf.PF_X)}}
	at := uint64(Text)
	for _, p := range parts {
		size := uint64(len(p.Data)) + p.Hole
		sections = append(sections, elf.Section64{
			Name: uint32(len(names)), Type: uint32(max(p.Type, elf.SHT_PROGBITS)), Flags: uint64(p.Flags), Addr: at, Off: at, Size: size, Link: p.Link,
		})
		if p.Segment != 0 {
			segments = append(segments, elf.Prog64{Type: uint32(p.Segment), Off: at, Vaddr: at, Filesz: size})
		}
		names = append(append(names, p.Name...), 0)
		if len(p.Data) > 0 {
			image[at] = p.Data
		}
		at += (max(size, 1) + Text - 1) / Text * Text
	}
	sections = append(sections, elf.Section64{Type: uint32(elf.SHT_STRTAB), Off: namesAt, Size: uint64(len(names))})
	segments[0].Filesz, segments[0].Memsz = at, at
	image[namesAt] = names
	image[0] = Pack(elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Machine: uint16(elf.EM_X86_64),
		Phoff: 64, Phentsize: 56, Phnum: uint16(len(segments)),
		Shoff: uint64(64 + 56*len(segments)), Shentsize: 64, Shnum: uint16(len(sections)), Shstrndx: uint16(len(sections) - 1),
	}, segments, sections)
	f, err := elffile.FromReader(io.NewSectionReader(image, 0, int64(at)), at)
	require.NoError(t, err)
	return f
}

// Symbol returns a symbol table's entry for a function.
func Symbol(name uint32, address, size uint64) []byte {
	return Pack(elf.Sym64{Name: name, Info: byte(elf.STT_FUNC), Shndx: 1, Value: address, Size: size})
}

// sparse has bytes by their offset, and zeroes everywhere else.
type sparse map[uint64][]byte

// ReadAt implements io.ReaderAt.
func (s sparse) ReadAt(p []byte, offset int64) (int, error) {
	clear(p)
	from := uint64(offset)
	for at, data := range s {
		if at >= from && at-from < uint64(len(p)) {
			copy(p[at-from:], data)
		} else if at < from && from-at < uint64(len(data)) {
			copy(p, data[from-at:])
		}
	}
	return len(p), nil
}

// GoParts returns the parts of a Go program with one function of size bytes at
// Text. steps is its table of lines. If it is looped, it is inlined into itself.
func GoParts(name string, size uint32, steps []byte, looped bool) []Part {
	const moduleAt, treeAt, tableAt, headerSize = 3 * Text, 4 * Text, 5 * Text, 72
	everywhere := binary.AppendUvarint([]byte{2}, uint64(size)) // The value 0 throughout.
	names, values := Pack(name, "\x00"), Pack("\x00", everywhere, "\x00", steps, "\x00")
	units := uint64(headerSize + len(names))
	var tables uint32
	if looped {
		tables = 3
	}
	return []Part{
		{Name: ".text", Flags: elf.SHF_EXECINSTR, Hole: Text},
		{Name: ".go.buildinfo", Data: Pack("\xff Go buildinf:\x08\x02", [16]byte{}, "\x06go1.26")},
		{Name: ".go.module", Data: Pack([48]uint64{0: tableAt, 1: tableAt + headerSize, 22: Text, 40: treeAt})},
		{Name: ".tree", Hole: 16},
		{Name: ".gopclntab", Data: Pack(
			"\xf1\xff\xff\xff\x00\x00\x01\x08", []uint64{1, 1, 0, headerSize, units, units, units, units + uint64(len(values))}, names, values,
			[]uint32{0, 12, size}, []uint32{0, 0, 0, 0, 1, 0, uint32(2 + len(everywhere)), tables, 0, 0}, []byte{0, 0, 0, 4}, [7]uint32{2: 1})},
	}
}
