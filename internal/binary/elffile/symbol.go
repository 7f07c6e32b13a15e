package elffile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
)

const (
	symbolSize = 24
	// maxSymbols bounds the entries of one table.
	maxSymbols = 16 << 20
	// maxKeptBytes bounds the result of Functions.
	maxKeptBytes = 128 << 20
	// maxNameBytes bounds the names that Functions reads. Symbols can share a
	// name, so the size of the file does not.
	maxNameBytes = 1 << 30
	// nameBatch is how many names are fetched in one sweep of a string table.
	nameBatch = 64 << 10
)

// ErrTooManySymbols reports a table, or a search of it, that is past a limit.
var ErrTooManySymbols = fmt.Errorf("the symbol table is %w", ErrTooLarge)

// Symbol is a function that the file defines.
type Symbol struct {
	// Name has no version suffix.
	Name          string
	Address, Size uint64
	// IFunc means that Address is a resolver. Dynamic symbols come from .dynsym.
	// Global is also true of weak symbols.
	IFunc, Dynamic, Global bool
}

// Entry is a record of a symbol table, without its name.
type Entry struct {
	Address, Size uint64
	NameOffset    uint32
	Type          elf.SymType
	Bind          elf.SymBind
	defined       bool
}

// IsFunction reports whether the entry is typed as code.
func (e Entry) IsFunction() bool { return e.Type == elf.STT_FUNC || e.Type == elf.STT_GNU_IFUNC }

func readEntry(c *cursor.Cursor) Entry {
	b := c.Bytes(symbolSize)
	if b == nil {
		return Entry{}
	}
	section := elf.SectionIndex(binary.LittleEndian.Uint16(b[6:]))
	return Entry{
		NameOffset: binary.LittleEndian.Uint32(b),
		Type:       elf.ST_TYPE(b[4]),
		Bind:       elf.ST_BIND(b[4]),
		Address:    binary.LittleEndian.Uint64(b[8:]),
		Size:       binary.LittleEndian.Uint64(b[16:]),
		defined:    section != elf.SHN_UNDEF && section != elf.SHN_ABS,
	}
}

// SymbolTable reads .symtab or .dynsym. It is not safe for concurrent use.
type SymbolTable struct {
	Dynamic        bool
	entries, names *cursor.Cursor
}

// SymbolTables returns .dynsym and .symtab, in that order, if they exist.
func (f *File) SymbolTables() []SymbolTable {
	var tables []SymbolTable
	if t, ok := f.sectionTable(elf.SHT_DYNSYM); ok {
		tables = append(tables, t)
	} else if address, ok := f.DynamicValue(elf.DT_SYMTAB); ok {
		offset, size := f.Extent(address)
		tables = append(tables, SymbolTable{
			Dynamic: true,
			entries: f.Cursor(offset, min(size, f.dynamicSymbolCount()*symbolSize), sweepWindow),
			names:   f.dynamicTable(elf.DT_STRTAB, 4*smallWindow),
		})
	}
	if t, ok := f.sectionTable(elf.SHT_SYMTAB); ok {
		tables = append(tables, t)
	}
	return tables
}

func (f *File) sectionTable(kind elf.SectionType) (SymbolTable, bool) {
	sections := f.sections()
	for _, s := range sections {
		if s.Type == kind && int(s.link) < len(sections) {
			return SymbolTable{
				Dynamic: kind == elf.SHT_DYNSYM,
				entries: f.Cursor(s.Offset, s.Size, sweepWindow),
				names:   f.Cursor(sections[s.link].Offset, sections[s.link].Size, 4*smallWindow),
			}, true
		}
	}
	return SymbolTable{}, false
}

// Len returns how many entries the table has.
func (t SymbolTable) Len() uint64 { return t.entries.Size() / symbolSize }

// Each calls visit for every named entry that the file defines.
func (t SymbolTable) Each(visit func(Entry)) error {
	if t.Len() > maxSymbols {
		return ErrTooManySymbols
	}
	c := t.entries
	for c.Restart(0); c.Before(t.Len() * symbolSize); {
		if e := readEntry(c); e.defined && e.NameOffset != 0 {
			visit(e)
		}
	}
	if err := c.Err(); err != nil {
		return fmt.Errorf("read symbol table: %w", err)
	}
	return nil
}

// Name returns an entry's name without its version, valid until the next call.
func (t SymbolTable) Name(e Entry) []byte {
	t.names.Restart(uint64(e.NameOffset))
	name, _, _ := bytes.Cut(t.names.CString(), []byte("@"))
	return name
}

// Functions returns the functions of .dynsym and .symtab whose name passes keep,
// which must not retain it. A function that is in both tables appears twice.
func (f *File) Functions(keep func(name []byte) bool) ([]Symbol, error) {
	var (
		kept      []Symbol
		keptBytes int
		batch     []Entry
		nameBytes uint64
	)
	tooMany := func() bool { return keptBytes > maxKeptBytes || nameBytes > maxNameBytes }
	for _, t := range f.SymbolTables() {
		batch = slices.Grow(batch, int(min(t.Len(), nameBatch)))
		// Names are in no order, so sorting turns a read per name into a sweep.
		flush := func() {
			slices.SortFunc(batch, func(a, b Entry) int { return cmp.Compare(a.NameOffset, b.NameOffset) })
			for _, e := range batch {
				if tooMany() {
					break
				}
				name := t.Name(e)
				// The cursor has also passed over the version.
				if t.names.Err() == nil {
					nameBytes += t.names.Pos() - uint64(e.NameOffset)
				} else {
					nameBytes += cursor.MaxString
				}
				if len(name) > 0 && keep(name) {
					keptBytes += len(name) + 2*symbolSize
					kept = append(kept, Symbol{
						Name: string(name), Address: e.Address, Size: e.Size,
						IFunc: e.Type == elf.STT_GNU_IFUNC, Dynamic: t.Dynamic, Global: e.Bind != elf.STB_LOCAL,
					})
				}
			}
			batch = batch[:0]
		}
		err := t.Each(func(e Entry) {
			if e.IsFunction() && !tooMany() {
				batch = append(batch, e)
				if len(batch) == nameBatch {
					flush()
				}
			}
		})
		if err != nil {
			return nil, err
		}
		flush()
	}
	if tooMany() {
		return nil, ErrTooManySymbols
	}
	return kept, nil
}
