// Package gopcln reads the Go runtime's own table of functions, lines and frame
// sizes, which stripping leaves in place. It knows the layouts since Go 1.18.
//
// Unlike debug/gosym, it reads only what a lookup needs.
package gopcln

import (
	"errors"
	"io"
	"sort"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
	"github.com/ebpfprof/ebpfprof/internal/binary/effort"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

const (
	magic118 = 0xfffffff0
	magic120 = 0xfffffff1

	headerSize = 72
	window     = 256

	// maxValueSteps bounds one function's table of values by pc.
	maxValueSteps = 1 << 20
	// meanSteps bounds the steps, and the bytes of text, of the average address.
	meanSteps = 32 << 10
	// maxHeaders bounds the words that look like the start of a table.
	maxHeaders = 256
	// maxInlineDepth bounds the inlined calls at one address.
	maxInlineDepth = 256

	inlineIndexTable = 2 // Among a function's tables by pc.
	inlineTreeData   = 3 // Among a function's data.
	absent           = 0xffffffff
)

// ErrNoTable reports a file without a table that this package can read.
var ErrNoTable = errors.New("no Go function table of a known layout")

// Table is the table of one file. It is not safe for concurrent use.
type Table struct {
	file    *elffile.File
	c       *cursor.Cursor // Over the whole file.
	effort  effort.Allowance
	magic   uint32
	quantum uint64
	count   uint64
	// These are ELF addresses.
	text, funcData uint64
	// These are file offsets.
	names, units, files, values, funcs uint64
}

// Open finds the table of f. Lookups read through src, which is f or a cache of it.
func Open(f *elffile.File, src io.ReaderAt) (*Table, error) {
	t := &Table{file: f, c: cursor.New(src, f.Size(), window), effort: effort.New(meanSteps)}
	headers := 0
	address, ok := search(f, areas(f, 0, ".gopclntab", ".data.rel.ro.gopclntab"), func(address, word uint64) bool {
		// The magic is followed by two zeroes, the instruction size and the pointer size.
		t.magic, t.quantum = uint32(word), word>>48&0xff
		if t.magic != magic118 && t.magic != magic120 || word>>32&0xffff != 0 || word>>56 != 8 {
			return false
		}
		if headers++; headers > maxHeaders {
			return true
		}
		names, ok := t.readHeader(address)
		return ok && names >= headerSize
	})
	if !ok || headers > maxHeaders {
		return nil, ErrNoTable
	}
	names, _ := t.readHeader(address)
	if module, ok := readModule(f, address, address+names); ok {
		t.text, t.funcData = module[moduleText], funcDataBase(f, &module, t.magic)
	}
	if t.text == 0 {
		return nil, ErrNoTable
	}
	return t, nil
}

// readHeader returns where the names start, counted from the header.
func (t *Table) readHeader(address uint64) (names uint64, ok bool) {
	base, size := t.file.Extent(address)
	t.c.Restart(base + 8)
	t.count = t.c.U64()
	t.c.Skip(8)
	t.text = t.c.U64() // Zero since Go 1.26.
	previous := base
	for _, part := range [...]*uint64{&t.names, &t.units, &t.files, &t.values, &t.funcs} {
		offset := t.c.U64()
		*part = base + offset
		if offset >= size || *part < previous {
			return 0, false
		}
		previous = *part
	}
	return t.names - base, t.c.Err() == nil && t.quantum > 0 && t.count > 0 && t.count < t.c.Size()/8
}

// TooLarge reports whether a lookup has been cut short by a limit.
func (t *Table) TooLarge() bool { return t.effort.Exceeded() }

// textAt returns the string at a file offset, or "" if the allowance is spent.
func (t *Table) textAt(offset uint64) string {
	t.c.Restart(offset)
	if text := t.c.CString(); t.effort.Spend(len(text)) {
		return string(text)
	}
	return ""
}

// Func is a function's record.
type Func struct {
	// Entry and End are ELF addresses.
	Entry, End uint64
	// Top marks the outermost function of a stack.
	Top bool
	// WritesSP marks a function that may move to another stack.
	WritesSP bool

	name, frameSizes, fileIndexes, lines, unit uint32
	tableCount, dataCount                      uint32
	extras                                     uint64 // The offset of the tables and data.
}

func (t *Table) u32(offset uint64) uint32 {
	t.c.Restart(offset)
	return t.c.U32()
}

// Find returns the function that holds an ELF address. C code that the linker
// listed without any tables is not found.
func (t *Table) Find(address uint64) (Func, bool) {
	t.effort.Earn()
	// There is one more entry than functions, which marks the end of the last.
	next := uint64(sort.Search(int(t.count)+1, func(i int) bool {
		return t.text+uint64(t.u32(t.funcs+8*uint64(i))) > address
	}))
	if next == 0 || next > t.count {
		return Func{}, false
	}
	c := t.c
	fn := Func{Entry: t.text + uint64(t.u32(t.funcs+8*(next-1)))}
	record := uint64(c.U32())
	fn.End = t.text + uint64(c.U32())
	c.MoveTo(t.funcs + record + 4)
	fn.name = c.U32()
	c.Skip(8)
	fn.frameSizes, fn.fileIndexes, fn.lines, fn.tableCount, fn.unit = c.U32(), c.U32(), c.U32(), c.U32(), c.U32()
	if t.magic == magic120 {
		c.Skip(4)
	}
	c.Skip(1)
	flags := c.U8()
	fn.Top, fn.WritesSP = flags&1 != 0, flags&2 != 0
	c.Skip(1)
	fn.dataCount = uint32(c.U8())
	fn.extras = c.Pos()
	return fn, c.Err() == nil && fn.frameSizes != 0
}

// Name returns the function's name.
func (t *Table) Name(fn Func) string { return t.c.Text(t.names + uint64(fn.name)) }

// FrameSize returns how far the function has moved the stack pointer down when
// it is at address. It fails in the padding between functions.
func (t *Table) FrameSize(fn Func, address uint64) (int32, bool) {
	return t.value(fn, fn.frameSizes, address)
}

// value runs through pairs of a zigzag change in value and a step in pc.
func (t *Table) value(fn Func, table uint32, address uint64) (int32, bool) {
	if table == 0 {
		return 0, false
	}
	t.c.Restart(t.values + uint64(table))
	value, pc := int32(-1), fn.Entry
	for step := range maxValueSteps {
		change := uint32(t.c.ULEB())
		if change == 0 && step > 0 || !t.effort.Spend(1) {
			return 0, false
		}
		value += int32(change>>1) ^ -int32(change&1)
		pc += t.c.ULEB() * t.quantum
		if address < pc {
			return value, t.c.Err() == nil
		}
	}
	t.effort.Exceed()
	return 0, false
}

// Place is a position in Go source.
type Place struct {
	Function, File string
	Line           int
}

// Places returns the source positions of an address, inlined callees first.
func (t *Table) Places(fn Func, address uint64) []Place {
	var places []Place
	for range maxInlineDepth {
		name, caller, ok := t.inlinedCall(fn, address)
		if !ok {
			break
		}
		places = append(places, t.place(fn, name, address))
		address = caller
	}
	return append(places, t.place(fn, fn.name, address))
}

func (t *Table) place(fn Func, name uint32, address uint64) Place {
	p := Place{Function: t.textAt(t.names + uint64(name))}
	if index, ok := t.value(fn, fn.fileIndexes, address); ok && index >= 0 {
		if offset := t.u32(t.units + 4*(uint64(fn.unit)+uint64(index))); offset != absent {
			p.File = t.textAt(t.files + uint64(offset))
		}
	}
	if line, ok := t.value(fn, fn.lines, address); ok && line > 0 {
		p.Line = int(line)
	}
	return p
}

// inlinedCall returns the innermost inlined function at address, and an address
// whose position is that of the call to it.
func (t *Table) inlinedCall(fn Func, address uint64) (name uint32, caller uint64, ok bool) {
	if t.funcData == 0 || fn.tableCount <= inlineIndexTable || fn.dataCount <= inlineTreeData {
		return 0, 0, false
	}
	tree := t.u32(fn.extras + 4*(uint64(fn.tableCount)+inlineTreeData))
	index, ok := t.value(fn, t.u32(fn.extras+4*inlineIndexTable), address)
	if !ok || index < 0 || tree == absent || !t.effort.Spend(window) {
		return 0, 0, false
	}
	size, nameField := uint64(16), uint64(4)
	if t.magic == magic118 {
		size, nameField = 20, 12
	}
	offset, ok := t.file.Offset(t.funcData + uint64(tree) + size*uint64(index))
	name = t.u32(offset + nameField)
	caller = fn.Entry + uint64(t.c.U32())
	return name, caller, ok && t.c.Err() == nil && caller < fn.End
}
