package cpython

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
)

// maxCharacters is as long as a path can be.
const maxCharacters = 4096

var errNoSense = errors.New("the object is not what it should be")

// Reader reads the objects of one process. It is not safe for concurrent use.
type Reader struct {
	*Layout
	read func(p []byte, address uint64) error
	// typeNames has the types that have been looked at.
	typeNames     map[uint64]string
	lineBytesLeft uint64
}

// NewReader is given a function that fills p from an address of the process.
func NewReader(l *Layout, read func(p []byte, address uint64) error) *Reader {
	return &Reader{l, read, map[uint64]string{}, maxLineBytes}
}

// fields is the start of an object.
type fields []byte

func (f fields) word(at uint64) uint64 { return binary.LittleEndian.Uint64(f[at:]) }
func (f fields) half(at uint64) uint32 { return binary.LittleEndian.Uint32(f[at:]) }

// fields returns zeroes with an error.
func (r *Reader) fields(address, size uint64) (fields, error) {
	f := make(fields, size)
	err := r.read(f, address)
	if err != nil {
		clear(f)
	}
	return f, err
}

// Word returns 0 if it cannot be read.
func (r *Reader) Word(address uint64) uint64 {
	f, _ := r.fields(address, 8)
	return f.word(0)
}

// cString returns "" unless one of a sensible length is there.
func (r *Reader) cString(address uint64) string {
	const piece, maxBytes = 64, 256
	var text []byte
	for len(text) < maxBytes {
		at := address + uint64(len(text))
		f, err := r.fields(at, piece-at%piece)
		before, _, ended := bytes.Cut(f, []byte{0})
		if text = append(text, before...); err != nil {
			break
		} else if ended {
			return string(text)
		}
	}
	return ""
}

// typeNameAt is the field of a type that points to its name.
const typeNameAt = 24

// is goes by the name of an object's type, since a program that links to the interpreter may have its own copy of a type.
func (r *Reader) is(object fields, typeName string) bool {
	const maxTypes = 64
	address := object.word(TypeAt)
	name, known := r.typeNames[address]
	if !known {
		if name = r.cString(r.Word(address + typeNameAt)); len(r.typeNames) < maxTypes {
			r.typeNames[address] = name
		}
	}
	return name == typeName
}

// IsCount reports whether a word can be the reference count of a living object. An allocator
// overwrites that of a dead one with a pointer or 0. An immortal one of 3.14 has flags in its top bits.
func IsCount(word uint64) bool { return uint32(word) != 0 && uint16(word>>32) == 0 }

// Text returns a str in UTF-8.
func (r *Reader) Text(address uint64) (string, error) {
	const stateAt = 32
	head, err := r.fields(address, stateAt+8)
	if err != nil {
		return "", err
	}
	state := head.half(stateAt)
	length, width, isCompact, isASCII := head.word(sizeAt), uint64(state>>2&7), state>>5&1 != 0, state>>6&1 != 0
	if !r.is(head, "str") || !isCompact || length > maxCharacters || width != 1 && width != 2 && width != 4 {
		return "", errNoSense
	}
	if isASCII {
		characters, err := r.fields(address+r.asciiText, length)
		return string(characters), err
	}
	characters, err := r.fields(address+r.otherText, length*width)
	var text strings.Builder
	for ; len(characters) > 0; characters = characters[width:] {
		var point [4]byte
		copy(point[:], characters[:width])
		text.WriteRune(rune(binary.LittleEndian.Uint32(point[:])))
	}
	return text.String(), err
}
