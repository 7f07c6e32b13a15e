// Package peek reads numbers and text from the memory of a process, for code that follows
// many pointers and looks for an error once, at the end.
package peek

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// ErrNoSense is for memory that does not hold what it should.
var ErrNoSense = errors.New("the memory does not hold what it should")

// Reader returns zeroes from its first error on. It is not safe for concurrent use.
type Reader struct {
	// Read fills p from an address.
	Read func(p []byte, address uint64) error
	err  error
}

// Require makes it an error if something does not hold. It reports whether there is none so far.
func (r *Reader) Require(holds bool) bool {
	if !holds && r.err == nil {
		r.err = ErrNoSense
	}
	return r.err == nil
}

// Done returns the first error, and forgets it.
func (r *Reader) Done() error {
	err := r.err
	r.err = nil
	return err
}

// Fields is a piece of memory. What lies beyond its end reads as 0.
type Fields []byte

// Fields returns nil after an error.
func (r *Reader) Fields(address, size uint64) Fields {
	if r.err != nil {
		return nil
	}
	f := make(Fields, size)
	if r.err = r.Read(f, address); r.err != nil {
		return nil
	}
	return f
}

// Word returns the 8 bytes at an offset.
func (f Fields) Word(at uint64) uint64 {
	var word [8]byte
	copy(word[:], f[min(at, uint64(len(f))):])
	return binary.LittleEndian.Uint64(word[:])
}

// Half returns 4 bytes.
func (f Fields) Half(at uint64) uint64 { return uint64(uint32(f.Word(at))) }

// Short returns 2 bytes.
func (f Fields) Short(at uint64) uint64 { return uint64(uint16(f.Word(at))) }

// Word returns the 8 bytes at an address.
func (r *Reader) Word(address uint64) uint64 { return r.Fields(address, 8).Word(0) }

// Half returns the 4 bytes at an address.
func (r *Reader) Half(address uint64) uint64 { return r.Fields(address, 4).Half(0) }

// CString returns text that a zero ends. More than 256 bytes are an error.
func (r *Reader) CString(address uint64) string {
	const piece, maxBytes = 64, 256
	var text []byte
	for r.Require(len(text) < maxBytes) {
		at := address + uint64(len(text))
		before, _, ended := bytes.Cut(r.Fields(at, piece-at%piece), []byte{0})
		if text = append(text, before...); ended {
			return string(text)
		}
	}
	return ""
}

// ByPages returns a Reader that reads each page once, for what does not change.
func (r *Reader) ByPages() *Reader {
	const pageBytes, maxPages = 4096, 256
	pages := map[uint64][]byte{}
	return &Reader{Read: func(p []byte, address uint64) error {
		for len(p) > 0 {
			start := address &^ (pageBytes - 1)
			page := pages[start]
			if page == nil {
				page = make([]byte, pageBytes)
				if err := r.Read(page, start); err != nil {
					return err
				}
				if len(pages) < maxPages {
					pages[start] = page
				}
			}
			n := copy(p, page[address-start:])
			p, address = p[n:], address+uint64(n)
		}
		return nil
	}}
}
