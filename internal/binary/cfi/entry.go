package cfi

import (
	"math"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
)

// Pointer encodings, DW_EH_PE_*.
const (
	encodingOmitted     = 0xff
	encodingSearchTable = 0x3b // Four signed bytes, from the start of the header.
	encodingFormat      = 0x0f
	encodingBase        = 0x70
	encodingPCRelative  = 0x10
)

// span is a range of offsets in the frame section.
type span struct{ from, to uint64 }

type commonEntry struct {
	offset       uint64
	valid        bool
	codeAlign    uint64
	dataAlign    int64
	returnColumn uint64
	encoding     uint8
	augmented    bool
	signal       bool
	program      span
}

// entry is an FDE with its CIE.
type entry struct {
	cie        commonEntry
	start, end uint64
	program    span
}

// readPointer decodes an address, given the ELF address of the cursor's start.
func readPointer(c *cursor.Cursor, encoding uint8, address uint64) uint64 {
	var base uint64
	switch encoding & encodingBase {
	case 0:
	case encodingPCRelative:
		base = address + c.Pos()
	default:
		c.Fail(ErrCorrupt)
	}
	switch encoding & encodingFormat {
	case 0x00, 0x04, 0x0c:
		return base + c.U64()
	case 0x01:
		return base + c.ULEB()
	case 0x02:
		return base + uint64(c.U16())
	case 0x03:
		return base + uint64(c.U32())
	case 0x09:
		return base + uint64(c.SLEB())
	case 0x0a:
		return base + uint64(int16(c.U16()))
	case 0x0b:
		return base + uint64(int32(c.U32()))
	}
	c.Fail(ErrCorrupt)
	return 0
}

// readHead reads the length and id that start every entry.
func (t *Table) readHead(offset uint64) (end, cieOffset uint64, isCIE bool) {
	c := t.frames
	c.Restart(offset)
	length, idSize := uint64(c.U32()), uint64(4)
	if length == math.MaxUint32 {
		length = c.U64()
		if t.debug {
			idSize = 8
		}
	}
	idOffset := c.Pos()
	if length < idSize || length > c.Size()-idOffset {
		c.Fail(ErrCorrupt)
	} else if length > maxEntryBytes {
		t.effort.Exceed()
		c.Fail(ErrCorrupt)
	}
	id := c.Uint(idSize)
	if t.debug {
		return idOffset + length, id, id == math.MaxUint64>>(64-8*idSize)
	}
	return idOffset + length, idOffset - id, id == 0
}

// readFDE keeps e's CIE if the FDE shares it, as neighbours mostly do.
func (t *Table) readFDE(offset uint64, e *entry) bool {
	c := t.frames
	end, cieOffset, isCIE := t.readHead(offset)
	if c.Err() != nil || isCIE {
		return false
	}
	if !e.cie.valid || e.cie.offset != cieOffset {
		body := c.Pos()
		e.cie = t.readCIE(cieOffset)
		if !e.cie.valid {
			return false
		}
		c.MoveTo(body)
	}
	e.start = readPointer(c, e.cie.encoding, t.address)
	e.end = e.start + readPointer(c, e.cie.encoding&encodingFormat, 0)
	if e.cie.augmented {
		c.Skip(c.ULEB())
	}
	e.program = span{c.Pos(), end}
	return c.Err() == nil && c.Pos() <= end
}

func (t *Table) readCIE(offset uint64) commonEntry {
	c := t.frames
	end, _, isCIE := t.readHead(offset)
	version := c.U8()
	var letters [8]byte
	augmentation := letters[:0]
	for letter := c.U8(); letter != 0; letter = c.U8() {
		if len(augmentation) == len(letters) {
			return commonEntry{}
		}
		augmentation = append(augmentation, letter)
	}
	if version >= 4 {
		c.Skip(2) // The sizes of an address and of a segment.
	}
	cie := commonEntry{offset: offset, codeAlign: c.ULEB(), dataAlign: c.SLEB(), returnColumn: c.ULEB()}
	if len(augmentation) > 0 {
		cie.augmented = augmentation[0] == 'z'
		size := c.ULEB()
		data := c.Pos()
		for _, letter := range augmentation[1:] {
			switch letter {
			case 'R':
				cie.encoding = c.U8()
			case 'S':
				cie.signal = true
			case 'L':
				c.Skip(1)
			case 'P':
				readPointer(c, c.U8()&encodingFormat, 0)
			}
		}
		c.MoveTo(data)
		c.Skip(size)
	}
	cie.program = span{c.Pos(), end}
	cie.valid = isCIE && c.Err() == nil && c.Pos() <= end && cie.returnColumn < Columns &&
		version >= 1 && version <= 4 && cie.augmented == (len(augmentation) > 0)
	return cie
}
