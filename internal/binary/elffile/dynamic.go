package elffile

import (
	"debug/elf"
	"iter"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
)

const (
	maxDynamicEntries = 4096
	maxRelocations    = 16 << 20
	relocationSize    = 24
	// maxRelocationNames bounds the bytes of names that one sweep returns.
	maxRelocationNames = 16 << 20
)

// dynamic is the PT_DYNAMIC segment.
type dynamic struct {
	values   map[elf.DynTag]uint64
	needed   []uint64
	tooLarge bool
}

func (f *File) readDynamic() dynamic {
	d := dynamic{values: map[elf.DynTag]uint64{}}
	for s := range f.Segments(elf.PT_DYNAMIC, 0) {
		c := f.Cursor(s.Off, s.Filesz, smallWindow)
		for count := 0; ; count++ {
			tag, value := elf.DynTag(c.U64()), c.U64()
			if tag == elf.DT_NULL || c.Err() != nil {
				break
			}
			if count == maxDynamicEntries {
				return dynamic{tooLarge: true}
			}
			if tag == elf.DT_NEEDED {
				d.needed = append(d.needed, value)
			}
			d.values[tag] = value
		}
		break
	}
	return d
}

// DynamicValue returns the value of an entry in the dynamic segment.
func (f *File) DynamicValue(tag elf.DynTag) (uint64, bool) {
	value, ok := f.dynamic().values[tag]
	return value, ok
}

// dynamicTable returns a cursor at the table that tag points to, or an empty one.
func (f *File) dynamicTable(tag elf.DynTag, window int) *cursor.Cursor {
	if address, ok := f.DynamicValue(tag); ok {
		return f.CursorAt(address, window)
	}
	return &cursor.Cursor{}
}

// Needed returns the names of the libraries that the file links to.
func (f *File) Needed() []string {
	var needed []string
	names := f.dynamicTable(elf.DT_STRTAB, smallWindow)
	for _, offset := range f.dynamic().needed {
		if name := names.Text(offset); name != "" {
			needed = append(needed, name)
		}
	}
	return needed
}

// Soname returns the name that a library gives itself, or "".
func (f *File) Soname() string { return f.soname() }

func (f *File) readSoname() string {
	if offset, ok := f.DynamicValue(elf.DT_SONAME); ok {
		return f.dynamicTable(elf.DT_STRTAB, smallWindow).Text(offset)
	}
	return ""
}

// dynamicSymbolCount works out the size of the dynamic symbol table, which only
// the hash tables reveal.
func (f *File) dynamicSymbolCount() uint64 {
	if c := f.dynamicTable(elf.DT_HASH, smallWindow); c.Size() > 0 {
		c.Skip(4)
		return uint64(c.U32())
	}
	c := f.dynamicTable(elf.DT_GNU_HASH, sweepWindow)
	buckets, first, bloomWords := c.U32(), uint64(c.U32()), uint64(c.U32())
	c.Skip(4 + 8*bloomWords)
	if buckets > maxSymbols {
		return uint64(buckets)
	}
	var last uint64
	for range buckets {
		last = max(last, uint64(c.U32()))
		if c.Err() != nil {
			return 0
		}
	}
	if last < first {
		return first
	}
	// The low bit of a hash marks the end of its chain.
	c.Skip(4 * (last - first))
	for c.U32()&1 == 0 && c.Err() == nil && last < maxSymbols {
		last++
	}
	return last + 1
}

// Relocation says what the dynamic loader puts in a slot.
type Relocation struct {
	// Symbol is "" for a reference to the file's own code or data.
	Symbol string
	// Target is the ELF address referred to, or 0 if it is in another file.
	Target uint64
	// IFunc means that Target is a resolver, and the slot gets its result.
	IFunc bool
}

// Relocations looks up many slots in one sweep. Slots without a relocation that
// stores an address are left out, and so are those past the limit on names.
func (f *File) Relocations(slots []uint64) map[uint64]Relocation {
	pending := make(map[uint64]bool, len(slots))
	for _, slot := range slots {
		pending[slot] = true
	}
	found, nameBytes := map[uint64]Relocation{}, 0
	for raw := range f.RawRelocations() {
		if pending[raw.Off] {
			delete(pending, raw.Off)
			if r, ok := f.relocation(raw.Info, uint64(raw.Addend)); ok {
				found[raw.Off] = r
				nameBytes += len(r.Symbol)
			}
		}
		if len(pending) == 0 || nameBytes > maxRelocationNames {
			break
		}
	}
	return found
}

// relocationBytes returns the size that a tag gives a table, or 0 past the limit.
func (f *File) relocationBytes(tag elf.DynTag) uint64 {
	if size := f.dynamic().values[tag]; size/relocationSize <= maxRelocations {
		return size
	}
	return 0
}

// RelocationCount returns the most that RawRelocations yields.
func (f *File) RelocationCount() uint64 {
	return (f.relocationBytes(elf.DT_PLTRELSZ) + f.relocationBytes(elf.DT_RELASZ)) / relocationSize
}

// RawRelocations yields the dynamic relocations, those of the PLT first.
func (f *File) RawRelocations() iter.Seq[elf.Rela64] {
	return func(yield func(elf.Rela64) bool) {
		//nolint:misspell // The name of the tag.
		for _, table := range [...][2]elf.DynTag{{elf.DT_JMPREL, elf.DT_PLTRELSZ}, {elf.DT_RELA, elf.DT_RELASZ}} {
			c := f.dynamicTable(table[0], sweepWindow)
			for size := f.relocationBytes(table[1]); c.Before(size); {
				r := elf.Rela64{Off: c.U64(), Info: c.U64(), Addend: int64(c.U64())}
				if c.Err() == nil && !yield(r) {
					return
				}
			}
		}
	}
}

func (f *File) relocation(info, addend uint64) (Relocation, bool) {
	// The numbers of the two architectures do not overlap.
	switch elf.R_TYPE64(info) {
	case uint32(elf.R_X86_64_RELATIVE), uint32(elf.R_AARCH64_RELATIVE):
		return Relocation{Target: addend}, true
	case uint32(elf.R_X86_64_IRELATIVE), uint32(elf.R_AARCH64_IRELATIVE):
		return Relocation{Target: addend, IFunc: true}, true
	case uint32(elf.R_X86_64_JMP_SLOT), uint32(elf.R_X86_64_GLOB_DAT), uint32(elf.R_X86_64_64),
		uint32(elf.R_AARCH64_JUMP_SLOT), uint32(elf.R_AARCH64_GLOB_DAT), uint32(elf.R_AARCH64_ABS64):
	default:
		return Relocation{}, false
	}
	c := f.dynamicTable(elf.DT_SYMTAB, symbolSize)
	c.MoveTo(uint64(elf.R_SYM64(info)) * symbolSize)
	e := readEntry(c)
	r := Relocation{Symbol: f.dynamicTable(elf.DT_STRTAB, smallWindow).Text(uint64(e.NameOffset))}
	if e.defined {
		r.Target, r.IFunc = e.Address+addend, e.Type == elf.STT_GNU_IFUNC
	}
	return r, c.Err() == nil
}
