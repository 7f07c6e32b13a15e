// Package window estimates a heap from short moments in which all its calls are seen, and
// follows in memory the blocks whose frees go unseen. docs/heap.md explains the method and its errors.
package window

import "encoding/binary"

const (
	// fingerprintWords is how much of a block is compared.
	fingerprintWords = 8
	// The low bits of glibc's header: the chunk before is in use, and this one has a mapping to itself.
	previousInUse, isMapped, glibcFlags = 1, 2, 7
)

// fingerprint is the word before a block, if that is glibc's header, and its first words.
type fingerprint struct {
	header uint64
	words  [fingerprintWords]uint64
}

func (f *fingerprint) chunkSize() uint64 { return f.header &^ glibcFlags }

// Reading is a block whose memory is to be read.
type Reading struct {
	block *block
	// head is the block's start, and next the header of glibc's next chunk. That has no bytes unless it is wanted.
	head, next piece
}

type piece struct {
	address uint64
	bytes   []byte
	ok      bool
}

func readingOf(b *block) Reading {
	r := Reading{block: b, head: piece{address: b.id.Address}}
	// Every allocator hands out whole words.
	size := min(max((b.size+7)&^7, 8), 8*fingerprintWords)
	if b.hasHeader {
		r.head.address, size = r.head.address-8, size+8
		if b.print != nil && b.print.header&isMapped == 0 {
			r.next = piece{address: r.head.address + b.print.chunkSize(), bytes: make([]byte, 8)}
		}
	}
	r.head.bytes = make([]byte, size)
	return r
}

// Read fills in the readings, by a function like process.ReadScattered. It needs no lock. It
// returns false if the process did not answer in time, which says nothing of the blocks.
func Read(readings []Reading, scattered func(addresses []uint64, buffers [][]byte) []bool) (answered bool) {
	var pieces []*piece
	var addresses []uint64
	var buffers [][]byte
	for i := range readings {
		for _, p := range []*piece{&readings[i].head, &readings[i].next} {
			if p.bytes != nil {
				pieces, addresses, buffers = append(pieces, p), append(addresses, p.address), append(buffers, p.bytes)
			}
		}
	}
	read := scattered(addresses, buffers)
	for i, ok := range read {
		pieces[i].ok = ok
	}
	return read != nil
}

func (r *Reading) fingerprint() (f fingerprint) {
	bytes := r.head.bytes
	if r.block.hasHeader {
		f.header, bytes = binary.NativeEndian.Uint64(bytes)&^previousInUse, bytes[8:]
	}
	for i := range len(bytes) / 8 {
		f.words[i] = binary.NativeEndian.Uint64(bytes[8*i:])
	}
	return f
}

// fate is what a reading says of a block.
type fate int

const (
	same fate = iota
	// written is either the same block with other contents, or another that has taken its place.
	written
	gone
)

// fate compares now with the block's fingerprint, if it has one yet.
func (r *Reading) fate(now *fingerprint) fate {
	b := r.block
	switch {
	case !r.head.ok, b.hasHeader && r.glibcHasFreed(now):
		return gone
	case b.print == nil, b.print.sameBlock(now):
		return same
	case b.print.sharesData(now, b):
		return written
	}
	return gone
}

// glibcHasFreed asks the allocator's own records.
func (r *Reading) glibcHasFreed(now *fingerprint) bool {
	b := r.block
	// Chunks in a thread's cache or a fast bin look in use, but begin with a link that is mangled by their address.
	link := now.words[0]
	next := link ^ b.id.Address>>12
	isListed := b.size <= largestCached && (next == 0 || next%16 == 0 && isLink(next) && !isLink(link))
	if b.print == nil {
		return isListed || now.chunkSize() < b.size || now.header&isMapped == 0 && now.chunkSize() > b.size+64
	}
	return now.header != b.print.header || isListed && link != b.print.words[0] ||
		r.next.ok && binary.NativeEndian.Uint64(r.next.bytes)&previousInUse == 0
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
	return stayed || !changed
}

// sharesData reports whether most words of a block are as they were. Where no header says that it is in
// use, zeroes count for nothing, and the first word must not have become a link: allocators keep their lists there.
func (f *fingerprint) sharesData(now *fingerprint, of *block) bool {
	var stayed, changed int
	for i, was := range f.words[:min(fingerprintWords, (of.size+7)/8)] {
		switch is := now.words[i]; {
		case was != is:
			changed++
		case was != 0 || of.hasHeader:
			stayed++
		}
	}
	return stayed >= changed && (of.hasHeader || f.words[0] == now.words[0] || !isLink(now.words[0]))
}
