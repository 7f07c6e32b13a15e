// Package runtimes says what the stack resolver needs of a language's runtime, to show that
// language's frames among the native ones. The packages beneath it are the runtimes.
//
// A Runtime recognises the file that holds it. That Build is attached to each process that has the file,
// and from then on BPF adds a section to the process's samples. The Instance turns that into frames.
// All methods are called under the event lock, unless they say otherwise.
package runtimes

import (
	"errors"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/hotspot"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/unwind"
)

// ErrUnsupported is wrapped by the error for a version or a build whose frames cannot be read.
var ErrUnsupported = errors.New("only its native frames are shown")

// LogRefusal says why the frames of a runtime's file are not read.
func LogRefusal(log *zap.Logger, pid int, file string, why error) {
	log.Warn("Cannot read the frames of a runtime", zap.Int("pid", pid), zap.String("file", file), zap.Error(why))
}

// KeyOf returns that of a process in the runtimes' maps.
func KeyOf(id bpf.SharedProcessId) *bpf.SharedTaskKey {
	return &bpf.SharedTaskKey{StartTime: id.StartTime, Pid: id.Pid}
}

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

// Crosser is an Instance whose generated code the unwinder cannot step through by itself.
type Crosser interface {
	// Cross is unwind.Input's function of that name. It comes before Weave, and in.Native is empty.
	Cross(in *Input, from *unwind.Registers, isExact bool) (caller unwind.Registers, end unwind.End, isOwn bool)
}

// Collected is an Instance that can tell what its garbage collector has left.
type Collected interface {
	// ReadHeaps is called on a worker. pages has the addresses of some that may be V8's.
	ReadHeaps(read process.ReadFunc, pages []uint64) Heaps
}

// Heaps is a reading of those of one process.
type Heaps struct {
	// Java is nil unless it has one that could be read.
	Java *hotspot.Heap
	// V8 has what the last full collection left of each heap, by its address.
	V8 map[uint64]int64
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
	// IsBlocked is set if BPF could not record the thread's frames, but the thread is not running. It then has its ThreadPointer.
	IsBlocked     bool
	ThreadPointer uint64
	// Stack is the part that the kernel has not walked. CopyStack returns it for a worker, or nil if that is to read the thread's own.
	Stack     unwind.Memory
	CopyStack func() unwind.Memory
	// IsAnonymous reports whether an address lies in code that has no file.
	IsAnonymous func(pc uint64) bool
	Readings    *Readings
	Waiter      *slowio.Waiter
}

// Native is a frame of machine code.
type Native struct {
	// SP is its stack pointer, and FP its frame pointer. Each is 0 if it is not known. The frame ends at the SP of its caller.
	SP, FP uint64
	// Address is the one in the runtime's file if InRuntime is set.
	Address                uint64
	InRuntime, IsAnonymous bool
	// HasNoTable is set if no unwind table covers it.
	HasNoTable bool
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
