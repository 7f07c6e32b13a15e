package python

import (
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/cpython"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

// weaver puts Python's frames among the native ones. One native call of the interpreter runs one or several
// frames of Python, which take its place. The interpreter's other frames between two such calls are left out.
type weaver struct {
	*runtimes.Input
	eval           elffile.Entry
	hasCallForEach bool
	out            []runtimes.Frame
	// next is the first native frame that is not in out yet. hasBegun is set once one of Python is.
	next     int
	hasBegun bool
}

// weave reports whether the frames of Python are whole. If they are not, the native ones beyond them are left out too.
func (w *weaver) weave(words []uint64, frameOf func(cpython.Step) (runtimes.Frame, bool)) bool {
	var room [32]runtimes.Frame
	call := room[:0]
	for s := range steps(words) {
		if s.Code != 0 {
			if f, isShown := frameOf(s); isShown {
				call = append(call, f)
			}
			if !w.hasCallForEach {
				continue
			}
			s.Detail = 0
		}
		w.addCall(call, s.Detail)
		if call = call[:0]; s == (cpython.Step{}) {
			return false
		}
	}
	w.addCall(call, 0)
	w.addNative(len(w.Native), false)
	return true
}

// addCall adds the frames of the native call whose frame has an address, unless that is 0.
func (w *weaver) addCall(frames []runtimes.Frame, address uint64) {
	if len(frames) == 0 {
		return
	}
	if at := w.find(address); at >= 0 {
		w.addNative(at, w.hasBegun)
		w.next++
	} else if w.IsCut {
		w.addNative(len(w.Native), w.hasBegun)
	} else if !w.hasBegun {
		w.addNative(w.endOfInnermostRun(), false)
	}
	w.out, w.hasBegun = append(w.out, frames...), true
}

// find returns the index of a call's native frame, or -1. The address is the surer way, since compilers split the
// function that evaluates, and some builds have one for each instruction.
func (w *weaver) find(address uint64) int {
	for i := w.next; address != 0 && i+1 < len(w.Native); i++ {
		if f := w.Native[i]; f.InRuntime && f.SP != 0 && f.SP <= address && address < w.Native[i+1].SP {
			return i
		}
	}
	i := slices.IndexFunc(w.Native[w.next:], func(f runtimes.Native) bool { return f.InRuntime && f.Address-w.eval.Address < w.eval.Size })
	if i < 0 {
		return -1
	}
	return w.next + i
}

// endOfInnermostRun returns the index after the first frames in a row that are the interpreter's.
func (w *weaver) endOfInnermostRun() int {
	i := max(0, slices.IndexFunc(w.Native, func(f runtimes.Native) bool { return f.InRuntime }))
	for i < len(w.Native) && w.Native[i].InRuntime {
		i++
	}
	return i
}

// addNative adds those before end.
func (w *weaver) addNative(end int, hidesInterpreter bool) {
	for ; w.next < end; w.next++ {
		if (!hidesInterpreter || !w.Native[w.next].InRuntime) && (!w.hasBegun || !w.isTrampoline(w.next)) {
			w.out = append(w.out, runtimes.Frame{Native: w.next})
		}
	}
}

// isTrampoline reports one of those that PYTHONPERFSUPPORT puts before each call of the interpreter.
func (w *weaver) isTrampoline(i int) bool {
	return w.Native[i].IsAnonymous && i > 0 && w.Native[i-1].InRuntime && i+1 < len(w.Native) && w.Native[i+1].InRuntime
}
