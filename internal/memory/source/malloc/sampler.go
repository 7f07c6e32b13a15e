package malloc

import (
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory/window"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const (
	// windowCost is what a window is meant to cost a process per core that it uses.
	// Its length follows from that, up to budget.MaxWindow.
	windowCost = 3 * time.Millisecond
	maxStretch = 4
	// Every refreshEvery-th window probes the functions that have not been seen in use too.
	refreshEvery = 16
	// Every eighth step measures only the reference call. Until its rate is known, three steps in four do.
	referenceOnlyEvery = 8
	// referenceFile is the reference call's bit in the slot's Enabled.
	referenceFile = maxFiles
)

// sampler chooses what each window of a process probes, and passes on what it has seen. The
// budget decides when there is one. Only the session's worker uses it.
type sampler struct {
	*tracer
	slot              *slot
	steps, windowsRun int
	// load is the share of a window's time that the probes take, and cores how many
	// the process uses, as of last.
	load, cores float64
	last        reading
	// stretch is how many times longer than usual a window may be. grows is set while the heap's memory does.
	stretch float64
	grows   bool
	long    longWindows

	reference struct {
		call   stack.Call
		object *process.Object
		probe  probeSite
	}
}

// reading is the clocks of the process itself, without its children.
type reading struct {
	at kernel.Time
	// cpu includes traps, which is what the probes have cost.
	cpu, traps time.Duration
}

func readingOf(u budget.Usage) reading { return reading{kernel.Now(), u.CPU - u.Children, u.Traps} }

func newSampler(t *tracer, s *slot) *sampler {
	w := &sampler{tracer: t, slot: s, load: 1, cores: 1, stretch: 1, last: readingOf(t.session.Usage())}
	t.probe.env.Do(func() {
		if t.isWanted() {
			t.openState()
			if file := slices.IndexFunc(t.plans, func(pl *plan) bool { return pl.isGlibc }); file >= 0 {
				t.state.glibcFile = 1 << file
			}
			t.state.startWindows(s, w.last)
		}
	})
	return w
}

// withEstimator calls f under the event lock, unless the session has ended.
func (w *sampler) withEstimator(f func(*window.Estimator)) {
	w.probe.env.Do(func() {
		if w.isWanted() && w.state != nil && w.state.windows != nil {
			f(w.state.windows.Estimator)
		}
	})
}

// step runs one window, or one measurement of the reference call.
func (w *sampler) step() (outcome budget.Window) {
	w.probe.check(w.tracer, false, false)
	wanted, hasReference := w.prepareReference()
	w.steps++
	if hasReference && (w.steps%referenceOnlyEvery == 0 || wanted && w.steps%4 != 1) {
		w.measureReference()
	} else {
		w.withEstimator(func(*window.Estimator) { w.chooseLongWindows() })
		outcome = w.window(hasReference)
		outcome.Aside = w.longWindow(outcome.Watched)
	}
	now := readingOf(w.session.Usage())
	if elapsed := now.at.Sub(w.last.at); elapsed > budget.MaxWindow {
		w.cores, w.last = float64(now.cpu-w.last.cpu)/float64(elapsed), now
	}
	w.withEstimator(func(e *window.Estimator) {
		outlook := w.state.blocks.Outlook()
		w.grows, e.HasHeaders = outlook.Grows, w.state.usesOnlyGlibc()
		// Growth that has no verdict yet is worth the whole budget.
		if !outlook.Grows || outlook.Leaks {
			outcome.Restraint = e.Restraint(outlook.IsFlat)
		}
	})
	return outcome
}

func (w *sampler) cost() time.Duration {
	return time.Duration(float64(windowCost) * max(w.stretch, w.cores))
}

// adjustStretch makes windows longer and rarer for a growing process that mostly sleeps. Its windows begin
// while it does, so those that are cut short would only ever see the start of a request.
func (w *sampler) adjustStretch(p window.Period) {
	switch {
	case !w.grows || w.cores > 0.5:
		w.stretch = 1
	case p.CutShort:
		w.stretch = min(2*w.stretch, maxStretch)
	case p.Spent > 0 && p.Spent < w.cost()/3:
		w.stretch = max(w.stretch/2, 1)
	}
}

// record attaches probes, and lets them record for the given time or up to the given cost. It
// returns a window that is still open, but sends only frees, or nil if there was none.
func (w *sampler) record(stagesOf func(*process.Object) []attach.Stage, length, maxCost time.Duration) (*attach.Window, window.Period) {
	open, err := w.session.OpenWindow(maxCost, stagesOf)
	if err != nil {
		if !errors.Is(err, attach.ErrInterrupted) {
			w.fail("attach_error", err)
		}
		return nil, window.Period{}
	}
	from, hits := readingOf(open.Begin()), atomic.LoadUint64(&w.slot.ReferenceHits)
	net := atomic.LoadInt64(&w.slot.NetBlocks)
	w.probe.programs.table.renew(w.slot)
	w.slot.setMode(bpf.HeapHeapModeMODE_WINDOW)
	atomic.StoreUint64(&w.slot.Enabled, math.MaxUint64)
	if !open.Wait(length) {
		w.close(open)
		return nil, window.Period{}
	}
	// The process is slowed until the window's events are handled, so catch up while they still count.
	w.probe.env.Do(func() {})
	w.slot.setMode(bpf.HeapHeapModeMODE_WINDOW_FREES)
	net = atomic.LoadInt64(&w.slot.NetBlocks) - net
	to := readingOf(w.session.Usage())
	return open, window.Period{
		Began:         from.at,
		Length:        to.at.Sub(from.at),
		CPU:           to.cpu - from.cpu,
		Spent:         to.traps - from.traps,
		ReferenceHits: atomic.LoadUint64(&w.slot.ReferenceHits) - hits,
		NetBlocks:     net,
		CutShort:      to.traps-from.traps >= maxCost,
	}
}

// close reports whether the window reached its cost.
func (w *sampler) close(open *attach.Window) bool {
	defer w.Pause()
	return open.Close()
}

// window runs one window: it probes the allocator, reads the fingerprints of the blocks that
// are still live at the end, and takes the probes off again.
func (w *sampler) window(withReference bool) budget.Window {
	files, functions := atomic.LoadUint64(&w.slot.UsedFiles), atomic.LoadUint64(&w.slot.UsedFunctions)
	w.windowsRun++
	if w.windowsRun%refreshEvery == 0 || files == 0 {
		files, functions = allFunctions, allFunctions
	}
	stagesOf := func(o *process.Object) (stages []attach.Stage) {
		if withReference {
			stages = w.referenceStages(o)
		}
		if file := w.fileNumber(o); file >= 0 && files>>file&1 != 0 {
			stages = append(stages, w.stages(w.plans[file].blockProbes(functions), file)...)
		}
		return stages
	}
	lost := atomic.LoadUint64(&w.slot.LostEvents)
	open, period := w.record(stagesOf, min(time.Duration(float64(w.cost())/w.load), budget.MaxWindow), 3*w.cost()/2)
	if open == nil {
		w.withEstimator((*window.Estimator).Abandon)
		return budget.Window{Failed: true}
	}

	var survivors []window.Reading
	w.withEstimator(func(e *window.Estimator) { survivors = e.Fresh(period) })
	answered := read(w.session.Target().Thread, survivors)
	// The frees up to here are in the ring, and are all that the fingerprints need.
	whole := answered && atomic.LoadUint64(&w.slot.LostEvents) == lost
	whole = open.Remove() && whole
	w.withEstimator(func(e *window.Estimator) { e.Close(period, survivors, whole) })
	if c := w.probe.env.Config.ShortLived; c.Enabled && !c.ByFreeStack() && w.session.Sleep(min(time.Duration(c.MaxLifetime), budget.MaxWindow)) {
		w.probe.check(w.tracer, false, true)
	}
	w.load = max((w.load+float64(period.Spent)/float64(period.Length))/2, float64(windowCost)/float64(budget.MaxWindow))
	w.adjustStretch(period)
	return budget.Window{Watched: period.Length, CutShort: w.close(open)}
}

func (w *sampler) measureReference() {
	if open, period := w.record(w.referenceStages, budget.MaxWindow, w.cost()/2); open != nil {
		w.close(open)
		w.withEstimator(func(e *window.Estimator) { e.AddReferenceOnly(period) })
	}
}

func (w *sampler) referenceStages(o *process.Object) []attach.Stage {
	if o != w.reference.object {
		return nil
	}
	return w.stages([]probeSite{w.reference.probe}, referenceFile)
}

// prepareReference finds the instruction of the call that the estimator wants counted.
func (w *sampler) prepareReference() (wanted, ok bool) {
	var call stack.Call
	var object *process.Object
	w.withEstimator(func(e *window.Estimator) {
		if call, wanted, ok = e.Reference(); !ok {
			return
		}
		for o := range w.process.Objects() {
			if o.ID == call.Object {
				object = o
			}
		}
	})
	if !ok || object != nil && call == w.reference.call {
		return wanted, ok
	}
	var shadowed bool
	w.probe.env.Do(func() { shadowed = w.process.MayHaveShadowStack() })
	if object != nil && !shadowed {
		// Only an instruction that decoding has shown to be a call is ever probed.
		point, err := uprobe.NewCode(object.ELF).CallBefore(call.Address + 1)
		if err == nil {
			w.reference.probe, err = newProbeSite(object.ELF, point, bpf.HeapSite{Shape: bpf.HeapShapeSHAPE_REFERENCE})
		}
		if err == nil {
			w.reference.call, w.reference.object = call, object
			return wanted, true
		}
	}
	w.withEstimator((*window.Estimator).RejectReference)
	return false, false
}
