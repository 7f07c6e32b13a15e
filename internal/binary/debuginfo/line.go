package debuginfo

import (
	"math"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
)

// maxLineFiles bounds the directories, and the files, of one line table.
const maxLineFiles = 1 << 18

// Line instructions, DW_LNS_* and DW_LNE_*, and file fields, DW_LNCT_*.
const (
	lineExtended       = 0
	lineCopy           = 1
	lineAdvancePC      = 2
	lineAdvanceLine    = 3
	lineSetFile        = 4
	lineConstAddPC     = 8
	lineFixedAdvancePC = 9

	lineEndSequence = 1
	lineSetAddress  = 2

	contentPath      = 1
	contentDirectory = 2
)

type fileEntry struct {
	name      attribute
	directory uint64
}

// lineTable is the header of a unit's line program.
type lineTable struct {
	encoding
	program, end     uint64
	instructionSize  uint64
	lineBase         int64
	lineRange        uint8
	firstSpecial     uint8
	argumentCounts   [256]uint8
	directories, all []fileEntry
	used             map[uint64]*sourceFile
}

// findLines gives each query its position, and each of its scopes the file of its call.
func (r *reader) findLines(u *unit, queries []*query) {
	start := u.root.attributes[slotLines]
	if start.form == 0 {
		return
	}
	c := r.at(sectionLine, start.value)
	t := r.readLineHeader(c)
	if c.Err() == nil {
		r.runLines(c, u, t, queries)
	}
	r.note(c.Err())
	for _, q := range queries {
		for _, s := range q.scopes[min(1, len(q.scopes)):] {
			s.call.file = r.file(u, t, s.callFile)
		}
	}
}

func (r *reader) readLineHeader(c *cursor.Cursor) *lineTable {
	t := &lineTable{used: map[uint64]*sourceFile{}}
	t.end = t.readLength(c)
	if t.version == 5 {
		c.Skip(2) // The sizes of an address and of a segment.
	}
	size := c.Uint(t.offsetSize)
	t.program, t.instructionSize = c.Pos()+size, uint64(c.U8())
	if t.version >= 4 {
		c.Skip(1) // Operations per instruction.
	}
	c.Skip(1) // Whether rows start as statements.
	t.lineBase, t.lineRange, t.firstSpecial = int64(int8(c.U8())), c.U8(), c.U8()
	if t.lineRange == 0 || t.firstSpecial == 0 {
		c.Fail(ErrCorrupt)
	}
	copy(t.argumentCounts[1:], c.Bytes(uint64(t.firstSpecial)-1))
	if t.version == 5 {
		t.directories, t.all = r.readFormattedFiles(c, t), r.readFormattedFiles(c, t)
	} else {
		t.directories, t.all = r.readPlainFiles(c, t, false), r.readPlainFiles(c, t, true)
	}
	return t
}

// readPlainFiles reads a list from before DWARF 5, which is numbered from 1.
func (r *reader) readPlainFiles(c *cursor.Cursor, t *lineTable, withDetails bool) []fileEntry {
	list := []fileEntry{{}}
	for c.Err() == nil {
		e := fileEntry{name: t.read(c, field{form: formString})}
		if c.Pos() == e.name.value+1 {
			break
		}
		if withDetails {
			e.directory = c.ULEB()
			c.ULEB() // Its time.
			c.ULEB() // Its size.
		}
		list = append(list, e)
		if len(list) > maxLineFiles || !r.spend(1) {
			c.Fail(ErrTooLarge)
		}
	}
	return list
}

func (r *reader) readFormattedFiles(c *cursor.Cursor, t *lineTable) []fileEntry {
	formats := make([][2]uint64, c.U8())
	for i := range formats {
		formats[i] = [2]uint64{c.ULEB(), c.ULEB()}
	}
	count := c.ULEB()
	if count > maxLineFiles || !r.spend(int(count)*(1+len(formats))) {
		c.Fail(ErrTooLarge)
	}
	var list []fileEntry
	for uint64(len(list)) < count && c.Err() == nil {
		var e fileEntry
		for _, format := range formats {
			switch a := t.read(c, field{form: form(format[1])}); format[0] {
			case contentPath:
				e.name = a
			case contentDirectory:
				e.directory = a.value
			}
		}
		list = append(list, e)
	}
	return list
}

// file returns nil for an index that the table lacks.
func (r *reader) file(u *unit, t *lineTable, index uint64) *sourceFile {
	if f := t.used[index]; f != nil || index >= uint64(len(t.all)) || t.all[index].name.form == 0 {
		return f
	}
	e := t.all[index]
	f := &sourceFile{2: r.text(u, sectionLine, e.name)}
	if e.directory < uint64(len(t.directories)) {
		f[1] = r.text(u, sectionLine, t.directories[e.directory].name)
	}
	// In DWARF 5, directory 0 repeats the unit's own.
	if t.version < 5 || e.directory != 0 {
		f[0] = r.text(u, sectionInfo, u.root.attributes[slotDirectory])
	}
	t.used[index] = f
	r.kept += recordBytes
	return f
}

type lineRow struct {
	address, file uint64
	line          int64
}

// runLines runs the line program. A row holds up to the address of the next.
func (r *reader) runLines(c *cursor.Cursor, u *unit, t *lineTable, queries []*query) {
	var (
		row      = lineRow{file: 1, line: 1}
		previous lineRow
		// A sequence for dropped code starts near 0, but may run into other code.
		started, dropped bool
		missing          = len(queries)
	)
	emit := func() {
		if !started {
			started, dropped = true, row.address < r.data.textStart || row.address >= r.data.textEnd
		} else if !dropped && previous.address < row.address {
			for _, q := range within(queries, previous.address, row.address) {
				if r.steps++; q.position.file != nil {
					continue
				}
				q.position = position{r.file(u, t, previous.file), int(min(max(previous.line, 0), math.MaxInt32))}
				if q.position.file != nil {
					missing--
				}
			}
		}
		previous = row
	}
	for c.MoveTo(t.program); missing > 0 && c.Before(t.end) && r.spend(1); {
		switch op := c.U8(); {
		case op >= t.firstSpecial:
			row.address += uint64((op-t.firstSpecial)/t.lineRange) * t.instructionSize
			row.line += t.lineBase + int64((op-t.firstSpecial)%t.lineRange)
			emit()
		case op == lineCopy:
			emit()
		case op == lineAdvancePC:
			row.address += c.ULEB() * t.instructionSize
		case op == lineAdvanceLine:
			row.line += c.SLEB()
		case op == lineSetFile:
			row.file = c.ULEB()
		case op == lineConstAddPC:
			row.address += uint64((255-t.firstSpecial)/t.lineRange) * t.instructionSize
		case op == lineFixedAdvancePC:
			row.address += uint64(c.U16())
		case op == lineExtended:
			size := c.ULEB()
			body := c.Pos()
			switch c.U8() {
			case lineEndSequence:
				emit()
				row, started = lineRow{file: 1, line: 1}, false
			case lineSetAddress:
				row.address = c.U64()
			}
			c.MoveTo(body)
			c.Skip(size)
		default:
			r.steps += int(t.argumentCounts[op])
			for range t.argumentCounts[op] {
				c.ULEB()
			}
		}
	}
}
