package jvm

import (
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/hotspot"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
	"github.com/ebpfprof/ebpfprof/internal/stack/unwind"
)

const (
	// An interpreted frame has these so far below its frame pointer. It is whole when it has all of interpretedBytes.
	callersSPAt, methodAt, bytecodeAt, interpretedBytes = 8, 24, 64, 72
	// The DWARF numbers of rax and r13. The interpreter has the current bytecode in r13, or the caller's stack pointer while it enters a method.
	rax, r13 = 0, 13
	// maxSearched is how many words are searched for the return address of a stub.
	maxSearched = 512
)

// place is where a frame is.
type place struct{ pc, sp, fp uint64 }

// stretch is the frames from where Java code has left off to where the JVM has called it.
type stretch struct {
	// isJava is false if the code is some other generator's.
	isJava bool
	frames []runtimes.Frame
	// caller holds if end is unwind.Complete.
	caller place
	end    unwind.End
}

// walk follows one stretch.
type walk struct {
	names
	// stack is nil if the thread's own is read.
	stack     unwind.Memory
	maxFrames int
	frames    []runtimes.Frame
	// lacksStack is set once a word was not in the copy.
	lacksStack bool
}

func (w *walk) word(address uint64) uint64 {
	if w.stack == nil {
		value := w.Word(address)
		_ = w.Done() // The zero leads nowhere.
		return value
	}
	value, ok := w.stack.Word(address)
	w.lacksStack = w.lacksStack || !ok
	return value
}

func (w *walk) from(r *unwind.Registers, isExact bool) stretch {
	at, ok := w.leaveInnermost(r, isExact)
	for steps := 0; ok && w.IsGenerated(at.pc); steps++ {
		if len(w.frames) > w.maxFrames || steps > 4*w.maxFrames {
			return stretch{isJava: true, frames: w.frames, end: unwind.DepthLimit}
		}
		sp := at.sp
		w.lacksStack = false
		at, ok = w.leave(at, 0)
		ok = ok && at.sp > sp && at.pc != 0
	}
	s := stretch{true, w.frames, at, unwind.Complete}
	if !ok && w.lacksStack {
		s.end = unwind.StackNotCopied
	} else if !ok {
		s.end = unwind.NoUnwindInfo
	}
	return s
}

func (w *walk) byFramePointer(at place) place {
	return place{w.word(at.fp + 8), at.fp + 16, w.word(at.fp)}
}

func (w *walk) bySize(at place, f hotspot.Frame) place {
	caller := place{w.word(at.sp + f.Return), at.sp + f.Return + 8, at.fp}
	if f.HasFP {
		caller.fp = w.word(at.sp + f.Return - 8)
	}
	return caller
}

// leave adds the frames of a place that is in a call, and returns its caller's. An interpreted one may be at bytecode instead.
func (w *walk) leave(at place, bytecode uint64) (place, bool) {
	if at.pc == w.CallStubReturn {
		return w.byFramePointer(at), true
	}
	if w.Interpreter.Holds(at.pc) {
		return w.leaveInterpreted(at, bytecode)
	}
	s := w.returnSite(at)
	if s == nil {
		w.frames = append(w.frames, unknown)
		return at, false
	}
	if s.Method == 0 {
		return w.leaveStub(at, s, false)
	}
	if !s.canReturnHere {
		return at, false
	}
	w.frames = append(w.frames, s.frames...)
	caller := w.bySize(at, s.frame)
	return caller, w.IsGenerated(caller.pc)
}

func (w *walk) returnSite(at place) *site {
	s := w.siteAt(at.pc, false)
	if s != nil && slices.Contains(s.Deopt[:], at.pc) {
		if original := w.word(at.sp + s.OriginalPC); s.Code.Holds(original) {
			return w.siteAt(original, false)
		}
		return nil
	}
	return s
}

func (w *walk) leaveInterpreted(at place, bytecode uint64) (place, bool) {
	if at.fp < at.sp || at.fp%8 != 0 {
		return at, false
	}
	caller := w.byFramePointer(at)
	if at.fp-at.sp >= callersSPAt {
		caller.sp = w.word(at.fp - callersSPAt)
	}
	if !w.IsGenerated(caller.pc) {
		return at, false
	}
	if at.fp-at.sp < interpretedBytes {
		return caller, true
	}
	m := w.method(w.word(at.fp - methodAt))
	if m != nil && !m.Bytecodes.Holds(bytecode) {
		bytecode = w.word(at.fp - bytecodeAt)
	}
	switch {
	case m != nil && m.Bytecodes.Holds(bytecode):
		w.frames = m.appendFrame(w.frames, m.LineAt(int(bytecode-m.Bytecodes.Start)))
	case m != nil && m.Bytecodes.Start == m.Bytecodes.End:
		w.frames = m.appendFrame(w.frames, 0)
	default:
		w.frames = append(w.frames, unknown)
	}
	return caller, true
}

// leaveInnermost is leave for the first frame. That may be half made, or have pushed more than its size.
func (w *walk) leaveInnermost(r *unwind.Registers, isExact bool) (place, bool) {
	at := place{r.PC, r.Values[unwind.SP], r.Values[unwind.FP]}
	if w.Interpreter.Holds(at.pc) {
		return w.leaveInterpreter(at, r, isExact)
	}
	s := w.siteAt(at.pc, true)
	if !isExact {
		s = w.returnSite(at)
	}
	switch {
	case s == nil || at.pc == w.CallStubReturn:
		return w.leave(at, 0)
	case s.Method == 0 && isExact:
		w.frames = append(w.frames, runtimes.Frame{Function: &runtimes.Function{Kind: profile.FrameJVM, Name: "[" + s.Name + "]"}})
		fallthrough
	case s.Method == 0:
		return w.leaveStub(at, s, isExact)
	}
	w.frames = append(w.frames, s.frames...)
	return w.leaveCompiled(at, s, isExact)
}

func (w *walk) leaveCompiled(at place, s *site, isExact bool) (place, bool) {
	const maxPushed = 64
	frames := []hotspot.Frame{s.frame}
	for pushed := uint64(0); pushed < maxPushed; pushed++ {
		frames = append(frames, hotspot.Frame{Return: s.FrameBytes - 8 + 8*pushed, HasFP: true})
		if isExact && pushed == 0 {
			frames = append(frames, hotspot.Frame{}, hotspot.Frame{Return: 8, HasFP: true})
		}
	}
	for i, f := range frames {
		// What the instructions say needs less proof than a guess.
		if caller := w.bySize(at, f); w.isCaller(caller, min(i, 1)) {
			return caller, true
		}
	}
	return w.bySize(at, s.frame), w.IsGenerated(w.word(at.sp + s.frame.Return))
}

func (w *walk) leaveInterpreter(at place, r *unwind.Registers, isExact bool) (place, bool) {
	const maxArguments = 64 << 10
	if !isExact {
		return w.leave(at, 0)
	}
	if callersSP := r.Values[r13]; callersSP+16-at.sp < maxArguments {
		callers := []place{{w.word(at.sp), callersSP, at.fp}, {r.Values[rax], callersSP, at.fp}, {w.word(at.sp + 8), callersSP, at.fp}}
		if at.sp <= at.fp && at.fp < callersSP {
			callers = []place{{w.word(at.fp + 8), callersSP, w.word(at.fp)}}
		}
		for _, caller := range callers {
			if w.isCaller(caller, 1) {
				return caller, true
			}
		}
	}
	return w.leave(at, r.Values[r13])
}

// leaveStub searches for the return address, since most stubs do not say how large their frame is.
func (w *walk) leaveStub(at place, s *site, isExact bool) (place, bool) {
	if s.FrameBytes > 0 && at.pc >= s.FrameComplete {
		if caller := w.bySize(at, s.WholeFrame()); w.isCaller(caller, 1) {
			return caller, true
		}
	}
	if !isExact && !s.canReturnHere {
		// The rest of a virtual thread's frames lie in the heap.
		return at, false
	}
	for offset := uint64(0); offset < 8*maxSearched; offset += 8 {
		isByFP := at.sp+offset == at.fp+8
		caller := w.bySize(at, hotspot.Frame{Return: offset, HasFP: isByFP})
		isNative := w.Text.Holds(caller.pc) && (isByFP || offset == 0 && isExact) || isByFP && strings.Contains(strings.ToLower(s.Name), "upcall")
		if isNative || w.isCaller(caller, 1) {
			return caller, true
		}
	}
	return at, false
}

// isCaller reports whether a place can be that of a caller, and so can so many more beyond it.
func (w *walk) isCaller(at place, more int) bool {
	switch {
	case !w.IsGenerated(at.pc):
		return false
	case at.pc == w.CallStubReturn:
		return at.fp > at.sp && w.Text.Holds(w.word(at.fp+8))
	case w.Interpreter.Holds(at.pc):
		return at.fp >= at.sp+interpretedBytes && w.IsGenerated(w.word(at.fp+8)) && w.word(at.fp-callersSPAt) > at.fp
	}
	s := w.returnSite(at)
	if s == nil || !s.canReturnHere {
		return false
	}
	return more == 0 || s.FrameBytes > 0 && w.isCaller(w.bySize(at, s.frame), more-1) || s.Method == 0 && s.FrameBytes == 0
}
