// Package stack turns the kernel's samples into stacks, and stacks into names.
//
// A Resolver finishes the walk that BPF began, under the event lock, and returns a compact Stack.
// Probes add up their figures by Stack, within a Limit. At the end of an interval, a Batch names
// the frames without that lock.
package stack

import (
	"encoding/binary"
	"iter"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/profile"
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

// frameKind says what a frame's address means, and so how it is named. See namerOf.
type frameKind uint8

const (
	inKernel frameKind = iota
	// inAnonymous is code that no file backs. Its address is the process's.
	inAnonymous
	inUnreachableFile
	// isMarker stands for frames that are not known. Its address is a marker.
	isMarker
	// inFile has an address within the file whose ID is the frame's owner.
	inFile
	// isRegion is the root of a stack that made a mapping. Its address is an index of profile.Regions.
	isRegion
	// inRuntime is a frame of a language. Its owner is the ID of its function, and its address a line.
	inRuntime

	kindBits = 3
)

type frame struct {
	kind frameKind
	// owner is what the address lies in, for the kinds that have several such.
	owner, address uint64
}

func appendFrame(b []byte, f frame) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(b, f.owner<<kindBits|uint64(f.kind)), f.address)
}

// firstFrame returns the leaf of a stack that is not empty, and the rest.
func firstFrame(b []byte) (leaf frame, rest []byte) {
	head, n := binary.Uvarint(b)
	address, m := binary.Uvarint(b[n:])
	return frame{frameKind(head & (1<<kindBits - 1)), head >> kindBits, address}, b[n+m:]
}

func (s Stack) frames() iter.Seq[frame] {
	return func(yield func(frame) bool) {
		for b := []byte(s); len(b) > 0; {
			var f frame
			f, b = firstFrame(b)
			if !yield(f) {
				return
			}
		}
	}
}

// Of returns the stack of the given calls, leaf first.
func Of(calls ...Call) Stack {
	var b []byte
	for _, c := range calls {
		b = appendFrame(b, frame{inFile, c.Object, c.Address})
	}
	return Stack(b)
}

// Under returns the stack, which may be empty, beneath a root frame that names a region.
func (s Stack) Under(r profile.Region) Stack {
	return Stack(appendFrame([]byte(s), frame{kind: isRegion, address: uint64(slices.Index(profile.Regions(), r))}))
}

// MayBeInMalloc reports whether it does not lie under another region.
func (s Stack) MayBeInMalloc() bool {
	for f := range s.frames() {
		if f.kind == isRegion {
			return profile.Regions()[f.address] == profile.RegionMalloc
		}
	}
	return true
}

// OfGoroutines returns the stack of a go statement beneath a root frame that says so.
func (s Stack) OfGoroutines() Stack { return Stack(appendFrame([]byte(s), goroutines.frame())) }

// Call is a call instruction: an address within it, in the file with that ID.
type Call struct{ Object, Address uint64 }

// Calls yields the frames that are in files, with their depth from the leaf.
func (s Stack) Calls() iter.Seq2[int, Call] {
	return func(yield func(int, Call) bool) {
		depth := 0
		for f := range s.frames() {
			if f.kind == inFile && !yield(depth, Call{f.owner, f.address}) {
				return
			}
			depth++
		}
	}
}
