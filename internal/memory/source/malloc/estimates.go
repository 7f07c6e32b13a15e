package malloc

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/window"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const sourceWindows = "windows"

// estimates is the books of a process while it is sampled in windows.
type estimates struct {
	*window.Book
	books *books
	// checkedAt is when all survivors were last seen to be there. Ages count up to then.
	checkedAt, reviewedAt kernel.Time
	// spentBefore is what the probes had cost when the windows began.
	spentBefore time.Duration
	heap        leak.Heap
}

func (b *books) startWindows(s *slot, from reading, hasHeaders bool) {
	b.slot = s
	b.windows = &estimates{
		Book:        window.NewBook(b.blocks, b.probe.config.ShortLived, from.cpu),
		books:       b,
		checkedAt:   kernel.Now(),
		reviewedAt:  kernel.Now(),
		spentBefore: from.traps,
		heap:        leak.Heap{Late: true, Estimated: true},
	}
	b.windows.HasHeaders = hasHeaders
	b.probe.notices.About("windows", b.process).Info("A process allocates too fast to be traced within " +
		"heap.max_overhead_percent, so it is sampled in windows: its figures are estimates, and it has no in-use profile")
}

func (e *estimates) handle(s kernel.Sample) {
	switch b := e.books; s.Event.Kind {
	case bpf.SharedEventKindEVENT_ALLOC:
		cell := b.cell(b.blocks, s)
		b.probe.env.Journal.Allocated(b.process, profile.HeapUser, s, cell.Stack())
		e.Allocate(memory.BlockID{Address: s.Address, Born: s.Time()}, s.Size, cell)
	case bpf.SharedEventKindEVENT_FREE:
		if size, ok := e.Free(s.Address, kernel.Time(s.Detail), func() *memory.Cell { return b.freedBy(s) }); ok {
			b.probe.env.Journal.Freed(b.process, profile.HeapUser, s.Address, size, s.Time())
		}
	}
}

func (e *estimates) minAge() time.Duration {
	if c := e.books.probe.config.Leak; c != nil {
		return c.MinAge
	}
	return time.Minute
}

func (e *estimates) checkIsDue() bool {
	return kernel.Now().Sub(e.checkedAt) >= min(max(e.minAge()/2, time.Second/2), 5*time.Second)
}

// checked notes that all survivors have been read. Evidence is scarce here, so
// trends are also reviewed between collections that are further apart than half of min_age.
func (e *estimates) checked(at kernel.Time) {
	e.checkedAt = at
	if at.Sub(e.reviewedAt) >= max(e.minAge()/2, time.Second) && e.update() {
		e.books.blocks.Review(at, e.heap)
	}
}

// update scales what has been seen, and reports whether there is an estimate.
func (e *estimates) update() bool {
	b := e.books
	b.readSlot()
	if use, alive := b.process.MemoryUse(); alive {
		e.heap.Bytes = float64(use.Anonymous)
	}
	e.reviewedAt = e.checkedAt
	now := readingOf(b.session.Usage())
	ok, hopeless := e.Scale(now.cpu - (now.traps - e.spentBefore))
	if hopeless {
		b.probe.notices.About("no rate", b.process).Info("No heap figures for a process: windows slow it too much to tell " +
			"its true rate, and it has no rare call to measure that by; run it with LD_PRELOAD=libebpfprof.so")
	}
	return ok
}

func (e *estimates) collect(r *probe.Report, figures *probe.Figures) {
	known := e.update()
	b := e.books
	b.probe.lostBlocks, e.Dropped = b.probe.lostBlocks+e.Dropped, 0
	b.collectLedger(r, figures, b.blocks, memory.Interval{
		End: e.checkedAt, Source: sourceWindows, Period: 1, Heap: e.heap,
		NoInUse: true, NoLeaks: !known, NoAllocated: !known && !b.tracedInInterval,
	})
}
