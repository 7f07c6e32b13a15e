package elffile

import (
	"debug/elf"
	"encoding/binary"
)

const (
	// maxSections is for linked files, which have some tens of sections.
	maxSections = 4096
	// maxSectionName cuts names, to bound what a file can make us keep.
	maxSectionName = 64
)

// Section is a section header. Offset and Size describe the bytes in the file,
// which may be compressed.
type Section struct {
	Name                  string
	Type                  elf.SectionType
	Flags                 elf.SectionFlag
	Address, Offset, Size uint64
	EntrySize             uint64
	link                  uint32
}

// Section returns the first section of that name whose bytes are in the file.
func (f *File) Section(name string) (Section, bool) {
	for _, s := range f.sections() {
		if s.Name == name && s.Type != elf.SHT_NOBITS && s.Size > 0 {
			return s, true
		}
	}
	return Section{}, false
}

// CodeSection returns the executable section that holds an ELF address.
func (f *File) CodeSection(address uint64) (Section, bool) {
	for _, s := range f.sections() {
		if s.Flags&elf.SHF_EXECINSTR != 0 && address-s.Address < s.Size {
			return s, true
		}
	}
	return Section{}, false
}

// IsPLT reports whether the section holds the linker's call stubs.
func (s Section) IsPLT() bool {
	return s.Name == ".plt" || s.Name == ".plt.sec" || s.Name == ".plt.got" || s.Name == ".iplt"
}

func (f *File) readSections() []Section {
	var raw elf.Section64
	h := &f.header
	if h.Shoff == 0 || int(h.Shentsize) != binary.Size(raw) || h.Shnum > maxSections || h.Shstrndx >= h.Shnum {
		return nil
	}
	c := f.Cursor(h.Shoff, f.size, 4*smallWindow)
	sections := make([]Section, h.Shnum)
	nameOffsets := make([]uint32, h.Shnum)
	for i := range sections {
		if !decode(c, &raw) {
			return nil
		}
		nameOffsets[i] = raw.Name
		sections[i] = Section{
			Type: elf.SectionType(raw.Type), Flags: elf.SectionFlag(raw.Flags),
			Address: raw.Addr, Offset: raw.Off, Size: raw.Size, EntrySize: raw.Entsize, link: raw.Link,
		}
	}
	names := f.Cursor(sections[h.Shstrndx].Offset, sections[h.Shstrndx].Size, smallWindow)
	for i, offset := range nameOffsets {
		names.Restart(uint64(offset))
		name := names.CString()
		sections[i].Name = string(name[:min(len(name), maxSectionName)])
	}
	return sections
}

// DebugLink returns the name and CRC-32 of the file's separate debug file.
func (f *File) DebugLink() (name string, crc uint32, ok bool) {
	s, ok := f.Section(".gnu_debuglink")
	if !ok {
		return "", 0, false
	}
	c := f.Cursor(s.Offset, s.Size, smallWindow)
	name = c.Text(0)
	c.Skip(-c.Pos() % 4)
	crc = c.U32()
	return name, crc, c.Err() == nil && name != ""
}
