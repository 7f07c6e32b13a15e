// Package jvm shows HotSpot's frames in stacks. Its code has neither unwind tables nor frame pointers, so a worker
// walks each stretch of its frames in the copy of the stack (walk.go), and reads their methods (names.go).
package jvm

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cilium/ebpf"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/hotspot"
	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
	"github.com/ebpfprof/ebpfprof/internal/stack/unwind"
)

type jvm struct {
	// processes tells BPF where each has its counts.
	processes *ebpf.Map
	cache     *runtimes.Cache
	log       *zap.Logger
	attached  uint64
}

// New returns the runtime.
func New(k *kernel.Kernel, cache *runtimes.Cache, log *zap.Logger) runtimes.Runtime {
	return &jvm{processes: k.JITs, cache: cache, log: log}
}

func (*jvm) MayBeIn(library string) bool { return hotspot.MayBeIn(library) }

func (j *jvm) Examine(f *elffile.File) (runtimes.Build, error) {
	found, err := hotspot.Examine(f)
	if errors.Is(err, hotspot.ErrUnsupported) {
		return nil, fmt.Errorf("%w: %w", runtimes.ErrUnsupported, err)
	} else if found == nil {
		return nil, err
	}
	return &build{jvm: j, Build: found}, nil
}

type build struct {
	*jvm
	*hotspot.Build
	refusal sync.Once
}

// instance is the JVM of one process.
type instance struct {
	*build
	process *process.Process
	id      bpf.SharedProcessId
	// number is its name in the cache.
	bias, number uint64
	// stretches has those of the current sample, by their first stack pointer.
	stretches map[uint64]stretch

	// working is held by a worker. It guards the rest, and the instance's entries in the cache.
	working sync.Mutex
	// vm is nil until the JVM has started, and for good if isRefused.
	vm        *hotspot.VM
	isRefused bool
	tries     int
	// firstUnloadings stands in for the count of the samples from before BPF knew where that is.
	firstUnloadings uint32
}

func (b *build) Attach(p *process.Process, bias uint64, _ runtimes.Instance) (runtimes.Instance, error) {
	b.attached++
	in := &instance{build: b, process: p, id: p.ID, bias: bias, number: b.attached, stretches: map[uint64]stretch{}}
	return in, in.tellKernel(0, ebpf.UpdateAny)
}

func (in *instance) tellKernel(unloadings uint64, flags ebpf.MapUpdateFlags) error {
	entry := bpf.SharedJit{Counters: [2]uint64{0, unloadings}, ExecCount: in.id.ExecCount}
	if in.Compilations != 0 {
		entry.Counters[0] = in.bias + in.Compilations
	}
	return in.processes.Update(runtimes.KeyOf(in.id), &entry, flags)
}

func (*instance) Kind() profile.FrameKind { return profile.FrameJVM }

func (in *instance) Detach() { _ = in.processes.Delete(runtimes.KeyOf(in.id)) }

// withVM is for a worker. It calls work unless the JVM is yet to start, or cannot be read.
func (in *instance) withVM(read process.ReadFunc, work func(*hotspot.VM, *peek.Reader)) {
	in.working.Lock()
	defer in.working.Unlock()
	r := &peek.Reader{Read: read}
	if in.vm == nil && !in.isRefused {
		// One that has been tried so often is not just starting.
		const patientTries, maxTries = 8, 64
		in.tries++
		vm, err := in.Open(r, in.bias, in.tries > patientTries)
		if err == nil {
			in.vm, in.firstUnloadings = vm, uint32(r.Half(vm.Unloadings))
			_ = in.tellKernel(vm.Unloadings, ebpf.UpdateExist) // The process may have ended.
		} else if in.isRefused = errors.Is(err, hotspot.ErrUnsupported) || in.tries >= maxTries && errors.Is(err, peek.ErrNoSense); in.isRefused {
			in.refusal.Do(func() {
				runtimes.LogRefusal(in.log, int(in.id.Pid), "libjvm.so", fmt.Errorf("%w: %w", runtimes.ErrUnsupported, err))
			})
		}
	}
	if in.vm != nil {
		work(in.vm, r)
	}
}

// Cross implements runtimes.Crosser.
func (in *instance) Cross(input *runtimes.Input, from *unwind.Registers, isExact bool) (unwind.Registers, unwind.End, bool) {
	sp, start := from.Values[unwind.SP], *from
	s, ok := runtimes.Read(input, in.process, sp, func() func(process.ReadFunc) stretch {
		w := &walk{names: in.namesFor(input), stack: input.CopyStack(), maxFrames: input.MaxFrames}
		return func(read process.ReadFunc) (s stretch) {
			in.withVM(read, func(vm *hotspot.VM, r *peek.Reader) {
				if w.begin(vm, r); vm.IsGenerated(start.PC) {
					s = w.from(&start, isExact)
				}
			})
			return s
		}
	})
	if !ok {
		s = stretch{isJava: true, end: unwind.NoUnwindInfo}
	}
	if s.isJava {
		in.stretches[sp] = s
	}
	caller := unwind.Registers{PC: s.caller.pc}
	caller.Set(unwind.SP, s.caller.sp)
	caller.Set(unwind.FP, s.caller.fp)
	return caller, s.end, s.isJava
}

// Weave puts the frames of each stretch in the place of the native frame that stands for it.
func (in *instance) Weave(input *runtimes.Input, out []runtimes.Frame) ([]runtimes.Frame, bool) {
	defer clear(in.stretches)
	isWhole, hidesNative := true, input.Sample.Event.Kind == bpf.SharedEventKindEVENT_JAVA_ALLOC
	if hidesNative {
		// The class takes the place of the JVM's own frames, which differ with how the method was compiled.
		out, hidesNative = append(out, in.classOf(input)), len(in.stretches) > 0
	}
	for i, native := range input.Native {
		if s, ok := in.stretches[native.SP]; ok && native.IsAnonymous {
			out, isWhole, hidesNative = append(out, s.frames...), s.end != unwind.NoUnwindInfo, false
		} else if !hidesNative {
			out = append(out, runtimes.Frame{Native: i})
		}
	}
	return out, isWhole
}

func (in *instance) classOf(input *runtimes.Input) runtimes.Frame {
	const noStackPointer = 1
	class := kernel.Payload[bpf.SharedJavaAllocation](input.Sample).Class
	name, _ := runtimes.Read(input, in.process, noStackPointer, func() func(process.ReadFunc) string {
		n := in.namesFor(input)
		return func(read process.ReadFunc) (name string) {
			in.withVM(read, func(vm *hotspot.VM, r *peek.Reader) { n.begin(vm, r); name = n.class(class) })
			return name
		}
	})
	if name == "" {
		name = "[unknown Java class]"
	}
	return runtimes.Frame{Function: &runtimes.Function{Kind: profile.FrameJVM, Name: name}}
}

// ReadHeaps implements runtimes.Collected.
func (in *instance) ReadHeaps(read process.ReadFunc, _ []uint64) (heaps runtimes.Heaps) {
	in.withVM(read, func(vm *hotspot.VM, r *peek.Reader) {
		if h, ok := vm.Heap(r); ok {
			heaps.Java = &h
		}
	})
	return heaps
}
