// Package python tells a scan which blocks are CPython's objects, and by which names the program reaches them.
package python

import (
	"encoding/binary"
	"errors"

	"github.com/ebpfprof/ebpfprof/internal/binary/cpython"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
)

// maxTypes bounds the types that are told apart, and maxMisses the words that are remembered to be none.
const maxTypes, maxMisses = 1 << 15, 1 << 14

// Heap is the objects of one process.
type Heap struct {
	*cpython.Reader
	memory  *image.Memory
	modules *image.Modules
	// runtime is the address of the interpreter's state.
	runtime uint64
	types   map[uint64]*cpython.Type
	misses  map[uint64]bool
	words   []uint64
}

// Open returns nil if the process does not run Python. Its error says why one that does cannot be read.
func Open(m *image.Memory, modules *image.Modules) (*Heap, error) {
	for _, module := range modules.All {
		if !module.IsProgram && !cpython.MayBeIn(module.Path) {
			continue
		}
		build, err := cpython.Examine(module.File)
		if errors.Is(err, cpython.ErrUnsupported) {
			return nil, err
		} else if build != nil {
			h := &Heap{memory: m, modules: modules, runtime: module.Bias + build.Runtime, types: map[uint64]*cpython.Type{}, misses: map[uint64]bool{}}
			h.Reader = cpython.NewReader(&build.Layout, h.read)
			return h, nil
		}
	}
	return nil, nil
}

var errNotMapped = errors.New("nothing is mapped there")

// read touches no page that is not resident. What a file has put in memory and nobody can change comes from the file.
func (h *Heap) read(p []byte, address uint64) error {
	if h.memory.AreaAt(address) == nil {
		if m := h.modules.At(address); m != nil {
			return m.File.ReadAddress(p, address-m.Bias)
		}
		return errNotMapped
	}
	skipped := int(address % 8)
	h.words = append(h.words[:0], make([]uint64, (skipped+len(p)+7)/8)...)
	h.memory.PeekAll(h.words, address-uint64(skipped))
	var word [8]byte
	for _, w := range h.words {
		binary.LittleEndian.PutUint64(word[:], w)
		p, skipped = p[copy(p, word[skipped:]):], 0
	}
	return nil
}

// Object is what a block has in it. It is zero if that is no object.
type Object struct {
	Type *cpython.Type
	// IsDead is set for one that its type keeps for reuse.
	IsDead bool
}

// Identify is for the block that the reading of the memory has come to.
func (h *Heap) Identify(block image.Span) Object {
	// Most blocks have a type that is known. Looking for a new one takes reads elsewhere.
	for _, mayBeNew := range [...]bool{false, true} {
		for at := block.Start; at <= block.Start+32 && at+16 <= block.End; at += 16 {
			count := h.memory.Ahead(at)
			// Only types with links keep dead objects, and those are not linked.
			isDead := count == 0 && at == block.Start+cpython.LinkBytes && h.memory.Ahead(block.Start) == 0
			if !cpython.IsCount(count) && !isDead {
				continue
			}
			t := h.typeAt(h.memory.Ahead(at+cpython.TypeAt), mayBeNew && !isDead)
			if t != nil && t.Preheader == at-block.Start && t.MayFit(block.End-at) && (!isDead || t.KeepsDead()) {
				return Object{t, isDead}
			}
		}
	}
	return Object{}
}

func (h *Heap) typeAt(address uint64, mayBeNew bool) *cpython.Type {
	if address%8 != 0 || address < 1<<16 {
		return nil
	}
	t := h.types[address]
	if t != nil || !mayBeNew || h.misses[address] || len(h.types) == maxTypes || h.memory.AreaAt(address) == nil {
		return t
	}
	if t = h.Type(address); t != nil {
		const cost = 256
		h.memory.Room.Take(cost + int64(len(t.Name)))
		h.types[address] = t
	} else if h.misses[address] = true; len(h.misses) > maxMisses {
		clear(h.misses)
	}
	return t
}
