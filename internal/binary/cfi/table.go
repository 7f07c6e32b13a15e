// Package cfi reads DWARF call frame information, from .eh_frame or .debug_frame.
package cfi

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
	"github.com/ebpfprof/ebpfprof/internal/binary/effort"
)

const (
	// maxIndexed bounds the entries that are scanned when there is no search table.
	maxIndexed = 2 << 20
	// maxEntryBytes bounds one CIE or FDE, and so the work of one lookup.
	maxEntryBytes = 1 << 20
	// meanInstructions bounds the instructions of the average lookup.
	meanInstructions = 8 << 10

	indexEntryBytes = 8
	// searchLevels of the search table are kept, which leaves only a short run to read.
	searchLevels = 11
)

var (
	// ErrNotFound reports an address that no entry covers.
	ErrNotFound = errors.New("no call frame information")
	// ErrCorrupt reports an entry that cannot be decoded.
	ErrCorrupt = errors.New("corrupt call frame information")
)

// Table finds rows by address. It is not safe for concurrent use.
type Table struct {
	frames  *cursor.Cursor
	address uint64 // The ELF address of frames.
	debug   bool   // The layout is that of .debug_frame.
	effort  effort.Allowance

	// Entries are found through .eh_frame_hdr, or else through index.
	header        *cursor.Cursor
	headerAddress uint64
	headerStart   uint64
	count         int
	index         []indexEntry
	indexBase     uint64
	// probed has the starts that searches begin with, as a binary heap. 0 is not read yet.
	probed []uint64
}

type indexEntry struct{ start, offset uint32 }

// FromHeader returns the table behind the .eh_frame_hdr at an ELF address. open
// returns a cursor that starts at an ELF address. If the header has no search
// table, the entries are indexed instead.
func FromHeader(address, textStart uint64, open func(address uint64) *cursor.Cursor) (*Table, error) {
	c := open(address)
	version, frameEncoding, countEncoding, tableEncoding := c.U8(), c.U8(), c.U8(), c.U8()
	frames := readPointer(c, frameEncoding, address)
	if c.Err() != nil || version != 1 {
		return nil, ErrCorrupt
	}
	if countEncoding == encodingOmitted || tableEncoding != encodingSearchTable {
		return Index(open(frames), frames, textStart, false), nil
	}
	count := readPointer(c, countEncoding, address)
	if c.Err() != nil || count > (c.Size()-c.Pos())/indexEntryBytes {
		return nil, ErrCorrupt
	}
	return &Table{
		frames: open(frames), address: frames, effort: effort.New(meanInstructions),
		header: c, headerAddress: address, headerStart: c.Pos(), count: int(count),
		probed: make([]uint64, min(count/16, 1<<searchLevels)),
	}, nil
}

// Index scans the .eh_frame at an ELF address or, with debug, a .debug_frame.
// It keeps the entries for the 4 GiB of code from textStart.
func Index(frames *cursor.Cursor, address, textStart uint64, debug bool) *Table {
	t := &Table{frames: frames, address: address, debug: debug, indexBase: textStart, effort: effort.New(meanInstructions)}
	var (
		e      entry
		offset uint64
	)
	for count := 0; ; count++ {
		end, _, isCIE := t.readHead(offset)
		if frames.Err() != nil {
			break
		}
		if count == maxIndexed || offset > math.MaxUint32 {
			t.effort.Exceed()
			break
		}
		// Entries of functions that the linker dropped have a start of 0 or -1.
		if !isCIE && t.readFDE(offset, &e) && e.start != 0 && e.start-textStart <= math.MaxUint32 && e.end > e.start {
			t.index = append(t.index, indexEntry{uint32(e.start - textStart), uint32(offset)})
		}
		offset = end
	}
	t.index = slices.Clone(t.index)
	slices.SortFunc(t.index, func(a, b indexEntry) int { return cmp.Compare(a.start, b.start) })
	t.count = len(t.index)
	return t
}

// Bytes returns the size of the index in memory.
func (t *Table) Bytes() int64 { return int64(len(t.index)+len(t.probed)) * indexEntryBytes }

// TooLarge reports whether entries have been left out because of a limit.
func (t *Table) TooLarge() bool { return t.effort.Exceeded() }

// at returns where the i-th function starts, and the offset of its FDE.
func (t *Table) at(i int) (start, offset uint64) {
	if t.header == nil {
		return t.indexBase + uint64(t.index[i].start), uint64(t.index[i].offset)
	}
	t.header.Restart(t.headerStart + indexEntryBytes*uint64(i))
	start = t.headerAddress + uint64(int32(t.header.U32()))
	return start, t.headerAddress + uint64(int32(t.header.U32())) - t.address
}

func (t *Table) find(address uint64, e *entry) error {
	node := 0
	next := sort.Search(t.count, func(i int) bool {
		if node >= len(t.probed) {
			start, _ := t.at(i)
			return start > address
		}
		start := &t.probed[node]
		if *start == 0 {
			*start, _ = t.at(i)
		}
		node = 2*node + 1
		if *start <= address {
			node++
		}
		return *start > address
	})
	if next == 0 {
		return ErrNotFound
	}
	if _, offset := t.at(next - 1); !t.readFDE(offset, e) {
		return ErrCorrupt
	}
	if address < e.start || address >= e.end {
		return ErrNotFound
	}
	return nil
}

// Bounds returns the range of the FDE that covers an ELF address.
func (t *Table) Bounds(address uint64) (start, end uint64, err error) {
	var e entry
	err = t.find(address, &e)
	return e.start, e.end, err
}

// Lookup fills row with the rules that hold at an ELF address.
func (t *Table) Lookup(address uint64, row *Row) error {
	var e entry
	if err := t.find(address, &e); err != nil {
		return err
	}
	t.effort.Earn()
	*row = Row{Return: uint8(e.cie.returnColumn), Signal: e.cie.signal}
	m := machine{table: t, cie: &e.cie, row: row, location: e.start, target: address}
	if !m.run(e.cie.program) {
		return ErrCorrupt
	}
	m.initial = row.Registers
	if !m.run(e.program) || row.CFA.How == Same {
		return ErrCorrupt
	}
	return nil
}
