package cpython

import (
	"cmp"
	"errors"
)

const (
	// maxLineBytes is what one Reader reads of line tables, enough for some 100,000 lines. Functions beyond that have no lines.
	maxLineBytes = 1 << 20
	// hashAt has a string's hash, and bytesAt the contents of bytes.
	hashAt, bytesAt = 24, 32
)

// Code is what a traceback shows of a code object.
type Code struct {
	// Name is qualified from 3.11 on.
	Name, File string
	FirstLine  int

	layout *Layout
	lines  []byte
	// firstReady is the offset of the first instruction at which its frame shows in a traceback.
	firstReady int
}

// Size returns about how many bytes it takes.
func (c *Code) Size() int { return 96 + len(c.Name) + len(c.File) + len(c.lines) }

// CodeID tells a code object from the others that have had its address.
type CodeID struct {
	Address uint64
	// Stamp is 0 if it could not be read when the frame was.
	Stamp uint32
}

var errReplaced = errors.New("the code object is gone")

// Code reads a code object, if it is still there.
func (r *Reader) Code(id CodeID) (*Code, error) {
	head, err := r.livingCode(id)
	if err != nil {
		return nil, err
	}
	c := &Code{FirstLine: int(int32(head.half(r.CodeFirstLine))), layout: r.Layout}
	if r.CodeFirstTraceable != 0 {
		c.firstReady = 2 * int(head.half(r.CodeFirstTraceable))
	}
	if c.Name, err = r.Text(r.nameIn(head)); err != nil {
		return nil, err
	}
	if c.File, err = r.Text(head.word(r.CodeFile)); err != nil {
		return nil, err
	}
	lines, err := r.fields(head.word(r.CodeLines), bytesAt)
	if err != nil || !r.is(lines, "bytes") {
		return nil, cmp.Or(err, errNoSense)
	}
	if size := lines.word(sizeAt); size <= r.lineBytesLeft {
		r.lineBytesLeft -= size
		if c.lines, err = r.fields(head.word(r.CodeLines)+bytesAt, size); err != nil {
			return nil, err
		}
	}
	// While it lives, it keeps alive all that has been read.
	_, err = r.livingCode(CodeID{id.Address, cmp.Or(id.Stamp, r.stampOf(head))})
	return c, err
}

func (r *Reader) nameIn(code fields) uint64 { return code.word(r.ShownName()) }

func (r *Reader) codeFields(address uint64) (fields, error) {
	return r.fields(address, max(r.CodeLines, r.CodeFirstTraceable)+8)
}

func (r *Reader) livingCode(id CodeID) (fields, error) {
	head, err := r.codeFields(id.Address)
	if err == nil && (!IsCount(head.word(0)) || !r.is(head, "code") || id.Stamp != 0 && id.Stamp != r.stampOf(head)) {
		err = errReplaced
	}
	return head, err
}

// stampOf is the same as stamp_python_code in bpf/python.h. A new code object often has the address of a dead
// one, and so do its strings. From 3.12 on each has a number. Before, parts of their contents stand in.
func (r *Reader) stampOf(code fields) uint32 {
	var hash uint64
	mix := func(word uint64) { hash = (hash ^ hash>>29 ^ word) * 0x9e3779b97f4a7c15 }
	name, file, lines := code.word(r.CodeName), code.word(r.CodeFile), code.word(r.CodeLines)
	mix(name)
	mix(r.nameIn(code))
	mix(file)
	mix(lines)
	mix(uint64(code.half(r.CodeFirstLine)))
	if r.CodeVersion != 0 {
		mix(uint64(code.half(r.CodeVersion)))
	} else {
		mix(r.Word(name + hashAt))
		mix(r.Word(r.nameIn(code) + r.asciiText))
		for _, text := range []uint64{r.nameIn(code), file} {
			mix(r.Word(text + r.asciiText - 8 + r.Word(text+sizeAt)))
		}
		mix(r.Word(lines + bytesAt))
	}
	return uint32(hash>>32) | 1
}
