package elffile

import (
	"debug/elf"
	"encoding/binary"
	"strings"
)

const (
	goInfoMagic      = "\xff Go buildinf:"
	goInfoHeaderSize = 32
	goInfoAlignment  = 16
	goInfoInline     = 2 // A flag: the strings follow the header (since Go 1.18).
	// maxGoInfoSearch is how far into each writable segment the header is
	// sought when there are no section headers.
	maxGoInfoSearch = 256 << 10
	// maxGoInfoSegments is how many such segments are searched. Linkers make one or two.
	maxGoInfoSegments = 8
	maxGoVersion      = 256
)

// GoVersion returns the toolchain's version, such as "go1.26.0", or "" if the
// file holds no Go runtime.
func (f *File) GoVersion() string { return f.goVersion() }

func (f *File) readGoVersion() string {
	if s, ok := f.Section(".go.buildinfo"); ok {
		return f.findGoVersion(s.Offset, s.Size)
	}
	if len(f.sections()) > 0 {
		return ""
	}
	searched := 0
	for s := range f.Segments(elf.PT_LOAD, elf.PF_W) {
		if searched++; searched > maxGoInfoSegments {
			break
		}
		if version := f.findGoVersion(s.Off, s.Filesz); version != "" {
			return version
		}
	}
	return ""
}

func (f *File) findGoVersion(offset, size uint64) string {
	c := f.Cursor(offset+-offset%goInfoAlignment, min(size, maxGoInfoSearch), 4*smallWindow)
	for c.Before(c.Size()) {
		head := c.Bytes(goInfoAlignment)
		if head == nil || string(head[:len(goInfoMagic)]) != goInfoMagic {
			continue
		}
		if head[goInfoAlignment-1]&goInfoInline != 0 {
			c.Skip(goInfoHeaderSize - goInfoAlignment)
			return strings.ToValidUTF8(string(c.Bytes(min(c.ULEB(), maxGoVersion))), "")
		}
		var header [16]byte
		if f.ReadAddress(header[:], c.U64()) != nil {
			return ""
		}
		text := f.CursorAt(binary.LittleEndian.Uint64(header[:]), maxGoVersion)
		return strings.ToValidUTF8(string(text.Bytes(min(binary.LittleEndian.Uint64(header[8:]), maxGoVersion))), "")
	}
	return ""
}
