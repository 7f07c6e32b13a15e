package window

import (
	"math/rand/v2"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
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
	// HasHeaders says that the word before each block is glibc's.
	HasHeaders bool
	// Dropped counts the survivors for which there was no room.
	Dropped int64

	heap       *memory.Heap
	shortLived config.ShortLived
	random     *rand.Rand
	// blocks holds those that may still be live. An address that is allocated again
	// ends the block before, so one that always gets the same bytes counts once.
	blocks map[uint64]*block

	// These are of the open window: its allocations by site and in all, and their blocks.
	allocations map[*memory.Site]int
	total       int
	fresh       []*block
	// slowdown is about how many times slower the process runs in a window.
	slowdown float64

	rate       rate
	references references
	// perSecond is the latest estimate of allocations per second of CPU time, or 0 for none.
	// It was made estimateAge windows ago.
	perSecond   float64
	estimateAge int
	// Since the last Scale, unscaledWindows windows have seen unscaled allocations. Those stand
	// for all that the process has made since its CPU time was scaledAt.
	unscaled, unscaledWindows int
	scaledAt                  time.Duration
	// unread is those of them whose windows were not whole, and so left no survivors.
	// unclaimed is the estimated allocations that no whole window stands for yet.
	unread    int
	unclaimed float64
}

type block struct {
	id   memory.BlockID
	size uint64
	site *memory.Site
	// weight is how many blocks it stands for, and 0 until that is known.
	weight float64
	// print is nil until the window ends. checked is set once the block has been read again since.
	print   *fingerprint
	checked bool
}

func (b *block) amount(weight float64) leak.Amount {
	return leak.Amount{Bytes: weight * float64(b.size), Blocks: weight}
}

// NewEstimator returns an estimator that starts when the process had used the given CPU
// time, not counting that of probes.
func NewEstimator(heap *memory.Heap, shortLived config.ShortLived, cpu time.Duration) *Estimator {
	return &Estimator{
		heap:        heap,
		shortLived:  shortLived,
		random:      rand.New(rand.NewPCG(uint64(cpu), 1)),
		blocks:      map[uint64]*block{},
		allocations: map[*memory.Site]int{},
		slowdown:    1,
		scaledAt:    cpu,
	}
}

// Allocate takes in an allocation of the open window.
func (e *Estimator) Allocate(id memory.BlockID, size uint64, site *memory.Site) {
	e.drop(e.blocks[id.Address], id.Born)
	made := &block{id: id, size: size, site: site}
	e.blocks[id.Address], e.fresh = made, append(e.fresh, made)
	e.heap.Track(id, site, leak.Amount{})
	site.Observe(profile.Allocated, made.amount(1))
	e.heap.LogAllocation(id, size, site)
	e.allocations[site]++
	e.total++
	e.unscaled++
}

// Free takes in a free that began at one time and was seen at another. freedBy is as in Heap.Free.
func (e *Estimator) Free(address uint64, at, seen kernel.Time, freedBy func() *memory.Site) {
	freed := e.blocks[address]
	if freed == nil || freed.id.Born > at {
		return
	}
	e.drop(freed, at)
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

func (e *Estimator) isLive(of *block) bool { return of != nil && e.blocks[of.id.Address] == of }

func (e *Estimator) drop(gone *block, at kernel.Time) {
	if e.isLive(gone) {
		delete(e.blocks, gone.id.Address)
		e.heap.Retire(gone.id, at)
	}
}

// Survivors returns the blocks of the open window that have not been freed. They
// must be read, and passed to Close, while frees are still seen. Otherwise a later
// owner's bytes could pass for theirs.
func (e *Estimator) Survivors(p Period) (readings []Reading) {
	for _, made := range e.fresh {
		// An event of an earlier window may have come late.
		if e.isLive(made) && made.id.Born >= p.Began {
			readings = append(readings, e.reading(made))
		}
	}
	return readings
}

// Close ends the window. If its events were not all seen, nothing survives it, and
// the survivors of other windows stand for its part too.
func (e *Estimator) Close(p Period, survivors []Reading, whole bool) {
	if !whole {
		e.unread = min(e.unread+e.total, e.unscaled)
	}
	for i := range survivors {
		if r := &survivors[i]; r.OK && whole {
			taken := r.fingerprint()
			r.block.print = &taken
		}
	}
	for _, made := range e.fresh {
		if made.print == nil {
			e.drop(made, made.id.Born)
		}
	}
	e.rate.addWindow(e.total, p, e.references.chosen())
	if e.total > 0 {
		e.followReference(p)
	}
	e.renewEstimate()
	e.unscaledWindows++
	e.fresh, e.total = nil, 0
	clear(e.allocations)
}

func (e *Estimator) followReference(p Period) {
	_, direct := e.rate.inWindows.perSecond()
	if direct {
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
		e.perSecond, e.estimateAge = estimate, 0
		if seen := e.rate.inWindows; seen.events > 0 {
			e.slowdown = max(1, estimate*seen.cpu/seen.events)
		}
	} else if e.estimateAge > staleAfter {
		e.perSecond = 0
	}
}

// Restraint returns how many times rarer windows should be than their cost allows.
// The less they slow a process, the more of its requests they last for, and so the
// more they add to its tail latency. A first estimate is not held up.
func (e *Estimator) Restraint() float64 {
	if e.perSecond == 0 || e.slowdown <= unnoticedSlowdown {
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

// Scale makes what has been seen since the last call stand for all that happened,
// given the process's CPU time without that of probes. ok is false if there is no estimate
// of the allocation rate, and hopeless is set if none could be made for staleAfter windows.
func (e *Estimator) Scale(cpu time.Duration) (ok, hopeless bool) {
	hopeless = e.estimateAge > staleAfter
	if e.unscaledWindows == 0 || e.perSecond == 0 && !hopeless {
		return e.perSecond > 0, hopeless
	}
	weight := 0.0
	if e.unscaled > 0 && e.perSecond > 0 {
		weight = max(1, e.perSecond*(cpu-e.scaledAt).Seconds()/float64(e.unscaled))
	}
	e.heap.Scale(weight)
	e.unclaimed += weight * float64(e.unscaled)
	if read := e.unscaled - e.unread; read > 0 && weight > 0 {
		weight, e.unclaimed = e.unclaimed/float64(read), 0
	}
	for _, kept := range e.blocks {
		if kept.weight != 0 {
			continue
		}
		e.setWeight(kept, weight)
		if weight == 0 {
			e.drop(kept, kept.id.Born)
		}
	}
	e.unscaled, e.unread, e.unscaledWindows, e.scaledAt = 0, 0, 0, cpu
	return e.perSecond > 0, hopeless
}

func (e *Estimator) setWeight(of *block, weight float64) {
	of.weight = weight
	e.heap.Track(of.id, of.site, of.amount(weight))
}
