package v8

import (
	"encoding/binary"
	"unicode/utf16"

	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
)

// kind sorts the types of objects that matter here.
type kind uint8

const (
	isOther kind = iota
	isString
	isShared
	isWrapper
	isScript
	isDebugInfo
	isScope
	isBytecodes
	isCode
	isInstructions
	isBytes
	isArray
)

// Reader reads the objects of one process. An object is given by its tagged pointer, which is one more than its address.
// It is not safe for concurrent use.
type Reader struct {
	*Build
	*peek.Reader
	// types has the type that each map stands for, if it is one of those that never move.
	types map[uint64]uint64
}

// NewReader returns one that has yet to be given its peek.Reader.
func NewReader(b *Build) *Reader { return &Reader{Build: b, types: map[uint64]uint64{}} }

// IsObject reports whether a word can be a tagged pointer. The others are numbers.
func IsObject(word uint64) bool { return word&7 == 1 && word>>47 == 0 && word>>16 != 0 }

// Number returns the small integer that a word stands for.
func Number(word uint64) int { return int(int32(word >> 32)) }

func (r *Reader) field(object, at uint64) uint64 {
	r.Require(IsObject(object))
	return r.Word(object - 1 + at)
}

// typeIn is given an object's first word, its map. That is no tagged pointer in an object that has moved.
func (r *Reader) typeIn(objectsMap uint64) (instanceType uint64, ok bool) {
	const maxTypes = 256
	if t, known := r.types[objectsMap]; known || !IsObject(objectsMap) {
		return t, known
	}
	// A word that only looks like a pointer is no error.
	aside := peek.Reader{Read: r.Read}
	head := aside.Fields(objectsMap-1, 16)
	mapOfMaps, t := head.Word(0), head.Short(instanceTypeAt)
	if !IsObject(mapOfMaps) || aside.Word(mapOfMaps-1) != mapOfMaps {
		return 0, false
	}
	if (t < firstOtherThanString || r.kinds[t] != isOther) && len(r.types) < maxTypes {
		r.types[objectsMap] = t
	}
	return t, true
}

func (r *Reader) kindIn(objectsMap uint64) kind {
	t, ok := r.typeIn(objectsMap)
	if ok && t < firstOtherThanString {
		return isString
	}
	return r.kinds[t]
}

func (r *Reader) kindOf(word uint64) kind {
	if !IsObject(word) {
		return isOther
	}
	return r.kindIn(r.Word(word - 1))
}

// bytesOf returns nil unless a word points to an array of bytes.
func (r *Reader) bytesOf(word uint64) peek.Fields {
	const maxBytes = 1 << 20
	if r.kindOf(word) != isBytes {
		return nil
	}
	if size := r.field(word, lengthAt) >> 32; size <= maxBytes {
		return r.Fields(word-1+itemsAt, size)
	}
	return nil
}

// item returns one of an array's. A weak pointer becomes a strong one.
func (r *Reader) item(array, index uint64) uint64 {
	r.Require(index < r.field(array, lengthAt)>>32)
	return r.field(array, itemsAt+8*index) &^ 2
}

// text is a part of a string, which has characters of one or two bytes.
type text struct {
	object, from, count uint64
}

// eachPiece visits the characters of a string. It returns false if there are more than limit, or if V8 does not know where they are.
func (r *Reader) eachPiece(object, limit uint64, visit func(characters []byte, width uint64)) bool {
	const (
		sequential, joined, external, sliced, forwarding = 0, 1, 2, 3, 5
		isNarrow, hasNoAddress                           = 8, 16
		maxPieces, atOnce                                = 4096, 64 << 10
	)
	lengthOf := func(object uint64) uint64 { return r.field(object, 8) >> 32 }
	stack := []text{{object: object, count: lengthOf(object)}}
	for pieces := 0; len(stack) > 0; pieces++ {
		t := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		kind, ok := r.typeIn(r.field(t.object, 0))
		if t.count > limit || pieces > maxPieces || !r.Require(ok && kind < firstOtherThanString) {
			return false
		}
		start, width := t.object-1+16, 2-kind&isNarrow/isNarrow
		switch kind & 7 {
		case joined:
			first := r.field(t.object, 16)
			length := lengthOf(first)
			inFirst := min(t.count, length-min(length, t.from))
			stack = append(stack, text{object: r.field(t.object, 24), from: t.from - min(length, t.from), count: t.count - inFirst}, text{object: first, from: t.from, count: inFirst})
			continue
		case sliced:
			stack = append(stack, text{object: r.field(t.object, 16), from: t.from + r.field(t.object, 24)>>32, count: t.count})
			continue
		case forwarding:
			stack = append(stack, text{object: r.field(t.object, 16), from: t.from, count: t.count})
			continue
		case external:
			if start = r.field(t.object, 24); kind&hasNoAddress != 0 {
				return false
			}
		default:
			r.Require(kind&7 == sequential)
		}
		for at, end := t.from, t.from+t.count; at < end && r.Require(true); at += atOnce {
			visit(r.Fields(start+at*width, min(atOnce, end-at)*width), width)
		}
	}
	return r.Require(true)
}

// name returns "" unless a word points to a string of a sensible length.
func (r *Reader) name(word uint64) string {
	const maxCharacters = 4096
	var units []uint16
	if r.kindOf(word) != isString || !r.eachPiece(word, maxCharacters, func(characters []byte, width uint64) {
		for ; len(characters) > 0; characters = characters[width:] {
			units = append(units, unitAt(characters, width))
		}
	}) {
		return ""
	}
	return string(utf16.Decode(units))
}

func unitAt(characters []byte, width uint64) uint16 {
	if width == 1 {
		return uint16(characters[0])
	}
	return binary.LittleEndian.Uint16(characters)
}
