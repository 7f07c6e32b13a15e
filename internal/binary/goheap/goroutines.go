package goheap

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
)

// The words of a runtime.g that are the same in all releases, and the offsets of two
// fields from those that a layout names.
const (
	wordStackLow  = 0
	wordStackHigh = 1
	wordSelf      = 9 // sched.g

	idAfterStatus     = 8
	entryAfterCreator = 16
)

// The states of a runtime.g that is no goroutine. The garbage collector may add statusScanned to any.
const (
	statusIdle      = 0
	statusDead      = 6
	statusDeadExtra = 11
	statusScanned   = 0x1000
)

const (
	// maxSampled bounds the goroutines of one read. A longer list is sampled.
	maxSampled = 1 << 14
	// maxGoroutines and maxStackBytes are beyond what any process has.
	maxGoroutines = 1 << 30
	maxStackBytes = 1 << 32
	// maxStatements bounds the go statements of one process.
	maxStatements = 1 << 12
)

// Goroutines is the live goroutines of one go statement. The figures are estimates if the
// process has ever had more than 16,384 at once.
type Goroutines struct {
	Count, StackBytes float64
	// Turnover is the sum of the squared bytes of those that have ended since the last read,
	// each as it is weighted.
	Turnover float64
}

// goroutine is one that was read. creator is the return address of its go statement.
type goroutine struct{ id, creator, stackBytes uint64 }

// Goroutines returns the live goroutines by the return address of the go statement that
// started them. It does not depend on the runtime's heap sampling.
func (r *Reader) Goroutines(m Memory) (map[uint64]Goroutines, error) {
	if r.runtime.goroutinesErr != nil {
		return nil, r.runtime.goroutinesErr
	}
	addresses, stride, err := r.sampleGoroutines(m)
	if err != nil {
		return nil, err
	}
	live := make(map[uint64]goroutine, len(r.goroutines))
	for batch := range slices.Chunk(addresses, maxGather) {
		if err := r.readGoroutines(m, batch, live); err != nil {
			return nil, err
		}
	}
	// Every program has a goroutine, so none was recognised.
	if len(live) == 0 && len(r.statements) > 0 {
		return nil, fmt.Errorf("%w: its goroutines do not lead to go statements", ErrUnknownLayout)
	}
	sums, weight := map[uint64]Goroutines{}, float64(stride)
	for _, g := range live {
		sum := sums[g.creator]
		sum.Count, sum.StackBytes = sum.Count+weight, sum.StackBytes+weight*float64(g.stackBytes)
		sums[g.creator] = sum
	}
	for address, was := range r.goroutines {
		_, stillSampled := slices.BinarySearch(addresses, address)
		if sum, ok := sums[was.creator]; ok && stillSampled && live[address].id != was.id {
			bytes := weight * float64(was.stackBytes)
			sum.Turnover += bytes * bytes
			sums[was.creator] = sum
		}
	}
	r.goroutines = live
	return sums, nil
}

// sampleGoroutines returns the sorted addresses of one runtime.g in every stride. The runtime
// only adds to its list, so they are the same from one read to the next.
func (r *Reader) sampleGoroutines(m Memory) (addresses []uint64, stride uint64, err error) {
	// One after the other, in the runtime's own order.
	var variables [16]byte
	if err := cmp.Or(m.Gather(variables[:8], r.runtime.goroutineCount+r.bias), m.Gather(variables[8:], r.runtime.goroutineList+r.bias)); err != nil {
		return nil, 0, err
	}
	length, list := word(variables[:], 0), word(variables[:], 1)
	if length > maxGoroutines {
		return nil, 0, fmt.Errorf("%w: its list of goroutines is too long to be one", ErrUnknownLayout)
	}
	stride = 1 << bits.Len64((max(length, 1)-1)/maxSampled)
	var slots []uint64
	for first := uint64(0); first < length; first += stride {
		if i := first + scramble(first)%stride; i < length {
			slots = append(slots, list+8*i)
		}
	}
	for batch := range slices.Chunk(slots, maxGather) {
		raw := make([]byte, 8*len(batch))
		if err := m.Gather(raw, batch...); err != nil {
			return nil, 0, err
		}
		for i := range uint64(len(batch)) {
			addresses = append(addresses, word(raw, i))
		}
	}
	// The garbage collector may have freed a list that was replaced meanwhile.
	if err := m.Gather(variables[8:], r.runtime.goroutineList+r.bias); err != nil {
		return nil, 0, err
	}
	if word(variables[:], 1) != list {
		return nil, 0, ErrMoved
	}
	slices.Sort(addresses)
	return addresses, stride, nil
}

// scramble keeps a sample from falling in step with go statements that take turns.
func scramble(n uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	n *= odd
	return (n ^ n>>32) * odd >> 32
}

// readGoroutines adds those that are live to a map by address.
func (r *Reader) readGoroutines(m Memory, addresses []uint64, live map[uint64]goroutine) error {
	l := &r.runtime.layout
	size := l.creator + entryAfterCreator + 8
	raw := make([]byte, size*uint64(len(addresses)))
	if err := m.Gather(raw, addresses...); err != nil {
		return err
	}
	for i, address := range addresses {
		record := raw[uint64(i)*size:]
		status := binary.LittleEndian.Uint32(record[l.status:]) &^ statusScanned
		g := goroutine{
			id: word(record[l.status+idAfterStatus:], 0), creator: word(record[l.creator:], 0),
			stackBytes: word(record, wordStackHigh) - word(record, wordStackLow),
		}
		entry := word(record[l.creator+entryAfterCreator:], 0)
		switch {
		case status > statusDeadExtra:
			return fmt.Errorf("%w: a goroutine has the state %#x", ErrUnknownLayout, status)
		case status == statusIdle, status == statusDead, status == statusDeadExtra:
		case g.creator == 0, entry == 0: // It stands for a thread of C's, and has no go statement.
		case word(record, wordSelf) != address, bits.OnesCount64(g.stackBytes) != 1, g.stackBytes > maxStackBytes:
			// It was caught while it started, or while its stack was being replaced.
		case r.isStatement(g.creator, entry):
			live[address] = g
		}
	}
	return nil
}

// isStatement reports whether a goroutine's creator is in the program's code, and its entry is
// that of a function. That guards against a runtime whose fields have been moved.
func (r *Reader) isStatement(creator, entry uint64) bool {
	key := [2]uint64{creator, entry}
	fits, known := r.statements[key]
	if known || len(r.statements) == maxStatements {
		return fits
	}
	r.runtime.mu.Lock()
	defer r.runtime.mu.Unlock()
	_, inCode := r.runtime.functions.Find(creator - 1 - r.bias)
	started, ok := r.runtime.functions.Find(entry - r.bias)
	fits = inCode && ok && started.Entry == entry-r.bias
	r.statements[key] = fits
	return fits
}

// ForgetStatements must follow a call of Goroutines during which the file could not be read.
func (r *Reader) ForgetStatements() { clear(r.statements) }
