// Package stack turns the kernel's samples into stacks, and stacks into names.
package stack

import (
	"encoding/binary"
	"iter"
)

// Stack is a call stack, leaf first. It holds files and addresses within them,
// not process addresses, so it keeps its meaning after the code is unmapped. It
// is a string so that it is compact and can be a map key.
type Stack string

// Thread is the thread of a sample. It is zero where threads are not told apart.
type Thread struct {
	ID   uint32
	Name [16]int8
}

// A frame's origin is one of these, or firstObject plus the ID of its file.
const (
	inKernel = iota
	// inAnonymous is code that no file backs.
	inAnonymous
	inUnreachableFile
	// isMarker stands for frames that are not known. Its address is a marker.
	isMarker
	firstObject
)

type frame struct{ origin, address uint64 }

func appendFrame(b []byte, origin, address uint64) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(b, origin), address)
}

func (s Stack) frames() iter.Seq[frame] {
	return func(yield func(frame) bool) {
		for b := []byte(s); len(b) > 0; {
			origin, n := binary.Uvarint(b)
			address, m := binary.Uvarint(b[n:])
			if b = b[n+m:]; !yield(frame{origin, address}) {
				return
			}
		}
	}
}

// Call is a call instruction: an address within it, in the file with that ID.
type Call struct{ Object, Address uint64 }

// Calls yields the frames that are in files, with their depth from the leaf.
func (s Stack) Calls() iter.Seq2[int, Call] {
	return func(yield func(int, Call) bool) {
		depth := 0
		for f := range s.frames() {
			if f.origin > firstObject && !yield(depth, Call{f.origin - firstObject, f.address}) {
				return
			}
			depth++
		}
	}
}
