package uprobe

import (
	"fmt"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

const (
	// maxSwept bounds the symbols and relocations that one Code reads in all.
	maxSwept = 1 << 29
	// sweepCost is what a sweep costs however short its table is, in entries.
	sweepCost = 8 << 10
	// maxSlotBytes bounds the relocations that are remembered, with their names.
	maxSlotBytes = 16 << 20
	slotBytes    = 64
)

var errTooManySweeps = fmt.Errorf("the work of following its jumps is %w", elffile.ErrTooLarge)

// tables answers the questions that take a sweep over one of a file's tables.
// Each instruction can ask one, so their work is bounded together.
type tables struct {
	file        *elffile.File
	slots       map[uint64]elffile.Relocation
	swept, kept uint64
	// err is set once a question has gone unanswered.
	err error
}

func (t *tables) spend(entries uint64) bool {
	t.swept += sweepCost + entries
	if t.swept > maxSwept || t.kept > maxSlotBytes {
		t.err = errTooManySweeps
	}
	return t.err == nil
}

// slot returns what the loader puts in a GOT slot, or the zero value.
func (t *tables) slot(address uint64) elffile.Relocation {
	r, known := t.slots[address]
	if known || !t.spend(t.file.RelocationCount()) {
		return r
	}
	if t.slots == nil {
		t.slots = map[uint64]elffile.Relocation{}
	}
	r = t.file.Relocations([]uint64{address})[address]
	t.slots[address] = r
	t.kept += slotBytes + uint64(len(r.Symbol))
	return r
}

// bounds returns the extent of the function symbol that holds an address.
func (t *tables) bounds(address uint64) (start, end uint64, ok bool) {
	if t.err != nil {
		return 0, 0, false
	}
	for _, table := range t.file.SymbolTables() {
		if !t.spend(table.Len()) {
			return 0, 0, false
		}
		_ = table.Each(func(e elffile.Entry) {
			if e.IsFunction() && address-e.Address < e.Size {
				start, end, ok = e.Address, e.Address+e.Size, true
			}
		})
	}
	return start, end, ok
}
