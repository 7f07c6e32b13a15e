package window

import (
	"math/rand/v2"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const (
	// staleAfter windows, an estimate that could not be renewed is given up.
	staleAfter = 64
	// A request is not noticeably late below the first slowdown. Above the second, windows
	// that cost 1% hold up under 0.13% of the work.
	unnoticedSlowdown, steepSlowdown = 1.1, 9
	maxRestraint                     = 4
)

// Book turns what windows see into entries of a ledger. It is not safe for
// concurrent use.
type Book struct {
	// HasHeaders says that the word before each block is glibc's.
	HasHeaders bool
	// Dropped counts the survivors for which there was no room.
	Dropped int64

	ledger     *memory.Ledger
	shortLived *memory.ShortLivedConfig
	random     *rand.Rand
	// blocks holds those that may still be live. An address that is allocated again
	// ends the block before, so one that always gets the same bytes counts once.
	blocks map[uint64]*block

	// Of the open window.
	allocations map[*memory.Cell]int
	total       int
	fresh       []*block
	// slowdown is about how many times slower the process runs in a window.
	slowdown float64

	rate   rate
	pacers pacers
	// perSecond is the latest estimate, made so many windows ago. 0 is none.
	perSecond   float64
	estimateAge int
	// unscaled allocations, from so many windows, stand for the CPU time since scaledAt.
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
	cell *memory.Cell
	// weight is how many blocks it stands for, and 0 until that is known.
	weight float64
	// print is nil until the window ends.
	print   *fingerprint
	checked bool
}

func (b *block) amount(weight float64) leak.Amount {
	return leak.Amount{Bytes: weight * float64(b.size), Blocks: weight}
}

// NewBook returns a book that starts when the process had used the given CPU
// time, not counting that of probes. shortLived may be nil.
func NewBook(l *memory.Ledger, shortLived *memory.ShortLivedConfig, cpu time.Duration) *Book {
	return &Book{
		ledger:      l,
		shortLived:  shortLived,
		random:      rand.New(rand.NewPCG(uint64(cpu), 1)),
		blocks:      map[uint64]*block{},
		allocations: map[*memory.Cell]int{},
		slowdown:    1,
		scaledAt:    cpu,
	}
}

// Allocate takes in an allocation of the open window.
func (b *Book) Allocate(id memory.BlockID, size uint64, cell *memory.Cell) {
	b.drop(b.blocks[id.Address], id.Born)
	made := &block{id: id, size: size, cell: cell}
	b.blocks[id.Address], b.fresh = made, append(b.fresh, made)
	b.ledger.Track(id, cell, leak.Amount{})
	cell.Observed(profile.Allocated, made.amount(1))
	b.allocations[cell]++
	b.total++
	b.unscaled++
}

// Free takes in a free that began at the given time. The rest is as in Ledger.Free.
func (b *Book) Free(address uint64, at kernel.Time, freedBy func() *memory.Cell) (size uint64, ok bool) {
	freed := b.blocks[address]
	if freed == nil || freed.id.Born > at {
		return 0, false
	}
	b.drop(freed, at)
	if c := b.shortLived; c != nil && !freed.checked && float64(at.Sub(freed.id.Born)) < b.slowdown*float64(c.MaxLifetime) {
		cell := freed.cell
		if c.ByFreeStack {
			cell = freedBy()
		}
		if cell != nil {
			cell.Observed(profile.ShortLived, freed.amount(1))
		}
	}
	return freed.size, true
}

func (b *Book) isLive(of *block) bool { return of != nil && b.blocks[of.id.Address] == of }

func (b *Book) drop(gone *block, at kernel.Time) {
	if b.isLive(gone) {
		delete(b.blocks, gone.id.Address)
		b.ledger.Retire(gone.id, at)
	}
}

// Survivors returns the blocks of the open window that have not been freed. They
// must be read, and passed to Close, while frees are still seen. Otherwise a later
// owner's bytes could pass for theirs.
func (b *Book) Survivors(p Period) (readings []Reading) {
	for _, made := range b.fresh {
		// An event of an earlier window may have come late.
		if b.isLive(made) && made.id.Born >= p.Began {
			readings = append(readings, b.reading(made))
		}
	}
	return readings
}

// Close ends the window. If its events were not all seen, nothing survives it, and
// the survivors of other windows stand for its part too.
func (b *Book) Close(p Period, survivors []Reading, whole bool) {
	if !whole {
		b.unread = min(b.unread+b.total, b.unscaled)
	}
	for i := range survivors {
		if r := &survivors[i]; r.OK && whole {
			taken := r.fingerprint()
			r.block.print = &taken
		}
	}
	for _, made := range b.fresh {
		if made.print == nil {
			b.drop(made, made.id.Born)
		}
	}
	b.rate.addWindow(b.total, p, b.pacers.chosen())
	if b.total > 0 {
		b.followPacer(p)
	}
	b.renewEstimate()
	b.unscaledWindows++
	b.fresh, b.total = nil, 0
	clear(b.allocations)
}

func (b *Book) followPacer(p Period) {
	_, direct := b.rate.inWindows.perSecond()
	if direct {
		b.pacers.current = stack.Call{}
		b.rate.forgetPacer()
		return
	}
	if b.pacers.missed++; p.PacerHits > 0 || !b.pacers.chosen() {
		b.pacers.missed = 0
	}
	if b.pacers.missed >= maxMisses || b.pacers.chosen() && b.rate.pacerFails() {
		b.RejectPacer()
	}
	b.pacers.survey(b.allocations)
}

func (b *Book) renewEstimate() {
	if estimate, ok := b.rate.estimate(); ok {
		b.perSecond, b.estimateAge = estimate, 0
		if seen := b.rate.inWindows; seen.events > 0 {
			b.slowdown = max(1, estimate*seen.cpu/seen.events)
		}
	} else if b.estimateAge++; b.estimateAge > staleAfter {
		b.perSecond = 0
	}
}

// Restraint returns how many times rarer windows should be than their cost allows.
// The less they slow a process, the more of its requests they last for, and so the
// more they add to its tail latency. A first estimate is not held up.
func (b *Book) Restraint() float64 {
	if b.perSecond == 0 || b.slowdown <= unnoticedSlowdown {
		return 1
	}
	return min(max((steepSlowdown-1)/(b.slowdown-1), 1), maxRestraint)
}

// Pacer returns the call that is to be counted, in windows and on its own. wanted
// says that windows have seen it run, but its pace is not known yet.
func (b *Book) Pacer() (call stack.Call, wanted, ok bool) {
	_, known := b.rate.paced.perSecond()
	return b.pacers.current, !known && b.rate.hits > 0, b.pacers.chosen()
}

// RejectPacer gives up the current pacer.
func (b *Book) RejectPacer() {
	b.pacers.reject()
	b.rate.forgetPacer()
}

// AddPace takes in a period in which only the pacer was probed.
func (b *Book) AddPace(p Period) {
	b.rate.paced.add(float64(p.PacerHits), p)
	// The wall clock shows at once what the CPU clock would after many ticks.
	if b.rate.pacerFails() || float64(p.Spent) > maxProbeShare*float64(max(p.Length, p.CPU)) {
		b.RejectPacer()
	}
	b.renewEstimate()
}

// Scale makes what has been seen since the last call stand for all that happened,
// given the process's CPU time without that of probes. It returns false if there is
// no estimate, and then reports whether the search for one has taken long.
func (b *Book) Scale(cpu time.Duration) (ok, hopeless bool) {
	hopeless = b.estimateAge > staleAfter
	if b.unscaledWindows == 0 || b.perSecond == 0 && !hopeless {
		return b.perSecond > 0, hopeless
	}
	weight := 0.0
	if b.unscaled > 0 && b.perSecond > 0 {
		weight = max(1, b.perSecond*(cpu-b.scaledAt).Seconds()/float64(b.unscaled))
	}
	b.ledger.Scale(weight)
	b.unclaimed += weight * float64(b.unscaled)
	if read := b.unscaled - b.unread; read > 0 && weight > 0 {
		weight, b.unclaimed = b.unclaimed/float64(read), 0
	}
	for _, kept := range b.blocks {
		if kept.weight != 0 {
			continue
		}
		if b.setWeight(kept, weight); weight == 0 {
			b.drop(kept, kept.id.Born)
		}
	}
	b.unscaled, b.unread, b.unscaledWindows, b.scaledAt = 0, 0, 0, cpu
	return b.perSecond > 0, hopeless
}

func (b *Book) setWeight(of *block, weight float64) {
	of.weight = weight
	b.ledger.Track(of.id, of.cell, of.amount(weight))
}
