// Package runtimes says what the stack resolver needs of a language's runtime, to show that
// language's frames among the native ones. The packages beneath it are the runtimes.
//
// A Runtime recognises the file that holds it. That Build is attached to each process that has the file,
// and from then on BPF adds a section to the process's samples. The Instance turns that into frames.
// All methods are called under the event lock, unless they say otherwise.
package runtimes

import (
	"errors"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// ErrUnsupported is wrapped by the error for a version or a build whose frames cannot be read.
var ErrUnsupported = errors.New("only its native frames are shown")

// Runtime is one language's.
type Runtime interface {
	// MayBeIn reports whether a library is worth Examine, by its path. Any program is.
	MayBeIn(library string) bool
	// Examine returns nil if a file does not hold the runtime. It is called without the lock.
	Examine(f *elffile.File) (Build, error)
}

// Build is a file that holds a runtime.
type Build interface {
	// Attach has BPF record the frames of a process, to whose addresses the file's are bias apart.
	// parent is the Instance of the process that it was forked from, or nil.
	Attach(p *process.Process, bias uint64, parent Instance) (Instance, error)
}

// Instance is a runtime in one process.
type Instance interface {
	// Weave appends the frames of a sample to out, leaf first. isWhole is false if outer frames of the
	// language are missing. If something is yet to be read, it tells in.Waiter.
	Weave(in *Input, out []Frame) (_ []Frame, isWhole bool)
	// Kind is that of its frames.
	Kind() profile.FrameKind
	// Detach undoes Attach.
	Detach()
}

// Input is a sample, with its native frames.
type Input struct {
	Sample kernel.Sample
	// Native is leaf first.
	Native []Native
	// IsCut is set if outer native frames are missing.
	IsCut bool
	// MaxFrames is how many are wanted at most.
	MaxFrames int
	// Blocked is set if BPF could not record the thread's frames, but the thread is not running.
	Blocked *Blocked
	Waiter  *slowio.Waiter
}

// Native is a frame of machine code.
type Native struct {
	// SP is its stack pointer, or 0 if that is not known. The frame ends at that of its caller.
	SP uint64
	// Address is the one in the runtime's file if InRuntime is set.
	Address                uint64
	InRuntime, IsAnonymous bool
}

// Blocked is a thread whose frames are read from outside.
type Blocked struct {
	ThreadPointer uint64
	// Reading is the runtime's to set. It is kept for as long as the sample is tried again.
	Reading *slowio.Job[[]uint64]
}

// Frame is a frame of the language or, if Function is nil, one of Input.Native.
type Frame struct {
	Function *Function
	// Line is 0 if it is not known.
	Line   int
	Native int
}

// Function is one of the language. It does not change.
type Function struct {
	Kind       profile.FrameKind
	Name, File string
}
