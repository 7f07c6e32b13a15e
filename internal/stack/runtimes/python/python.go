// Package python shows CPython's frames in stacks. bpf/python.h records each frame's code object and position.
// Here the code objects are read (codes.go), and the frames are put among the native ones (weave.go).
package python

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/binary/cpython"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

type python struct {
	// processes tells BPF where each has its interpreter.
	processes *ebpf.Map
	codes     *runtimes.Cache
	attached  uint64
}

// New returns the runtime.
func New(k *kernel.Kernel, cache *runtimes.Cache) runtimes.Runtime {
	return &python{processes: k.Pythons, codes: cache}
}

func (*python) MayBeIn(library string) bool { return cpython.MayBeIn(library) }

func (py *python) Examine(f *elffile.File) (runtimes.Build, error) {
	found, err := cpython.Examine(f)
	if errors.Is(err, cpython.ErrUnsupported) {
		return nil, fmt.Errorf("%w: %w", runtimes.ErrUnsupported, err)
	} else if found == nil {
		return nil, err
	}
	return &build{py, found}, nil
}

type build struct {
	*python
	*cpython.Build
}

// instance is the interpreter of one process.
type instance struct {
	*build
	process *process.Process
	bias    uint64
	// number is its name in the cache of code objects, and parent that of the process that it was forked from, or 0.
	number, parent uint64
	reading        *reading

	// threads has the states of the threads as they were last listed. Workers use it.
	threads struct {
		sync.Mutex
		states map[uint64][]uint64
	}
}

func (b *build) Attach(p *process.Process, bias uint64, parent runtimes.Instance) (runtimes.Instance, error) {
	b.attached++
	in := &instance{build: b, process: p, bias: bias, number: b.attached}
	if parent, ok := parent.(*instance); ok {
		in.parent = parent.number
	}
	return in, b.processes.Put(runtimes.KeyOf(p.ID), &bpf.SharedPython{
		FirstInterpreter: bias + b.Runtime + b.FirstInterpreter, ExecCount: p.ID.ExecCount,
		NextInterpreter: uint16(b.NextInterpreter), FirstThread: uint16(b.FirstThread),
		ThreadId: uint16(b.ThreadID), ThreadFrame: uint16(b.ThreadFrame), ThreadCall: uint16(b.ThreadCall),
		CallFrame: uint8(b.CallFrame), CallPrevious: uint8(b.CallPrevious), Boundary: bpf.SharedPythonBoundary(b.Boundary),
		FramePrevious: uint8(b.FramePrevious), FrameCode: uint8(b.FrameCode), FramePosition: uint8(b.FramePosition),
		FrameMark: uint8(b.FrameMark), FrameBytes: uint8(b.FrameBytes), PositionIsPointer: b.CodeInstructions != 0,
		CodeName: uint8(b.CodeName), CodeShownName: uint8(b.ShownName()), CodeFile: uint8(b.CodeFile), CodeLines: uint8(b.CodeLines),
		CodeFirstLine: uint8(b.CodeFirstLine), CodeVersion: uint8(b.CodeVersion),
	})
}

func (*instance) Kind() profile.FrameKind { return profile.FramePython }

func (in *instance) Detach() { _ = in.processes.Delete(runtimes.KeyOf(in.process.ID)) }

func (in *instance) Weave(input *runtimes.Input, out []runtimes.Frame) ([]runtimes.Frame, bool) {
	var words []uint64
	if input.IsBlocked {
		words = in.readBlocked(input)
	} else if s := input.Sample; s.RuntimeTag == bpf.SharedSectionTagSECTION_PYTHON_FRAMES {
		words = s.Runtime[1:]
	}
	in.readCodes(words, input)
	w := weaver{Input: input, eval: in.Eval, hasCallForEach: in.Boundary == cpython.BoundaryNone, out: out}
	isWhole := w.weave(words, in.frameOf)
	return w.out, isWhole
}
