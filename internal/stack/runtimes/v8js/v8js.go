// Package v8js shows the JavaScript frames of Node in stacks. The unwinder gets through V8's frames by their frame
// pointers, and bpf/jit.h records each one's function. Here a worker reads their names and lines (names.go).
package v8js

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
	v8 "github.com/ebpfprof/ebpfprof/internal/binary/v8"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

type node struct {
	// processes tells BPF the layout of each.
	processes *ebpf.Map
	cache     *runtimes.Cache
	attached  uint64
}

// New returns the runtime.
func New(k *kernel.Kernel, cache *runtimes.Cache) runtimes.Runtime {
	return &node{processes: k.JITs, cache: cache}
}

func (*node) MayBeIn(library string) bool { return v8.MayBeIn(library) }

func (n *node) Examine(f *elffile.File) (runtimes.Build, error) {
	found, err := v8.Examine(f)
	if errors.Is(err, v8.ErrUnsupported) {
		return nil, fmt.Errorf("%w: %w", runtimes.ErrUnsupported, err)
	} else if found == nil {
		return nil, err
	}
	return &build{n, found}, nil
}

type build struct {
	*node
	*v8.Build
}

// instance is V8 in one process, with all its worker threads.
type instance struct {
	*build
	process *process.Process
	// number is its name in the cache.
	number uint64
	// records has those of the current sample, by the lower half of the frame pointer.
	records map[uint32]v8.ID

	// working is held by a worker. It guards the reader, and the instance's entries in the cache.
	working sync.Mutex
	reader  *v8.Reader
}

func (b *build) Attach(p *process.Process, _ uint64, _ runtimes.Instance) (runtimes.Instance, error) {
	b.attached++
	in := &instance{build: b, process: p, number: b.attached, records: map[uint32]v8.ID{}, reader: v8.NewReader(b.Build)}
	return in, b.processes.Put(runtimes.KeyOf(p.ID), &bpf.SharedJit{
		ExecCount: p.ID.ExecCount, FunctionShared: uint8(b.FunctionShared),
		SharedScript: uint8(b.SharedScript), SharedNumber: uint8(b.SharedNumber), ScriptId: v8.ScriptID,
	})
}

func (*instance) Kind() profile.FrameKind { return profile.FrameV8 }

func (in *instance) Detach() { _ = in.processes.Delete(runtimes.KeyOf(in.process.ID)) }

// ReadHeaps implements runtimes.Collected.
func (in *instance) ReadHeaps(read process.ReadFunc, pages []uint64) runtimes.Heaps {
	return runtimes.Heaps{V8: in.Kept(&peek.Reader{Read: read}, pages)}
}

// A frame has these so far below its frame pointer. One that is not of JavaScript has a mark instead of a context.
const contextAt, closureAt, bytecodesAt, offsetAt = 8, 16, 32, 40

// call is what the stack says of a frame of JavaScript.
type call struct {
	// native is its index in Input.Native.
	native int
	// function is zero if BPF has not recorded it. closure is only for a thread that is not running.
	function v8.ID
	closure  uint64
	// pcs has addresses in generated code that may be its own, the likeliest first.
	pcs               []uint64
	bytecodes, offset uint64
}

func isGenerated(f runtimes.Native) bool { return f.IsAnonymous || f.InRuntime && f.HasNoTable }

// callsIn finds the frames of JavaScript. Code that makes no frame has the frame pointer of its caller.
func (in *instance) callsIn(input *runtimes.Input) (calls []call) {
	clear(in.records)
	for words := input.Sample.Runtime[min(1, len(input.Sample.Runtime)):]; len(words) >= 2; words = words[2:] {
		r := v8.Record{Shared: words[0], Detail: words[1]}
		in.records[uint32(r.Detail)] = r.ID()
	}
	for i, f := range input.Native {
		below := func(at uint64) uint64 {
			if word, ok := input.Stack.Word(f.FP - at); ok && f.FP-at >= f.SP {
				return word
			}
			return 0
		}
		if !isGenerated(f) || f.FP < offsetAt || i+1 < len(input.Native) && input.Native[i+1].FP == f.FP || !v8.IsObject(below(contextAt)) || !v8.IsObject(below(closureAt)) {
			continue
		}
		c := call{native: i, function: in.records[uint32(f.FP)], bytecodes: below(bytecodesAt), offset: below(offsetAt)}
		if input.IsBlocked {
			c.closure = below(closureAt)
		}
		if f.IsAnonymous {
			c.pcs = append(c.pcs, f.Address)
		}
		// The innermost code may have no frame, without the unwinder being able to tell.
		for at := f.SP; i == 0 && at < min(f.SP+16, f.FP-closureAt); at += 8 {
			if word, _ := input.Stack.Word(at); input.IsAnonymous(word) {
				c.pcs = append(c.pcs, word-1)
			}
		}
		calls = append(calls, c)
	}
	return calls
}

// Weave leaves out V8's generated frames, since they differ from tier to tier. Only the innermost stays.
func (in *instance) Weave(input *runtimes.Input, out []runtimes.Frame) ([]runtimes.Frame, bool) {
	var named map[int][]runtimes.Frame
	if calls := in.callsIn(input); len(calls) > 0 {
		sampled := input.Sample.Time()
		var ok bool
		named, ok = runtimes.Read(input, in.process, 0, func() func(process.ReadFunc) map[int][]runtimes.Frame {
			return func(read process.ReadFunc) map[int][]runtimes.Frame { return in.name(read, calls, sampled) }
		})
		if !ok {
			named = map[int][]runtimes.Frame{}
			for _, c := range calls {
				named[c.native] = []runtimes.Frame{unknown}
			}
		}
	}
	for i, f := range input.Native {
		frames, isCall := named[i]
		if !isGenerated(f) || i == 0 && (!isCall || !f.IsAnonymous) || in.isWasm(input, f) {
			out = append(out, runtimes.Frame{Native: i})
		}
		out = append(out, frames...)
	}
	return out, true
}

func (in *instance) isWasm(input *runtimes.Input, f runtimes.Native) bool {
	mark, _ := input.Stack.Word(f.FP - contextAt)
	return f.IsAnonymous && mark == in.WasmFrame
}
