package malloc

import (
	"sync/atomic"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/window"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const whyWithheld = "Some stacks hold more and more old blocks, but get no leak verdict, because the heap as a " +
	"whole does not grow to match: they may be replacing blocks from before the probes"

// heapState feeds the heaps of one process from its events. It is used under the event lock.
type heapState struct {
	probe   *Probe
	process *process.Process
	session *attach.Session
	blocks  *memory.Heap
	// survivors has those of its blocks that are only presumed live. All were last seen at checkedAt.
	survivors *window.Survivors
	checkedAt kernel.Time
	// ranges is nil unless mappings are profiled.
	ranges *memory.Ranges
	// libraries holds the allocators that are apart from the program.
	libraries map[*process.Object]bool
	// glibcFile is glibc's bit among the slot's files, or 0.
	glibcFile uint64
	// slot is nil while no probes are attached.
	slot *slot
	// counted is the slot's counts as far as they have been taken in.
	counted slotCounts
	// blockTotals and rangeTotals are the two heaps as wholes. Both are Late, because probes come
	// after a process's start, if only by a millisecond, in which a program can fill a cache.
	blockTotals, rangeTotals leak.Totals
	// missesFrees is set from a restart until full tracing resumes.
	missesFrees bool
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

type slotCounts struct {
	netBlocks                int64
	unknownFrees, lostEvents uint64
}

func newHeapState(p *Probe, s *attach.Session) *heapState {
	c, heaps := &p.env.Config.Heap, p.env.Heaps
	h := &heapState{
		probe:       p,
		process:     s.Process(),
		session:     s,
		blocks:      heaps.Open(s.Process(), memory.Spec{Name: "malloc", Kind: profile.HeapUser, HasLifetimes: true, OfAllocator: true, WhyWithheld: whyWithheld}),
		libraries:   map[*process.Object]bool{},
		blockTotals: leak.Totals{Late: true, Counted: true, Exact: c.SampleBytes == 1 && c.MinSize == 0 && c.MaxSize == 0},
		rangeTotals: leak.Totals{Late: true},
		usageBefore: budget.Usage{CPU: s.Usage().CPU},
		reportedAt:  kernel.Now(),
	}
	h.survivors, h.checkedAt = window.NewSurvivors(h.blocks), h.reportedAt
	if c.Mmap {
		h.ranges = &memory.Ranges{Heap: heaps.Open(s.Process(), memory.Spec{Name: "mmap", Kind: profile.HeapMmap, WhyWithheld: whyWithheld})}
	}
	return h
}

func (h *heapState) attach(s *slot, pl *plan, file int) {
	h.slot, h.tracedInInterval, h.missesFrees = s, true, false
	h.libraries[pl.object] = !pl.isProgram
	if pl.isGlibc {
		h.glibcFile = 1 << file
	}
}

// usesOnlyGlibc reports whether every call that the slot has seen was one of glibc's.
func (h *heapState) usesOnlyGlibc() bool {
	return h.glibcFile != 0 && atomic.LoadUint64(&h.slot.UsedFiles) == h.glibcFile
}

// detach lets go of the slot, and returns the addresses of the live blocks.
func (h *heapState) detach() (addresses []uint64) {
	h.readSlot()
	h.slot, h.counted = nil, slotCounts{}
	for id := range h.blocks.Traced() {
		addresses = append(addresses, id.Address)
	}
	return addresses
}

// discard drops the heaps without reporting them.
func (h *heapState) discard() {
	h.probe.env.Heaps.Discard(h.blocks)
	if h.ranges != nil {
		h.probe.env.Heaps.Discard(h.ranges.Heap)
	}
}

// restart follows a time in which frees have gone unseen. What was live is presumed so from now on, as evidence
// for verdicts. Where old blocks count as leaked without one, that is too little to go by.
func (h *heapState) restart() {
	if h.windows != nil {
		h.windows.Abandon()
		h.windows.update()
		h.windows, h.estimatedInInterval, h.blockTotals.Overweight = nil, true, 0
	}
	if h.probe.env.Config.Leak.NeedsVerdict() {
		h.survivors.Adopt(kernel.Now())
	} else {
		h.survivors.Clear()
		h.blocks.DoubtAll()
	}
	h.blocks.Scale(0)
	h.noteSight(leak.Estimated)
	h.missesFrees = true
	h.restartRanges()
}

// noteSight keeps the worst of the interval.
func (h *heapState) noteSight(s leak.Sight) { h.blockTotals.Sight = max(h.blockTotals.Sight, s) }

func (h *heapState) restartRanges() {
	if h.ranges != nil {
		h.ranges.Restart()
	}
}

// readSlot takes in the kernel's counts, and drops the blocks whose frees were lost.
func (h *heapState) readSlot() {
	if h.slot == nil || h.windows != nil {
		return
	}
	before := h.counted
	h.counted = slotCounts{atomic.LoadInt64(&h.slot.NetBlocks), atomic.LoadUint64(&h.slot.UnknownFrees), atomic.LoadUint64(&h.slot.LostEvents)}
	h.blockTotals.Blocks += float64(h.counted.netBlocks - before.netBlocks)
	h.blockTotals.UnknownFrees += float64(h.counted.unknownFrees - before.unknownFrees)
	if h.counted.lostEvents == before.lostEvents {
		return
	}
	// If the table cannot be read, forgetting too much is the safe mistake.
	live, _ := h.probe.programs.table.blocksOf(h.slot)
	for id := range h.blocks.Traced() {
		if !live[id] {
			h.blocks.Untrack(id)
		}
	}
	h.restartRanges()
}

// collect brings the status of the heaps up to date, and reports the overhead.
func (h *heapState) collect(r *probe.Report) {
	h.readSlot()
	if h.probe.env.Config.Leak.NeedsVerdict() {
		if use, ok := h.process.MemoryUse(); ok {
			h.blockTotals.Memory.Used, h.rangeTotals.Memory.Used = float64(use.Anonymous), float64(use.Mapped)
		}
	}
	source := config.SourceUprobe
	if h.windows != nil {
		source = profile.SourceWindows
		h.windows.setStatus()
	} else {
		h.setTracedStatus()
	}
	// The CPU time of a process that has ended can no longer be read.
	if h.process.Ended == 0 {
		figures := r.For(h.process)
		figures.Metrics = append(figures.Metrics, h.overhead(source)...)
	}
	h.tracedInInterval, h.estimatedInInterval = h.slot != nil && h.windows == nil, false
	if !r.Early {
		h.blockTotals.Sight = leak.Traced
	}
	h.probe.lostBlocks, h.survivors.Dropped = h.probe.lostBlocks+h.survivors.Dropped, 0
}

// overhead returns what the probes have cost the process and its children since the last call.
func (h *heapState) overhead(source string) []profile.Metric {
	usage, now := h.session.Usage(), kernel.Now()
	used, elapsed := usage.Since(h.usageBefore), now.Sub(h.reportedAt)
	h.usageBefore, h.reportedAt = usage, now
	cost := float64(used.Cost())
	return []profile.Metric{
		{Name: profile.HeapOverhead, HeapSource: source, Float: cost / float64(max(used.CPU, used.Cost(), 1))},
		{Name: profile.HeapCoreOverhead, HeapSource: source, Float: cost / float64(max(elapsed, 1))},
	}
}

func (h *heapState) setTracedStatus() {
	c := h.probe.env.Config
	if h.missesFrees {
		h.noteSight(leak.Blind)
	}
	status := memory.Status{
		Source: config.SourceUprobe, Period: int64(c.Heap.SampleBytes), KnownUntil: h.checkedAt, Totals: h.blockTotals,
		NoAllocated: !h.tracedInInterval && !h.estimatedInInterval,
		NoInUse:     h.missesFrees || h.estimatedInInterval,
		NoLeaks:     h.missesFrees,
	}
	h.blocks.Status = status
	if h.estimatedInInterval {
		h.blocks.Status.Source = profile.SourceWindows
	}
	if h.ranges != nil {
		status.Period, status.Totals = 1, h.rangeTotals
		h.ranges.Status = status
	}
}
