package malloc

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/window"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// A leak of large blocks is few calls, which windows seldom meet. But glibc serves most calls from a cache, and
// none for a large block. So while a heap grows, the time between two windows is spent with
// probes on glibc's slow path alone, where they cost far less.
const (
	// leastSlowPath is less than the code of that function, and more than that of any other which malloc calls.
	leastSlowPath = 1500
	maxLongWindow = time.Second
	// Long windows are of no use beside windows that are cheaper than leastLoad, and so cover much of the time themselves.
	leastLoad = 0.05
	// After maxPoor long windows in a row that were little longer than the others, there are none for restSteps.
	maxPoor, restSteps = 4, 64
)

// slowPath is glibc's _int_malloc.
type slowPath struct {
	probes []probeSite
	// above is the code between it and the program's own call.
	above []uprobe.Extent
}

// findSlowPath returns nil if there is none to be found. It has no symbol, but is by far the largest
// function that both malloc and calloc call. If that were another, its blocks would fail the check of their headers.
func (pl *plan) findSlowPath(code *uprobe.Code, functions []function, mayHijack bool) *slowPath {
	path := &slowPath{}
	var ofMalloc, ofCalloc []uprobe.Extent
	var number int
	for i, fn := range functions {
		if !fn.inGlibc || fn.shape == bpf.HeapShapeSHAPE_FREE || fn.shape >= bpf.HeapShapeSHAPE_MMAP {
			continue
		}
		parts, callees := code.Callees(fn.address)
		path.above = slices.Concat(path.above, parts, callees)
		if fn.busiest {
			ofMalloc, number = callees, i
		} else if fn.name == "calloc" {
			ofCalloc = callees
		}
	}
	var largest uprobe.Extent
	for _, callee := range ofMalloc {
		if slices.Contains(ofCalloc, callee) && callee.End-callee.Start > max(leastSlowPath, largest.End-largest.Start) {
			largest = callee
		}
	}
	if largest.End == 0 {
		return nil
	}
	fn := function{name: "_int_malloc", address: largest.Start, signature: allocates(2, 0), hijackable: mayHijack, busiest: true}
	var err error
	if path.probes, err = probeFunction(pl.object.ELF, code, fn, uint8(number)); err != nil {
		return nil
	}
	return path
}

// longWindows is the sampler's part for them.
type longWindows struct {
	// plan is nil while there are none.
	plan *plan
	// poor counts those in a row that gained little, and none is tried before the step of number restUntil.
	poor, restUntil int
	// windowEnded is when the last ordinary window did, and idle the time before that in which there was none.
	windowEnded kernel.Time
	idle        time.Duration
}

// chooseLongWindows turns them on or off, before an ordinary window. It needs the event lock.
func (w *sampler) chooseLongWindows() {
	l, e := &w.long, w.state.windows
	if l.windowEnded != 0 {
		l.idle = kernel.Now().Sub(l.windowEnded)
	}
	l.plan = nil
	if file := slices.IndexFunc(w.plans, func(pl *plan) bool { return pl.slowPath != nil }); file >= 0 &&
		w.state.blocks.Outlook().MayGrow && e.HasHeaders && w.load > leastLoad && w.steps >= l.restUntil {
		l.plan = w.plans[file]
	}
	switch {
	case l.plan == nil:
		e.Large = nil
	case e.Large == nil:
		e.Large = window.NewLarge(e.Survivors, kernel.Now())
	}
}

// longWindow follows an ordinary window of the given length. It leaves some of the wait for the next, so that the budget sets the pace.
func (w *sampler) longWindow(usual time.Duration) (aside budget.Aside) {
	l := &w.long
	l.windowEnded = kernel.Now()
	pl := l.plan
	if pl == nil {
		return aside
	}
	before := w.session.Usage().Traps
	w.withEstimator(func(*window.Estimator) { w.state.windows.inLongWindow = pl })
	defer w.withEstimator(func(*window.Estimator) { w.state.windows.inLongWindow = nil })
	lost := atomic.LoadUint64(&w.slot.LostEvents)
	open, period := w.record(func(o *process.Object) []attach.Stage {
		if o != pl.object {
			return nil
		}
		return w.stages(pl.slowPath.probes, w.fileNumber(o))
	}, min(max(l.idle*7/8, budget.MaxWindow), maxLongWindow), w.cost()/2)
	if open == nil {
		return aside
	}
	var survivors []window.Reading
	w.withEstimator(func(e *window.Estimator) { survivors = e.Large.Fresh(period) })
	whole := read(w.session.Target().Thread, survivors) && atomic.LoadUint64(&w.slot.LostEvents) == lost
	w.close(open)
	w.withEstimator(func(e *window.Estimator) { e.Large.Close(period, survivors, whole) })

	l.poor++
	if period.Length > 3*usual {
		l.poor = 0
	} else if l.poor == maxPoor {
		l.poor, l.restUntil = 0, w.steps+restSteps
	}
	return budget.Aside{Length: period.Length, Traps: w.session.Usage().Traps - before}
}

// handleSlowPath takes in an allocation of a long window.
func (e *estimates) handleSlowPath(s kernel.Sample) {
	h, pl := e.state, e.inLongWindow
	made, stacks := kernel.Payload[bpf.SharedAllocation](s), h.probe.env.Stacks
	resolved := stack.TrimCalls(stacks.Resolve(h.process, s, "heap", true), func(call stack.Call) bool {
		return call.Object == pl.object.ID && slices.ContainsFunc(pl.slowPath.above, func(code uprobe.Extent) bool { return code.Holds(call.Address) })
	})
	e.Large.Allocate(memory.BlockID{Address: made.Address, Born: s.Time()}, made.Size, resolved, stacks.Thread(s))
}
