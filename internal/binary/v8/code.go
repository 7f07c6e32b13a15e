package v8

import (
	"encoding/binary"
	"errors"

	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
)

// maxInlined bounds the functions at one instruction.
const maxInlined = 64

// Place is a function that runs at some point in code, and where it is in its script. That is -1 if it is not known.
type Place struct {
	Function ID
	Position int
}

// Code is the machine code of a function.
type Code struct {
	// holder is the object that its instructions lie in, and start the first of those.
	holder, start uint64
	// data has the bytecodes of baseline code, and what undoes the optimisations of other code.
	data, places uint64
}

// CodeAt returns false unless pc lies in a function's machine code. It searches backwards, within the page of V8's heap.
func (r *Reader) CodeAt(pc uint64) (Code, bool) {
	const pageBytes, atOnce, alignment = 256 << 10, 4096, 16
	for end := pc &^ (alignment - 1); end%pageBytes != 0 && r.Require(true); {
		from := (end - 1) &^ (atOnce - 1)
		words := r.Fields(from, end-from)
		for at := uint64(len(words)); at > 0; {
			at -= alignment
			if k := r.kindIn(words.Word(at)); k == isInstructions || k == isCode {
				c := r.codeIn(from + at + 1)
				return c, c.holder != 0 && c.start <= pc
			}
		}
		end = from
	}
	return Code{}, false
}

// codeIn returns the zero Code if an object has none. Node 18 has the instructions in the Code itself.
func (r *Reader) codeIn(holder uint64) Code {
	const codeAt, instructionsAt, startAt, headerBytes = 8, 32, 40, 128
	code, start := holder, holder-1+headerBytes
	if r.kindOf(holder) == isInstructions {
		if code = r.field(holder, codeAt); r.kindOf(code) != isCode || r.field(code, instructionsAt) != holder {
			return Code{}
		}
		start = r.field(code, startAt)
	} else if r.kindOf(holder) != isCode {
		return Code{}
	}
	return Code{holder, start, r.field(code, r.codeData), r.field(code, r.codePlaces)}
}

// IsReplaced reports whether something else is where the code was. Memory that cannot be read any more says nothing of that.
func (r *Reader) IsReplaced(c Code) bool {
	differs, err := r.codeIn(c.holder) != c, r.Done()
	return differs && (err == nil || errors.Is(err, peek.ErrNoSense))
}

// PlacesIn returns the functions at an instruction, innermost first. It returns none unless the outermost is the given one.
func (r *Reader) PlacesIn(c Code, pc uint64, function ID) (places []Place) {
	offset := int(pc - c.start)
	switch r.kindOf(c.data) {
	case isBytecodes:
		if r.bytecodesOf(function) == c.data {
			return []Place{{function, r.positionIn(c.data, r.bytecodeAt(c, offset))}}
		}
	case isArray:
		if r.sharedIn(r.item(c.data, r.sharedIndex)) != function.Object {
			return nil
		}
		if positions := r.bytesOf(c.places); len(positions) > 0 || !r.hasMaglev {
			return r.inlinedAt(c, positionAt(positions, r.beforeUndoing(c, offset)), function)
		}
		return r.maglevPlaces(c, offset, function)
	}
	return nil
}

func (r *Reader) sharedIn(object uint64) uint64 {
	if r.kindOf(object) == isWrapper {
		return r.field(object, 8)
	}
	return object
}

func (r *Reader) inlinedAt(c Code, at position, outermost ID) (places []Place) {
	const entryBytes = 16
	for at.inlining() >= 0 && r.Require(len(places) < maxInlined) {
		calls := r.item(c.data, r.inliningIndex)
		r.Require(uint64(at.inlining()) < r.field(calls, lengthAt)>>32/entryBytes)
		call := r.Fields(calls-1+itemsAt+entryBytes*uint64(at.inlining()), entryBytes)
		function := outermost
		if index := int32(call.Half(8)); index >= 0 {
			function = r.idOf(r.sharedIn(r.item(r.item(c.data, r.literalsIndex), uint64(index))))
		}
		places, at = append(places, Place{function, at.inScript()}), position(call.Word(0))
	}
	return append(places, Place{outermost, at.inScript()})
}

// bytecodesOf returns 0 if a function has none, as after V8 has flushed them.
func (r *Reader) bytecodesOf(function ID) uint64 {
	r.Require(r.idOf(function.Object) == function)
	data := r.field(function.Object, sharedData)
	if r.kindOf(data) == isCode {
		data = r.field(data, r.codeData)
	}
	if r.kindOf(data) != isBytecodes {
		return 0
	}
	return data
}

// InterpretedAt returns the position in its script of an interpreted frame, from the word in which that has its offset.
// It returns false unless the frame has the bytecodes of its function.
func (r *Reader) InterpretedAt(function ID, bytecodes, offset uint64) (int, bool) {
	if uint32(offset) != 0 || !IsObject(bytecodes) || r.bytecodesOf(function) != bytecodes {
		return -1, false
	}
	return r.positionIn(bytecodes, Number(offset)+1-int(r.bytecodesAt)), true
}

func (r *Reader) positionIn(bytecodes uint64, offset int) int {
	return positionAt(r.bytesOf(r.field(bytecodes, r.bytecodePlaces)), offset).inScript()
}

// StartOf returns the position of a function's first instruction, or -1.
func (r *Reader) StartOf(function ID) int {
	if bytecodes := r.bytecodesOf(function); bytecodes != 0 {
		return r.positionIn(bytecodes, -1)
	}
	return -1
}

// bytecodeAt returns the offset of the bytecode that baseline code is at. Its table has the size of the
// prologue, and then that of the instructions for each bytecode.
func (r *Reader) bytecodeAt(c Code, offset int) int {
	const maxBytes, lastPrefix = 1 << 20, 3
	table, opcodes := r.bytesOf(c.places), len(r.bytecodeSizes)/3
	bytecodes := r.Fields(c.data-1+r.bytecodesAt, min(maxBytes, r.field(c.data, lengthAt)>>32))
	for at, end, isPrologue := 0, uint64(0), true; r.Require(at < len(bytecodes)); isPrologue = false {
		size, n := binary.Uvarint(table)
		if !r.Require(n > 0) {
			break
		}
		if table, end = table[n:], end+size; uint64(offset) < end {
			return at
		} else if isPrologue {
			continue
		}
		scale := 0
		if bytecodes[at] <= lastPrefix && at+1 < len(bytecodes) {
			scale, at = 1+int(bytecodes[at]&1), at+1
		}
		if r.Require(int(bytecodes[at]) < opcodes) {
			at += int(r.bytecodeSizes[scale*opcodes+int(bytecodes[at])])
		}
	}
	return 0
}

// position has one in a script, and the number of the inlined call that it lies in. Each is stored plus one.
type position uint64

func (p position) inScript() int {
	if p&1 != 0 {
		return -1
	}
	return int(p>>1&(1<<30-1)) - 1
}

func (p position) inlining() int { return int(uint16(p>>31)) - 1 }

// positionAt returns the last in a table that begins at or before an offset. For one before all, it is the first.
func positionAt(table []byte, offset int) (found position) {
	at, current := int64(-1), int64(0)
	for isFirst := true; ; isFirst = false {
		// The sign of a step only tells statements from expressions.
		step, n := binary.Varint(table)
		change, m := binary.Varint(table[max(n, 0):])
		if at += max(step, -step-1); n <= 0 || m <= 0 || at > int64(offset) && !isFirst {
			return found
		}
		table, current = table[n+m:], current+change
		found = position(current)
	}
}
