// Package window estimates a heap from short moments in which all its calls
// are seen. docs/heap.md explains the method and its errors.
package window

import (
	"encoding/binary"
)

const (
	// fingerprintWords is how much of a block is compared.
	fingerprintWords = 8
	// glibcFlags are the bits of a chunk's size that change with its neighbours.
	glibcFlags = 7
)

// fingerprint is the word before a block, if that is its header, and its first words.
type fingerprint struct {
	header uint64
	words  [fingerprintWords]uint64
}

// Reading is a block whose memory is to be read.
type Reading struct {
	// Address and Bytes say what to read, and Bytes takes it. OK is to be set if
	// that worked.
	Address uint64
	Bytes   []byte
	OK      bool

	block *block
}

func (e *Estimator) reading(of *block) Reading {
	r := Reading{Address: of.id.Address, block: of}
	// Every allocator hands out whole words.
	size := min(max((of.size+7)&^7, 8), 8*fingerprintWords)
	if e.HasHeaders {
		r.Address, size = r.Address-8, size+8
	}
	r.Bytes = make([]byte, size)
	return r
}

func (r *Reading) fingerprint() (f fingerprint) {
	bytes := r.Bytes
	if r.Address != r.block.id.Address {
		f.header, bytes = binary.NativeEndian.Uint64(bytes)&^glibcFlags, bytes[8:]
	}
	for i := range len(bytes) / 8 {
		f.words[i] = binary.NativeEndian.Uint64(bytes[8*i:])
	}
	return f
}

// isLink reports whether a word could be a pointer to another block, or none.
func isLink(word uint64) bool {
	return word == 0 || word%8 == 0 && word >= 1<<16 && word < 1<<48
}

// sameBlock reports whether now can be the block that f was taken of. A growing
// container rewrites the links and colours of its nodes, and leaves their payload.
func (f *fingerprint) sameBlock(now *fingerprint) bool {
	changed, stayed := false, false
	for i, was := range f.words {
		switch is := now.words[i]; {
		case was == is:
			stayed = stayed || was != 0
		case isLink(was) && isLink(is), was^is == 1:
			changed = true
		default:
			return false
		}
	}
	return f.header == now.header && (stayed || !changed)
}
