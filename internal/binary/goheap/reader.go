package goheap

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
)

// A runtime.bucket is these words, then its stack, then four groups of counters.
// Each group starts with allocations and frees. The first is what the garbage
// collector has published, and the others are still being counted.
const (
	wordAllNext = 1
	wordType    = 2
	wordSize    = 4
	wordDepth   = 5
	headerBytes = 6 * 8
	groups      = 4

	typeMemory = 1
	maxDepth   = 1024
)

const (
	// maxBuckets bounds the work of one read, and ends a list that loops.
	maxBuckets = 1 << 17
	// maxStackWords bounds the stacks of all buckets together, each word of which is looked up.
	maxStackWords = 4 << 20
	// maxAmount is beyond any size or count, and keeps sums of counts in range.
	maxAmount = 1 << 56
)

// Errors of Read and Goroutines, beside ErrUnknownLayout and those of the memory.
var (
	ErrSamplingOff = errors.New("the Go runtime's heap sampling is off: the linker does that to programs that never " +
		"use runtime/pprof, and so does a runtime.MemProfileRate of 0")
	ErrMoved    = errors.New("the Go runtime replaced its list of goroutines during the read")
	ErrTooLarge = fmt.Errorf("the Go runtime's heap profile has more than %d records or %d frames", maxBuckets, maxStackWords)
)

// Bucket is the sampled objects of one size and stack.
type Bucket struct {
	Size uint64
	// Allocated counts up to now. Freed and InUse are as of the last garbage
	// collection whose figures are complete.
	Allocated, Freed, InUse uint64
}

// Profile is the state of a heap.
type Profile struct {
	// Rate is the mean number of bytes between samples.
	Rate int64
	// Collected is false until a garbage collection has published figures. Until
	// then everything counts as in use, garbage too.
	Collected bool
	// Buckets keep their positions from one read to the next.
	Buckets []Bucket
}

// Scale returns how many objects a sampled one of the given size stands for.
func (p *Profile) Scale(size uint64) float64 {
	if p.Rate == 1 {
		return 1
	}
	return -1 / math.Expm1(-float64(max(size, 1))/float64(p.Rate))
}

// Reader reads one process. It is not safe for concurrent use.
type Reader struct {
	runtime *Runtime
	bias    uint64
	// known is oldest first. The runtime only ever adds to the front of its list,
	// and changes nothing in a bucket but the counters.
	known      []header
	stackWords uint64 // Of all that are known.
	// tooLarge spares later reads the walk, since the list never shrinks.
	tooLarge bool

	// goroutines has those of the last read, by address.
	goroutines map[uint64]goroutine
	// statements has the answers of isStatement.
	statements map[[2]uint64]bool
}

type header struct{ address, size, depth uint64 }

// NewReader returns a reader of a process whose loader added bias to ELF addresses.
func (r *Runtime) NewReader(bias uint64) *Reader {
	return &Reader{runtime: r, bias: bias, statements: map[[2]uint64]bool{}}
}

func word(b []byte, i uint64) uint64 { return binary.LittleEndian.Uint64(b[8*i:]) }

// Read returns the profile as it is now.
func (r *Reader) Read(m Memory) (*Profile, error) {
	// The rate comes second, so that a runtime with a bucket has settled on it.
	var variables [16]byte
	if err := m.Gather(variables[:], r.runtime.buckets+r.bias, r.runtime.rate+r.bias); err != nil {
		return nil, err
	}
	p := &Profile{Rate: int64(word(variables[:], 1))}
	if p.Rate <= 0 {
		if r.isStarting(m) {
			return &Profile{}, nil
		}
		return nil, ErrSamplingOff
	}
	if err := r.discover(m, word(variables[:], 0)); err != nil {
		return nil, err
	}
	p.Buckets = make([]Bucket, 0, len(r.known))
	for batch := range slices.Chunk(r.known, maxGather) {
		if err := r.count(m, batch, p); err != nil {
			return nil, err
		}
	}
	if !p.Collected {
		for i := range p.Buckets {
			p.Buckets[i].InUse = p.Buckets[i].Allocated
		}
	}
	return p, nil
}

// isStarting reports a runtime that has yet to assign its rate. It does so before it starts its second goroutine.
func (r *Reader) isStarting(m Memory) bool {
	var count [8]byte
	return r.runtime.rateIsAssigned && r.runtime.goroutinesErr == nil &&
		m.Gather(count[:], r.runtime.goroutineCount+r.bias) == nil && word(count[:], 0) < 2
}

// discover follows the list from its head to the newest bucket that is known.
func (r *Reader) discover(m Memory, address uint64) error {
	var newest uint64
	if len(r.known) > 0 {
		newest = r.known[len(r.known)-1].address
	}
	var fresh []header
	words := r.stackWords
	raw := make([]byte, headerBytes)
	for ; address != newest; address = word(raw, wordAllNext) {
		r.tooLarge = r.tooLarge || len(r.known)+len(fresh) == maxBuckets
		if r.tooLarge {
			return ErrTooLarge
		}
		if address == 0 {
			return fmt.Errorf("%w: its list has lost records", ErrUnknownLayout)
		}
		if err := m.Gather(raw, address); err != nil {
			return err
		}
		h := header{address, word(raw, wordSize), word(raw, wordDepth)}
		if word(raw, wordType) != typeMemory || h.depth > maxDepth || h.size > maxAmount {
			return fmt.Errorf("%w: its list holds something else", ErrUnknownLayout)
		}
		words += h.depth
		if words > maxStackWords {
			r.tooLarge = true
			return ErrTooLarge
		}
		fresh = append(fresh, h)
	}
	slices.Reverse(fresh)
	r.known, r.stackWords = append(r.known, fresh...), words
	return nil
}

func (r *Reader) count(m Memory, batch []header, p *Profile) error {
	addresses := make([]uint64, len(batch))
	for i, h := range batch {
		addresses[i] = h.address + headerBytes + 8*h.depth
	}
	recordBytes := groups * r.runtime.groupBytes
	raw := make([]byte, uint64(len(batch))*recordBytes)
	if err := m.Gather(raw, addresses...); err != nil {
		return err
	}
	for i, h := range batch {
		record := raw[uint64(i)*recordBytes:]
		published, freed := word(record, 0), word(record, 1)
		b := Bucket{Size: h.size, Freed: freed, InUse: published - min(freed, published)}
		for group := range uint64(groups) {
			allocated := word(record[group*r.runtime.groupBytes:], 0)
			if max(allocated, freed) > maxAmount {
				return fmt.Errorf("%w: its counters are out of range", ErrUnknownLayout)
			}
			b.Allocated += allocated
		}
		p.Buckets, p.Collected = append(p.Buckets, b), p.Collected || published > 0
	}
	return nil
}

// Stack returns the frames of the bucket at a position, as Runtime.Frames does.
func (r *Reader) Stack(m Memory, bucket int) (frames []uint64, whole bool, err error) {
	h := r.known[bucket]
	if h.depth == 0 {
		return nil, true, nil
	}
	raw := make([]byte, 8*h.depth)
	if err := m.Gather(raw, h.address+headerBytes); err != nil {
		return nil, false, err
	}
	stack := make([]uint64, h.depth)
	for i := range h.depth {
		stack[i] = word(raw, i)
	}
	frames, whole = r.runtime.Frames(stack, r.bias)
	return frames, whole, nil
}
