package cpython

import (
	"iter"
	"math/bits"
)

const (
	// maxItems bounds what is read of one container, and itemsAtOnce what is read together.
	maxItems, itemsAtOnce    = 1 << 24, 256
	dictKeysAt, dictValuesAt = 32, 40
)

// The fields of a list.
const (
	ListLengthAt = sizeAt
	ListItemsAt  = 24
	ListRoomAt   = 32
)

// Length returns that of a list, a tuple or a dict.
func (r *Reader) Length(container uint64) uint64 { return r.Word(container + sizeAt) }

// Storage returns the block in which a list or a dict keeps its items.
func (r *Reader) Storage(container uint64, kind Kind) uint64 {
	if kind == List {
		return r.Word(container + ListItemsAt)
	}
	return r.Word(container + dictKeysAt)
}

// words yields those that are not 0.
func (r *Reader) words(address, count uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for done := uint64(0); done < min(count, maxItems); done += itemsAtOnce {
			f, err := r.fields(address+8*done, 8*min(count-done, itemsAtOnce))
			for ; len(f) > 0; f = f[8:] {
				if err != nil || f.word(0) != 0 && !yield(f.word(0)) {
					return
				}
			}
		}
	}
}

// Items yields those of a list or a tuple, the values of a dict, or what a cell holds.
func (r *Reader) Items(container uint64, kind Kind) iter.Seq[uint64] {
	switch kind {
	case Cell:
		return r.words(container+sizeAt, 1)
	case Tuple:
		return r.words(container+r.tupleItems, r.Length(container))
	case List:
		return r.words(r.Word(container+ListItemsAt), r.Length(container))
	}
	return func(yield func(uint64) bool) {
		for _, value := range r.Entries(container) {
			if !yield(value) {
				return
			}
		}
	}
}

// Keys is the table of a dict.
type Keys struct {
	// Slots is the size of its index. Used counts its entries, the deleted ones too.
	Slots, Used uint64

	entries, entryBytes uint64
}

// Keys returns false unless a table can lie at an address.
func (r *Reader) Keys(address uint64) (Keys, bool) {
	f, err := r.fields(address, 40)
	k := Keys{Slots: f.word(8), Used: f.word(32), entries: address + 40, entryBytes: 24}
	var indexBytes uint64
	switch {
	case r.Minor >= 11:
		k.Slots, k.Used, k.entries, indexBytes = 1<<f[8], f.word(24), address+32, 1<<f[9]
		// One whose keys are all strings has no hashes.
		if f[10] != 0 {
			k.entryBytes = 16
		}
	case k.Slots < 1<<8:
		indexBytes = k.Slots
	case k.Slots < 1<<16:
		indexBytes = 2 * k.Slots
	default:
		indexBytes = 4 * k.Slots
	}
	k.entries += indexBytes
	return k, err == nil && IsCount(f.word(0)) && bits.OnesCount64(k.Slots) == 1 && k.Used <= k.Slots
}

// Entries yields the keys and values of a dict.
func (r *Reader) Entries(dict uint64) iter.Seq2[uint64, uint64] {
	if dict == 0 {
		return r.entries(0, 0)
	}
	return r.entries(r.Word(dict+dictKeysAt), r.Word(dict+dictValuesAt))
}

// entries takes the values from the table, unless they lie apart. The instances of a class share one table that way.
func (r *Reader) entries(table, apart uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(key, value uint64) bool) {
		k, ok := r.Keys(table)
		if !ok {
			return
		}
		count := min(k.Used, maxItems)
		if apart != 0 && r.Minor >= 13 {
			// They have a header, which begins with how many there is room for.
			count, apart = min(count, r.Word(apart)&0xff), apart+8
		}
		var entries fields
		for i := range count {
			if len(entries) == 0 {
				var err error
				if entries, err = r.fields(k.entries+i*k.entryBytes, min(count-i, itemsAtOnce)*k.entryBytes); err != nil {
					return
				}
			}
			key, value := entries.word(k.entryBytes-16), entries.word(k.entryBytes-8)
			if entries = entries[k.entryBytes:]; apart != 0 {
				value = r.Word(apart + 8*i)
			}
			if key != 0 && value != 0 && !yield(key, value) {
				return
			}
		}
	}
}

// Lookup returns the value of one of a dict's first keys, or 0.
func (r *Reader) Lookup(dict uint64, name string) uint64 {
	left := 256
	for key, value := range r.Entries(dict) {
		if r.Length(key) == uint64(len(name)) {
			if text, _ := r.Text(key); text == name {
				return value
			}
		}
		if left--; left == 0 {
			break
		}
	}
	return 0
}
