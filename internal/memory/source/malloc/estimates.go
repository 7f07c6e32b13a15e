package malloc

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/window"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// estimates feeds the heap of a process while it is sampled in windows.
type estimates struct {
	*window.Estimator
	state *heapState
	// spentBefore is what the probes had cost when the windows began.
	spentBefore time.Duration
	// inLongWindow is glibc's plan while only its slow path is probed.
	inLongWindow *plan
}

func (h *heapState) startWindows(s *slot, from reading) {
	h.slot = s
	h.windows = &estimates{
		Estimator:   window.NewEstimator(h.survivors, h.probe.env.Config.ShortLived, from.cpu, from.at),
		state:       h,
		spentBefore: from.traps,
	}
	h.probe.notices.About("windows", h.process).Info("A process allocates too fast to be traced within " +
		"heap.max_overhead_percent, so it is sampled in windows: its figures are estimates, and it has no in-use profile")
}

// handle takes in an event of a window.
func (e *estimates) handle(s kernel.Sample) {
	switch h, kind := e.state, s.Event.Kind; {
	case kind == bpf.SharedEventKindEVENT_ALLOC && e.inLongWindow != nil:
		e.handleSlowPath(s)
	case kind == bpf.SharedEventKindEVENT_ALLOC:
		made := kernel.Payload[bpf.SharedAllocation](s)
		e.Allocate(memory.BlockID{Address: made.Address, Born: s.Time()}, made.Size, h.site(h.blocks, s))
	case kind == bpf.SharedEventKindEVENT_FREE:
		freed := kernel.Payload[bpf.SharedFree](s)
		e.Free(freed.Address, kernel.Time(freed.BornBy), s.Time(), func() *memory.Site { return h.freedBy(s) })
	}
}

// update scales what has been seen, and reports whether there is an estimate of the allocation rate.
func (e *estimates) update() bool {
	h := e.state
	now := readingOf(h.session.Usage())
	ok, hopeless := e.Scale(now.cpu-(now.traps-e.spentBefore), now.at)
	if hopeless {
		h.probe.notices.About("no rate", h.process).Info("No allocation figures for a process: windows slow it too much to tell " +
			"its true rate, and it has no rare call to measure that by; run it with LD_PRELOAD=libebpfprof.so")
	}
	h.blockTotals.Blocks, e.NetBlocks = h.blockTotals.Blocks+e.NetBlocks, 0
	h.blockTotals.Resolution, h.blockTotals.Overweight = e.Weight, e.Overweight
	if ok {
		h.noteSight(leak.Estimated)
	} else {
		h.noteSight(leak.Rough)
	}
	return ok
}

func (e *estimates) setStatus() {
	h, known := e.state, e.update()
	h.blocks.Status = memory.Status{
		Source: profile.SourceWindows, Period: 1, KnownUntil: h.checkedAt, Totals: h.blockTotals,
		NoInUse: true, NoLeaks: !known, NoAllocated: !known && !h.tracedInInterval,
	}
	// Windows cannot follow mappings.
	if h.ranges != nil {
		h.ranges.Status.Silent = true
	}
}
