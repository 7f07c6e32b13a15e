package malloc

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/window"
)

const sourceWindows = "windows"

// estimates feeds the heap of a process while it is sampled in windows.
type estimates struct {
	*window.Estimator
	state *heapState
	// checkedAt is when all survivors were last seen to be there. Ages count up to then.
	checkedAt, reviewedAt kernel.Time
	// spentBefore is what the probes had cost when the windows began.
	spentBefore time.Duration
	totals      leak.Totals
}

func (h *heapState) startWindows(s *slot, from reading, hasHeaders bool) {
	h.slot = s
	h.windows = &estimates{
		Estimator:   window.NewEstimator(h.blocks, h.probe.env.Config.ShortLived, from.cpu),
		state:       h,
		checkedAt:   kernel.Now(),
		reviewedAt:  kernel.Now(),
		spentBefore: from.traps,
		totals:      leak.Totals{Late: true, Estimated: true},
	}
	h.windows.HasHeaders = hasHeaders
	h.probe.notices.About("windows", h.process).Info("A process allocates too fast to be traced within " +
		"heap.max_overhead_percent, so it is sampled in windows: its figures are estimates, and it has no in-use profile")
}

// handle takes in an event of a window.
func (e *estimates) handle(s kernel.Sample) {
	switch h := e.state; s.Event.Kind {
	case bpf.SharedEventKindEVENT_ALLOC:
		made := kernel.Payload[bpf.SharedAllocation](s)
		e.Allocate(memory.BlockID{Address: made.Address, Born: s.Time()}, made.Size, h.site(h.blocks, s))
	case bpf.SharedEventKindEVENT_FREE:
		freed := kernel.Payload[bpf.SharedFree](s)
		e.Free(freed.Address, kernel.Time(freed.BornBy), s.Time(), func() *memory.Site { return h.freedBy(s) })
	}
}

func (e *estimates) minAge() time.Duration {
	if c := e.state.probe.env.Config.Leak; c.Enabled {
		return time.Duration(c.MinAge)
	}
	return time.Minute
}

func (e *estimates) checkIsDue() bool {
	return kernel.Now().Sub(e.checkedAt) >= min(max(e.minAge()/2, time.Second/2), 5*time.Second)
}

// checked notes that all survivors have been read. Windows give little evidence, so if half of
// min_age passes without a collection, the trends are reviewed here too.
func (e *estimates) checked(at kernel.Time) {
	e.checkedAt = at
	if at.Sub(e.reviewedAt) >= max(e.minAge()/2, time.Second) && e.update() {
		e.state.blocks.Status.Totals = e.totals
		e.state.blocks.Review(at)
	}
}

// update scales what has been seen, and reports whether there is an estimate.
func (e *estimates) update() bool {
	h := e.state
	h.readSlot()
	if use, alive := h.process.MemoryUse(); alive {
		e.totals.Bytes = float64(use.Anonymous)
	}
	e.reviewedAt = e.checkedAt
	now := readingOf(h.session.Usage())
	ok, hopeless := e.Scale(now.cpu - (now.traps - e.spentBefore))
	if hopeless {
		h.probe.notices.About("no rate", h.process).Info("No heap figures for a process: windows slow it too much to tell " +
			"its true rate, and it has no rare call to measure that by; run it with LD_PRELOAD=libebpfprof.so")
	}
	return ok
}

func (e *estimates) setStatus() {
	h, known := e.state, e.update()
	h.probe.lostBlocks += e.Dropped
	e.Dropped = 0
	h.blocks.Status = memory.Status{
		Source: sourceWindows, Period: 1, KnownUntil: e.checkedAt, Totals: e.totals,
		NoInUse: true, NoLeaks: !known, NoAllocated: !known && !h.tracedInInterval,
	}
	// Windows cannot follow mappings.
	if h.ranges != nil {
		h.ranges.Status.Silent = true
	}
}
