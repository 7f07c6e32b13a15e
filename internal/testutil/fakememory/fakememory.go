// Package fakememory stands in for the memory of a process, in tests of what reads a runtime's structures.
package fakememory

import (
	"encoding/binary"
	"io"
	"testing"
)

// Bytes is memory that begins at address 0. Only the lower 16 bits of an address count.
type Bytes []byte

// Read fills p from an address.
func (m Bytes) Read(p []byte, address uint64) error {
	if address = uint64(uint16(address)); address+uint64(len(p)) > uint64(len(m)) {
		return io.ErrUnexpectedEOF
	}
	copy(p, m[address:])
	return nil
}

// Limited is Read, but fails the test when more than so many bytes have been asked for. Each call counts as at least 64.
func (m Bytes) Limited(t *testing.T, limit int) func([]byte, uint64) error {
	return func(p []byte, address uint64) error {
		if limit -= max(64, len(p)); limit < 0 {
			t.Fatal("too much has been read")
		}
		return m.Read(p, address)
	}
}

// OfPointers makes a word of each of the first 256 bytes: a pointer to one of the words plus tag, or a small number in either half.
func OfPointers(data []byte, tag uint64) (m Bytes) {
	data = data[:min(len(data), 256)]
	for _, b := range data {
		word := uint64(b/4) << (32 * (b & 1))
		if b&2 != 0 {
			word = uint64(int(b/4)%len(data))*8 + tag
		}
		m = binary.LittleEndian.AppendUint64(m, word)
	}
	return m
}
