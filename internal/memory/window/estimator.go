package window

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const (
	// An estimate that could not be renewed for staleAfter windows is given up.
	staleAfter = 64
	// A request is not noticeably late below the first slowdown. Above the second, windows
	// that cost 1% hold up under 0.13% of the work.
	unnoticedSlowdown, steepSlowdown = 1.1, 9
	maxRestraint                     = 4
)

// Estimator turns what windows see into the figures of a heap. It is not safe for
// concurrent use.
type Estimator struct {
	*Survivors
	// NetBlocks estimates all allocations less all frees, up to the last Scale.
	NetBlocks float64
	// Weight is how many calls each that was seen stood for then.
	Weight float64
	// Overweight is how many times too much that is for calls that come by the clock, which probes do not slow.
	Overweight float64
	// Large, unless it is nil, finds the survivors among large blocks.
	Large *Large

	shortLived config.ShortLived

	// These are of the open window: its allocations by site, and their blocks.
	allocations map[*memory.Site]int
	fresh       []*block
	// slowdown is about how many times slower the process runs in a window.
	slowdown float64

	rate       rate
	references references
	// perSecond is the latest estimate of allocations per second of CPU time, or 0 for none.
	// It was made estimateAge windows ago.
	perSecond   float64
	estimateAge int
	unscaled    unscaled
	// unclaimed is the estimated allocations that no whole window stands for yet.
	unclaimed float64
}

// NewEstimator returns an estimator that starts now, when the process has used the given CPU
// time, not counting that of probes.
func NewEstimator(s *Survivors, shortLived config.ShortLived, cpu time.Duration, now kernel.Time) *Estimator {
	// The blocks that an earlier one has left keep their weights.
	for _, kept := range s.blocks {
		kept.rough = false
	}
	return &Estimator{Survivors: s, shortLived: shortLived, allocations: map[*memory.Site]int{}, slowdown: 1, unscaled: unscaled{cpu: cpu, at: now}}
}

// Allocate takes in an allocation of the open window.
func (e *Estimator) Allocate(id memory.BlockID, size uint64, site *memory.Site) {
	if later := e.blocks[id.Address]; later != nil && later.id.Born > id.Born {
		e.forget(later)
	}
	made := &block{id: id, size: size, site: site, inOpenWindow: true}
	e.add(made)
	e.fresh = append(e.fresh, made)
	site.Observe(profile.Allocated, made.amount(1))
	e.heap.LogAllocation(id, size, site)
	e.allocations[site]++
	e.unscaled.allocations++
}

// Free takes in a free that began at one time and was seen at another. freedBy is as in Heap.Free.
func (e *Estimator) Free(address uint64, at, seen kernel.Time, freedBy func() *memory.Site) {
	freed := e.blocks[address]
	if freed == nil || freed.id.Born > at {
		return
	}
	e.EndAt(address, at)
	e.heap.LogFree(address, freed.size, seen)
	if c := e.shortLived; c.Enabled && !freed.checked && float64(at.Sub(freed.id.Born)) < e.slowdown*float64(c.MaxLifetime) {
		site := freed.site
		if c.ByFreeStack() {
			site = freedBy()
		}
		if site != nil {
			site.Observe(profile.ShortLived, freed.amount(1))
		}
	}
}

// Fresh returns the blocks of the open window that have not been freed. They
// must be read, and passed to Close, while frees are still seen. Otherwise a later
// owner's bytes could pass for theirs.
func (e *Estimator) Fresh(p Period) (readings []Reading) {
	for _, made := range e.fresh {
		// An event of an earlier window may have come late.
		if e.isLive(made) && made.id.Born >= p.Began && (e.Large == nil || made.size <= largestCached) {
			readings = append(readings, readingOf(made))
		}
	}
	return readings
}

// Close ends the window. If its events were not all seen, nothing survives it, and
// the survivors of other windows stand for its part too.
func (e *Estimator) Close(p Period, survivors []Reading, whole bool) {
	u, total := &e.unscaled, len(e.fresh)
	u.windows, u.watched, u.spent = u.windows+1, u.watched+p.Length, u.spent+p.Spent
	if whole {
		u.net += p.NetBlocks
	} else {
		u.unread = min(u.unread+total, u.allocations)
	}
	for i := range survivors {
		if r := &survivors[i]; r.head.ok && whole {
			r.block.print = new(r.fingerprint())
		}
	}
	if total > 0 {
		e.fresh[total-1].isNewest = true
	}
	e.Abandon()
	e.rate.addWindow(total, p, e.references.chosen())
	if total > 0 {
		e.followReference(p)
	}
	e.renewEstimate()
	clear(e.allocations)
}

// Abandon drops the blocks of the open window that have not been read.
func (e *Estimator) Abandon() {
	for _, made := range e.fresh {
		made.inOpenWindow = false
		if made.print == nil {
			e.forget(made)
		}
	}
	e.fresh = nil
}

func (e *Estimator) followReference(p Period) {
	_, direct := e.rate.inWindows.perSecond()
	if direct || e.rate.goesByClock() {
		e.references.current = stack.Call{}
		e.rate.forgetReference()
		return
	}
	e.references.missed++
	if p.ReferenceHits > 0 || !e.references.chosen() {
		e.references.missed = 0
	}
	if e.references.missed >= maxMisses || e.references.chosen() && e.rate.referenceFails() {
		e.RejectReference()
	}
	e.references.survey(e.allocations)
}

func (e *Estimator) renewEstimate() {
	e.estimateAge++
	if estimate, ok := e.rate.estimate(); ok {
		e.setEstimate(estimate)
	} else if e.estimateAge > staleAfter {
		e.perSecond = 0
	}
}

func (e *Estimator) setEstimate(perSecond float64) {
	e.perSecond, e.estimateAge = perSecond, 0
	if seen := e.rate.inWindows; seen.events > 0 {
		e.slowdown = max(1, perSecond*seen.cpu/seen.events)
	}
}

// Restraint returns how many times rarer windows should be than their cost allows.
// The less they slow a process, the more of its requests they last for, and so the
// more they add to its tail latency. A heap that is flat needs the fewest. A first estimate is not held up.
func (e *Estimator) Restraint(isFlat bool) float64 {
	if e.perSecond > 0 && isFlat {
		return maxRestraint
	} else if e.perSecond == 0 || e.slowdown <= unnoticedSlowdown {
		return 1
	}
	return min(max((steepSlowdown-1)/(e.slowdown-1), 1), maxRestraint)
}

// Reference returns the call that is to be counted, in windows and on its own. wanted
// says that windows have seen it run, but its rate is not known yet.
func (e *Estimator) Reference() (call stack.Call, wanted, ok bool) {
	_, known := e.rate.alone.perSecond()
	return e.references.current, !known && e.rate.hits > 0, e.references.chosen()
}

// RejectReference gives up the current reference call.
func (e *Estimator) RejectReference() {
	e.references.reject()
	e.rate.forgetReference()
}

// AddReferenceOnly takes in a period in which only the reference call was probed.
func (e *Estimator) AddReferenceOnly(p Period) {
	e.rate.alone.add(float64(p.ReferenceHits), p)
	// The wall clock shows at once what the CPU clock would after many ticks.
	if e.rate.referenceFails() || float64(p.Spent) > maxProbeShare*float64(max(p.Length, p.CPU)) {
		e.RejectReference()
	}
	e.renewEstimate()
}
