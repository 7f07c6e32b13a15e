package image

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"path"
	"slices"
	"sort"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack/symbolize"
)

const (
	// maxModules bounds the files that are open at once.
	maxModules = 1024
	// symbolCost is about what a symbol takes in memory, with the slack of a slice.
	symbolCost = 80
)

// Module is an executable or a library, as it is loaded.
type Module struct {
	Span
	Path string
	// Bias is what has been added to the addresses in the file.
	Bias      uint64
	File      *elffile.File
	IsProgram bool

	modules *Modules
	// segments is its pages. The gaps between them are free for other mappings, as is usual on arm64.
	segments []Span
	// debug is its separate debug file, or nil. It and symbols are read when they are first needed.
	debug      *elffile.File
	hasSymbols bool
	tables     []elffile.SymbolTable
	// variables and threadLocals are sorted.
	variables, threadLocals []symbol
}

type symbol struct {
	elffile.Entry
	table int
}

// Modules is those of a process, by address.
type Modules struct {
	All []*Module
	// Program is what their files say of the process's memory.
	Program region.Program
	// Missing says which files could not be read, and why.
	Missing []string

	memory           *Memory
	debugDirectories []string
}

// OpenModules opens the files of m's Mapped. The caller must Close the result.
func OpenModules(m *Memory, debugDirectories []string) *Modules {
	ms := &Modules{memory: m, debugDirectories: debugDirectories}
	// A program or a library has a part that is written to, which a mapped data file seldom has.
	hasData := map[string]bool{}
	for _, a := range m.Mapped {
		hasData[a.Path] = hasData[a.Path] || a.Writable && !a.Shared && a.Offset > 0
	}
	for i := range m.Mapped {
		a := &m.Mapped[i]
		if !a.HasFile || a.Shared || a.Offset != 0 || !hasData[a.Path] || len(ms.All) == maxModules || ms.At(a.Start) != nil {
			continue
		}
		f, err := m.OpenFile(a)
		if err == nil {
			ms.add(f, a)
		} else if !errors.Is(err, elffile.ErrFormat) {
			ms.Missing = append(ms.Missing, fmt.Sprintf("%s: %v", a.Path, err))
		}
	}
	return ms
}

func (ms *Modules) add(f *elffile.File, first *process.Area) {
	object := &process.Object{Path: first.Path, ELF: f}
	module := &Module{Span: Span{Start: first.Start, End: first.End}, Path: first.Path, File: f, IsProgram: object.IsProgram(), modules: ms}
	for segment := range f.Segments(elf.PT_LOAD, 0) {
		if segment.Off < pageSize && module.Bias == 0 && module.End == first.End {
			module.Bias = first.Start - (segment.Vaddr - segment.Off)
		}
		start := module.Bias + segment.Vaddr
		end := min(start+segment.Memsz, maxAddress)
		module.End = max(module.End, end)
		module.segments = append(module.segments, Span{Start: start &^ (pageSize - 1), End: (end + pageSize - 1) &^ (pageSize - 1)})
	}
	ms.All = append(ms.All, module)
	traits := region.TraitsByName(object)
	if module.IsProgram {
		traits |= region.TraitsBySymbols(f)
	}
	ms.Program.Add(f, process.Mapping{Start: first.Start}, traits)
}

// Close closes the files.
func (ms *Modules) Close() {
	for _, m := range ms.All {
		_ = m.File.Close()
		if m.debug != nil {
			_ = m.debug.Close()
		}
	}
}

// At returns the module that holds an address, or nil.
func (ms *Modules) At(address uint64) *Module {
	i := sort.Search(len(ms.All), func(i int) bool { return ms.All[i].Start > address })
	if i == 0 || !ms.All[i-1].Holds(address) || !slices.ContainsFunc(ms.All[i-1].segments, func(s Span) bool { return s.Holds(address) }) {
		return nil
	}
	return ms.All[i-1]
}

// Name returns the file's, without its directory.
func (m *Module) Name() string { return path.Base(m.Path) }

// DebugFile returns the file that would have its DWARF.
func (m *Module) DebugFile() *elffile.File {
	m.readSymbols()
	return cmp.Or(m.debug, m.File)
}

func (m *Module) readSymbols() {
	if m.hasSymbols {
		return
	}
	m.hasSymbols, m.tables = true, m.File.SymbolTables()
	if _, hasOwn := m.File.Section(".debug_info"); !hasOwn {
		m.debug = symbolize.DebugFile(symbolize.Object{File: m.File, Path: m.Path, Root: m.modules.memory.Root()}, m.modules.debugDirectories)
	}
	if m.debug != nil {
		m.tables = append(m.tables, m.debug.SymbolTables()...)
	}
	room := m.modules.memory.Room
	left := room.Left() / 8 / symbolCost
	for i, table := range m.tables {
		// What a broken table has before its flaw is of use too.
		_ = table.Each(func(e elffile.Entry) {
			list := &m.variables
			if e.Type == elf.STT_TLS {
				list = &m.threadLocals
			}
			if (e.Type == elf.STT_OBJECT || e.Type == elf.STT_TLS) && e.Size >= 8 && left > 0 {
				*list, left = append(*list, symbol{e, i}), left-1
			}
		})
	}
	room.Take(symbolCost * int64(len(m.variables)+len(m.threadLocals)))
	for _, list := range [][]symbol{m.variables, m.threadLocals} {
		slices.SortStableFunc(list, func(a, b symbol) int { return cmp.Compare(a.Address, b.Address) })
	}
}

// Variable is a symbol for data. Its Span is in the file's addresses, or in its thread-local storage.
type Variable struct {
	Span
	// Symbol is as the file has it.
	Symbol string
}

// VariableAt returns the variable that holds an address of the file, or an offset in its thread-local storage.
func (m *Module) VariableAt(address uint64, threadLocal bool) (v Variable, ok bool) {
	m.readSymbols()
	list := m.variables
	if threadLocal {
		list = m.threadLocals
	}
	i := sort.Search(len(list), func(i int) bool { return list[i].Address > address })
	if i == 0 || address-list[i-1].Address >= list[i-1].Size {
		return v, false
	}
	s := list[i-1]
	return Variable{Span{Start: s.Address, End: s.Address + s.Size}, string(m.tables[s.table].Name(s.Entry))}, true
}

// ClassOf returns the C++ class whose vtable a word points into, or "".
func (ms *Modules) ClassOf(word uint64) string {
	m := ms.At(word)
	if m == nil || word%8 != 0 {
		return ""
	}
	if v, ok := m.VariableAt(word-m.Bias, false); ok {
		// A class with virtual bases has some words more before its functions.
		if name, isVtable := strings.CutPrefix(v.Symbol, "_ZTV"); isVtable && word-m.Bias-v.Start >= 16 {
			return className(name)
		}
		return ""
	}
	// A stripped file still has the names that typeid gives. Before a vtable's functions come the
	// offset to the object's start and its type_info, which has a vtable of its own and then the name.
	offset, ok := ms.constant(word - 16)
	info, _ := ms.constant(word - 8)
	infoVtable, _ := ms.constant(info)
	if !ok || offset != 0 || ms.At(infoVtable) == nil {
		return ""
	}
	name, _ := ms.constant(info + 8)
	// The name comes from the file, so it can never be the process's data.
	owner := ms.At(name)
	if owner == nil {
		return ""
	}
	const maxName = 1024
	return className(strings.TrimPrefix(string(owner.File.CursorAt(name-owner.Bias, maxName).CString()), "*"))
}

// constant reads a word of a module from memory or, if it has never been touched, from the file.
func (ms *Modules) constant(address uint64) (uint64, bool) {
	m := ms.At(address)
	if m == nil || address%8 != 0 {
		return 0, false
	}
	if word, ok := ms.memory.Constant(address); ok {
		return word, true
	}
	var word [1]uint64
	err := m.File.ReadAddress(asBytes(word[:]), address-m.Bias)
	return word[0], err == nil
}

// className demangles a type. It returns "" unless that is a class.
func className(mangled string) string {
	if mangled == "" || !strings.ContainsAny(mangled[:1], "123456789NSZ") {
		return ""
	}
	name, ok := strings.CutPrefix(symbolize.SourceName("_ZTV"+mangled), "vtable for ")
	if !ok {
		return ""
	}
	return name
}
