package cpython

import "cmp"

// Boundary says how to tell which of Python's frames belong to one native call of the interpreter.
type Boundary uint8

// The kinds of boundary. bpf/python_state.h has the same.
const (
	// BoundaryNone has a call for each frame, and no record of it.
	BoundaryNone Boundary = iota
	// BoundaryEach has a call for each frame, and a chain of records on the native stack.
	BoundaryEach
	// BoundaryFlag has such records, and a mark in the outermost frame of each call.
	BoundaryFlag
	// BoundaryShim has a frame without code before each call's own. It lies on the native stack.
	BoundaryShim
)

// These offsets are the same in all versions.
const (
	// TypeAt follows the reference count, with which every object begins.
	TypeAt = 8
	// sizeAt has the number of items in a string, a tuple, a list, a dict or bytes.
	sizeAt     = 16
	nextThread = 8
)

// Layout has the offsets of fields in one version, as its headers declare them. They are 0 where it has no such field.
type Layout struct {
	Minor uint32

	// These lead from _PyRuntime to an interpreter, and on to a thread's state.
	FirstInterpreter, NextInterpreter, FirstThread uint64
	// ThreadID has what pthread_self returns. ThreadCall points to the record of the innermost call.
	ThreadID, ThreadFrame, ThreadCall uint64
	CallFrame, CallPrevious           uint64

	Boundary Boundary
	// FramePosition is a pointer into the code object from 3.11 on, and a number before.
	FramePrevious, FrameCode, FramePosition, FrameMark, FrameBytes uint64

	CodeName, CodeQualifiedName, CodeFile, CodeLines, CodeFirstLine, CodeVersion uint64
	// CodeFirstTraceable is the first instruction at which a frame is ready, and CodeInstructions where those lie.
	CodeFirstTraceable, CodeInstructions uint64

	// PoolBytes is the size of the pools from which small objects come.
	PoolBytes uint64

	frameLocals, codeLocalNames, functionDefaults, tupleItems uint64
	// sharedKeys is in a class, and has the names of its instances' attributes.
	sharedKeys uint64
	// The characters of a string begin at one of these.
	asciiText, otherText uint64
}

// ShownName returns the offset of a code object's qualified name if it has one, and else of its name.
func (l *Layout) ShownName() uint64 { return cmp.Or(l.CodeQualifiedName, l.CodeName) }

// layoutOf gives each version as its changes to the one before.
func layoutOf(minor uint32) Layout {
	l := Layout{
		Minor: minor, FirstInterpreter: 32, FirstThread: 8, ThreadID: 176, ThreadFrame: 24,
		FramePrevious: 24, FrameCode: 32, FramePosition: 104, FrameBytes: 112,
		CodeFirstLine: 40, CodeFile: 104, CodeName: 112, CodeLines: 120, asciiText: 48, otherText: 72,
		PoolBytes: 4 << 10, frameLocals: 360, codeLocalNames: 72, functionDefaults: 32, tupleItems: 24,
	}
	if minor >= 10 {
		l.Boundary, l.ThreadCall, l.CallPrevious, l.FramePosition = BoundaryEach, 48, 8, 96
		l.PoolBytes, l.frameLocals, l.functionDefaults = 16<<10, 352, 56
	}
	if minor >= 11 {
		l.FirstInterpreter, l.FirstThread, l.ThreadID, l.ThreadFrame, l.ThreadCall, l.CallFrame, l.CallPrevious = 40, 16, 152, 0, 56, 8, 16
		l.Boundary, l.FramePrevious, l.FramePosition, l.FrameMark, l.FrameBytes = BoundaryFlag, 48, 56, 68, 72
		l.CodeFirstLine, l.CodeFile, l.CodeName, l.CodeQualifiedName, l.CodeLines = 72, 112, 120, 128, 136
		l.CodeFirstTraceable, l.CodeInstructions = 168, 184
		l.frameLocals, l.codeLocalNames, l.sharedKeys = 72, 96, 872
	}
	if minor >= 12 {
		l.FirstThread, l.ThreadID, l.CallFrame, l.CallPrevious = 72, 136, 0, 8
		l.Boundary, l.FrameCode, l.FramePrevious, l.FrameMark = BoundaryShim, 0, 8, 70
		l.CodeFirstLine, l.CodeVersion, l.CodeFirstTraceable, l.CodeInstructions = 68, 92, 176, 192
		l.asciiText, l.otherText, l.sharedKeys = 40, 56, 880
	}
	if minor >= 13 {
		l.ThreadCall, l.CallPrevious, l.CodeFirstTraceable, l.CodeInstructions = 0, 0, 184, 200
	}
	if minor >= 14 {
		l.FrameMark, l.FrameBytes, l.CodeFirstTraceable, l.CodeInstructions = 74, 80, 192, 208
		l.frameLocals, l.tupleItems = 80, 32
	}
	return l
}
