// Package cursor decodes little-endian data of any size through a small window.
//
// Errors are sticky: after the first, every read gives zero, so that a parser
// checks Err once per record instead of once per field.
package cursor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// MaxString is the length at which CString and Text cut a string.
const MaxString = 16 << 10

// maxLEB is the longest LEB128 number accepted, with room for padding.
const maxLEB = 16

// ErrRange reports a read beyond the end of the data, or an overlong number.
var ErrRange = errors.New("data ends early")

// Cursor is a position in a run of bytes. The zero value is empty.
type Cursor struct {
	src    io.ReaderAt
	buf    []byte // The bytes from base on.
	base   uint64
	pos    uint64
	size   uint64
	window int
	err    error
}

// New returns a cursor over the first size bytes of src, which it reads window
// bytes at a time.
func New(src io.ReaderAt, size uint64, window int) *Cursor {
	return &Cursor{src: src, size: min(size, math.MaxInt64), window: window}
}

// Over returns a cursor over b.
func Over(b []byte) Cursor { return Cursor{buf: b, size: uint64(len(b))} }

// Reset points a cursor made by New at other data, and keeps its buffer.
func (c *Cursor) Reset(src io.ReaderAt, size uint64) {
	*c = Cursor{src: src, size: min(size, math.MaxInt64), window: c.window, buf: c.buf[:0]}
}

// Err returns the first error since the last Restart.
func (c *Cursor) Err() error { return c.err }

// Pos returns the offset of the next byte.
func (c *Cursor) Pos() uint64 { return c.pos }

// Size returns the length of the data.
func (c *Cursor) Size() uint64 { return c.size }

// Before reports whether all is well and the cursor has not reached end.
func (c *Cursor) Before(end uint64) bool { return c.err == nil && c.pos < end }

// MoveTo goes to pos, unless there has been an error.
func (c *Cursor) MoveTo(pos uint64) {
	if c.err != nil || pos > c.size {
		c.Fail(ErrRange)
		return
	}
	c.pos = pos
}

// Restart forgets any error and goes to pos.
func (c *Cursor) Restart(pos uint64) {
	c.err = nil
	c.MoveTo(pos)
}

// Skip moves n bytes forward.
func (c *Cursor) Skip(n uint64) {
	if n > c.size-c.pos {
		c.Fail(ErrRange)
		return
	}
	c.pos += n
}

// Fail records err, unless there is an earlier error, and moves to the end.
func (c *Cursor) Fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.pos = c.size
}

// peek returns at least n bytes without moving, or nil.
func (c *Cursor) peek(n uint64) []byte {
	if i := c.pos - c.base; i < uint64(len(c.buf)) && n <= uint64(len(c.buf))-i {
		return c.buf[i:]
	}
	if n > c.size-c.pos || c.src == nil {
		c.Fail(ErrRange)
		return nil
	}
	want := min(max(n, uint64(c.window)), c.size-c.pos)
	if uint64(cap(c.buf)) < want {
		c.buf = make([]byte, want)
	}
	got, err := c.src.ReadAt(c.buf[:want], int64(c.pos))
	c.buf, c.base = c.buf[:got], c.pos
	if uint64(got) < n {
		if err == nil || errors.Is(err, io.EOF) {
			err = ErrRange
		}
		c.Fail(err)
		return nil
	}
	return c.buf
}

// Bytes returns the next n bytes, or nil. They are valid until the next read.
// The caller bounds n.
func (c *Cursor) Bytes(n uint64) []byte {
	if n == 0 {
		return nil
	}
	b := c.peek(n)
	if b == nil {
		return nil
	}
	c.pos += n
	return b[:n]
}

// U8 reads one byte.
func (c *Cursor) U8() uint8 {
	if i := c.pos - c.base; i < uint64(len(c.buf)) {
		c.pos++
		return c.buf[i]
	}
	return uint8(c.Uint(1))
}

// U16 reads two bytes.
func (c *Cursor) U16() uint16 { return uint16(c.Uint(2)) }

// U32 reads four bytes.
func (c *Cursor) U32() uint32 { return uint32(c.Uint(4)) }

// U64 reads eight bytes.
func (c *Cursor) U64() uint64 { return c.Uint(8) }

// Uint reads an unsigned number of at most eight bytes.
func (c *Cursor) Uint(size uint64) uint64 {
	var word [8]byte
	copy(word[:], c.Bytes(size))
	return binary.LittleEndian.Uint64(word[:])
}

// ULEB reads an unsigned LEB128 number.
func (c *Cursor) ULEB() uint64 {
	value, _ := c.leb()
	return value
}

// SLEB reads a signed LEB128 number.
func (c *Cursor) SLEB() int64 {
	value, bits := c.leb()
	spare := 64 - min(bits, 64)
	return int64(value<<spare) >> spare
}

func (c *Cursor) leb() (value uint64, bits uint) {
	for range maxLEB {
		b := c.U8()
		value |= uint64(b&0x7f) << bits
		bits += 7
		if b < 0x80 {
			return value, bits
		}
	}
	c.Fail(ErrRange)
	return 0, 0
}

// CString reads a NUL-terminated string, which is valid until the next read. A
// string without an end within MaxString bytes is cut there, and the cursor is
// left in its middle.
func (c *Cursor) CString() []byte {
	limit := min(MaxString, c.size-c.pos)
	for want := uint64(1); ; {
		b := c.peek(want)
		if b == nil {
			return nil
		}
		b = b[:min(uint64(len(b)), limit)]
		if n := bytes.IndexByte(b, 0); n >= 0 {
			c.pos += uint64(n) + 1
			return b[:n]
		}
		if len(b) == MaxString {
			c.pos += MaxString
			return b
		}
		want = max(min(2*uint64(len(b)), limit), uint64(len(b))+1)
	}
}

// Text returns a copy of the string at pos, or "" if there is none.
func (c *Cursor) Text(pos uint64) string {
	c.Restart(pos)
	return string(c.CString())
}
