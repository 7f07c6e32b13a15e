package malloc

import (
	"sync/atomic"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const sourceUprobe = "uprobe"

// books turns the events of one process into its figures. It is used under the
// event lock.
type books struct {
	probe   *Probe
	process *process.Process
	session *attach.Session
	blocks  *memory.Ledger
	// ranges is nil unless mappings are profiled.
	ranges *memory.Ranges
	// libraries holds the allocators that are apart from the program.
	libraries map[*process.Object]bool
	// slot is nil while no probes are attached.
	slot *slot
	// mended is how many of the slot's lost events have been made up for.
	mended uint64
	// heap and mappings are the two heaps as wholes. Probes always come late, if
	// only by a millisecond, in which a program can fill a cache.
	heap, mappings leak.Heap
	// blind is set from a restart until full tracing resumes.
	blind bool
	// windows is set while the process is sampled in windows.
	windows *estimates
	// tracedInInterval is set if part of the interval had full tracing.
	tracedInInterval bool
	// estimatedInInterval is set if part of it had windows that have ended.
	estimatedInInterval bool
	// usageBefore is from when the overhead was last reported.
	usageBefore budget.Usage
	reportedAt  kernel.Time
}

func newBooks(p *Probe, s *attach.Session) *books {
	c := &p.config
	b := &books{
		probe:       p,
		process:     s.Process(),
		session:     s,
		blocks:      memory.New(memory.Config{Kind: profile.HeapUser, Leak: c.Leak, ShortLived: c.ShortLived}, p.env.Budget),
		libraries:   map[*process.Object]bool{},
		heap:        leak.Heap{Late: true, Counted: true, Exact: c.SampleBytes == 1 && c.MinSize == 0 && c.MaxSize == 0},
		mappings:    leak.Heap{Late: true},
		usageBefore: budget.Usage{CPU: s.Usage().CPU},
		reportedAt:  kernel.Now(),
	}
	if c.Mmap {
		b.ranges = &memory.Ranges{Ledger: memory.New(memory.Config{Kind: profile.HeapMmap, Leak: c.Leak}, p.env.Budget)}
	}
	return b
}

func (b *books) attach(s *slot, pl *plan) {
	b.slot, b.tracedInInterval, b.blind = s, true, false
	b.libraries[pl.object] = !pl.isProgram
}

// detach lets go of the slot, and returns the addresses of the live blocks.
func (b *books) detach() (addresses []uint64) {
	b.readSlot()
	b.slot, b.mended = nil, 0
	for id := range b.blocks.Blocks() {
		addresses = append(addresses, id.Address)
	}
	return addresses
}

// discard gives the stacks back to the budget, without reporting them.
func (b *books) discard() {
	b.blocks.Close()
	if b.ranges != nil {
		b.ranges.Close()
	}
}

// restart forgets what is live, because frees have gone unseen.
func (b *books) restart() {
	if b.windows != nil {
		b.windows.update()
		b.windows, b.estimatedInInterval = nil, true
	}
	b.blocks.Restart()
	b.blind = true
	b.restartRanges()
}

func (b *books) restartRanges() {
	if b.ranges != nil {
		b.ranges.Restart()
	}
}

func (b *books) cell(l *memory.Ledger, s kernel.Sample) *memory.Cell {
	stacks := b.probe.env.Stacks
	return l.Cell(stacks.Resolve(b.process, s, "heap", true), stacks.Thread(s))
}

// freedBy returns the cell of a free's stack, or nil if it has none.
func (b *books) freedBy(s kernel.Sample) *memory.Cell {
	if s.Walk == bpf.SharedWalkWALK_NONE {
		return nil
	}
	return b.cell(b.blocks, s)
}

func (b *books) handle(s kernel.Sample) {
	journal := b.probe.env.Journal
	switch s.Event.Kind {
	case bpf.SharedEventKindEVENT_ALLOC, bpf.SharedEventKindEVENT_ALLOC_UNTRACKED:
		cell, amount := b.cell(b.blocks, s), memory.Weigh(s.Size, b.probe.config.SampleBytes)
		cell.Allocated(amount)
		journal.Allocated(b.process, profile.HeapUser, s, cell.Stack())
		if s.Event.Kind == bpf.SharedEventKindEVENT_ALLOC {
			b.blocks.Track(memory.BlockID{Address: s.Address, Born: s.Time()}, cell, amount)
		}
	case bpf.SharedEventKindEVENT_FREE:
		id := memory.BlockID{Address: s.Address, Born: kernel.Time(s.Detail)}
		if size, ok := b.blocks.Free(id, s.Time(), func() *memory.Cell { return b.freedBy(s) }); ok {
			journal.Freed(b.process, profile.HeapUser, s.Address, size, s.Time())
		}
	case bpf.SharedEventKindEVENT_UNMAP:
		if b.ranges.Holds(s.Address) {
			journal.Freed(b.process, profile.HeapMmap, s.Address, s.Size, s.Time())
		}
		b.ranges.Unmap(s.Address, s.Size, kernel.Time(s.Detail), s.Time())
	default:
		b.handleMapping(s)
	}
}

func (b *books) handleMapping(s kernel.Sample) {
	// A range that moves is the program's if it was before.
	own := b.ranges.Holds(s.Detail)
	if s.Event.Kind == bpf.SharedEventKindEVENT_MAP {
		own = !b.calledByLibrary(s)
	}
	if !own {
		b.ranges.Unmap(s.Address, s.Size, s.Time(), s.Time())
		return
	}
	cell := b.cell(b.ranges.Ledger, s)
	b.probe.env.Journal.Allocated(b.process, profile.HeapMmap, s, cell.Stack())
	if !b.ranges.Map(s.Address, s.Size, s.Time(), cell) {
		b.probe.lostBlocks++
	}
}

// calledByLibrary reports a mapping that an allocator or the C library makes for
// itself outside any probed call: from a thread of its own, or for a thread's stack.
func (b *books) calledByLibrary(s kernel.Sample) bool {
	caller := s.Pc
	if len(s.User) > 0 {
		caller = s.User[0]
	}
	m := b.process.Mapping(caller)
	return m != nil && b.libraries[b.process.Object(m)]
}

// readSlot takes in the kernel's counts, and drops the blocks whose frees were lost.
func (b *books) readSlot() {
	if b.slot == nil {
		return
	}
	b.heap.Blocks = float64(atomic.LoadInt64(&b.slot.NetBlocks))
	b.heap.UnknownFrees = float64(atomic.LoadUint64(&b.slot.UnknownFrees))
	lost := atomic.LoadUint64(&b.slot.LostEvents)
	if lost == b.mended || b.windows != nil {
		return
	}
	b.mended = lost
	// If the table cannot be read, forgetting too much is the safe mistake.
	live, _ := b.probe.programs.table.blocksOf(b.slot)
	for id := range b.blocks.Blocks() {
		if !live[id] {
			b.blocks.Untrack(id)
		}
	}
	b.restartRanges()
}

func (b *books) collect(r *probe.Report) {
	figures, source := r.For(b.process), sourceUprobe
	if b.windows != nil {
		source = sourceWindows
		b.windows.collect(r, figures)
	} else {
		b.collectTraced(r, figures)
	}
	// The CPU time of a process that has ended can no longer be read.
	if b.process.Ended == 0 {
		figures.Metrics = append(figures.Metrics, b.overhead(source)...)
	} else {
		b.discard()
	}
	b.tracedInInterval, b.estimatedInInterval = b.slot != nil && b.windows == nil, false
}

// overhead returns what the probes have cost the process and its children since the last call.
func (b *books) overhead(source string) []profile.Metric {
	usage, now := b.session.Usage(), kernel.Now()
	used, elapsed := usage.Since(b.usageBefore), now.Sub(b.reportedAt)
	b.usageBefore, b.reportedAt = usage, now
	cost := float64(used.Cost())
	return []profile.Metric{
		{Name: profile.HeapOverhead, HeapSource: source, Float: cost / float64(max(used.CPU, used.Cost(), 1))},
		{Name: profile.HeapCoreOverhead, HeapSource: source, Float: cost / float64(max(elapsed, 1))},
	}
}

func (b *books) collectTraced(r *probe.Report, figures *probe.Figures) {
	c := &b.probe.config
	b.readSlot()
	if c.Leak != nil && c.Leak.RequireGrowth {
		if use, ok := b.process.MemoryUse(); ok {
			b.heap.Bytes, b.mappings.Bytes = float64(use.Anonymous), float64(use.Mapped)
		}
	}
	in := memory.Interval{
		End: r.EndOf(b.process), Source: sourceUprobe, Period: int64(c.SampleBytes), Heap: b.heap,
		NoAllocated: !b.tracedInInterval && !b.estimatedInInterval, NoInUse: b.blind || b.estimatedInInterval, NoLeaks: b.blind,
	}
	if b.estimatedInInterval {
		in.Source = sourceWindows
	}
	b.collectLedger(r, figures, b.blocks, in)
	if b.ranges != nil {
		in.Source, in.Period, in.Heap = sourceUprobe, 1, b.mappings
		b.collectLedger(r, figures, b.ranges.Ledger, in)
	}
}

func (b *books) collectLedger(r *probe.Report, figures *probe.Figures, l *memory.Ledger, in memory.Interval) {
	if l.Collect(figures, in) > 0 {
		b.probe.notices.About("withheld", b.process).Info("Some stacks hold more and more old blocks, but get no leak " +
			"verdict, because the heap as a whole does not grow to match: they may be replacing blocks from before the probes")
	}
	if b.process.Ended == 0 {
		r.Health.LiveBlocks += int64(l.Len())
	}
}
