package leak

import "slices"

// Totals is what is known of a heap as a whole. Only differences between intervals matter.
type Totals struct {
	// Late is set when the heap held blocks before it was watched. Replacing those
	// looks like growth, so the heap as a whole then has to grow too.
	Late bool
	// Counted is set when Blocks and UnknownFrees are measured, and Exact when
	// every block is tracked.
	Counted, Exact bool
	// Blocks is all allocations less all frees.
	Blocks float64
	// UnknownFrees is the frees of blocks that were not tracked.
	UnknownFrees float64
	// Resolution is how many blocks each call stands for in Blocks, where that is estimated.
	Resolution float64
	// Overweight is how many times too high the estimate is of a stack that allocates by the clock, or 0.
	Overweight float64
	Memory     Memory
	// Sight is the worst of the interval.
	Sight Sight
}

// Memory is the bytes that a process holds for a heap.
type Memory struct {
	// Used is the best figure there is for what the blocks in its arenas take. Reserved is the
	// addresses of those arenas, which also grow with blocks that are never touched.
	Used, Reserved float64
	// Large is the blocks that have a mapping each.
	Large float64
}

// Plus returns the sum of m and other.
func (m Memory) Plus(other Memory) Memory {
	return Memory{m.Used + other.Used, m.Reserved + other.Reserved, m.Large + other.Large}
}

// Minus returns m less other.
func (m Memory) Minus(other Memory) Memory {
	return Memory{m.Used - other.Used, m.Reserved - other.Reserved, m.Large - other.Large}
}

func (m Memory) max(other Memory) Memory {
	return Memory{max(m.Used, other.Used), max(m.Reserved, other.Reserved), max(m.Large, other.Large)}
}

func (m Memory) total() float64 { return m.Used + m.Large }

// Sight is how well a heap's calls are seen, from the best to the worst.
type Sight int

const (
	// Traced is every call.
	Traced Sight = iota
	// Estimated is those of windows, each of which stands for a known number of others.
	Estimated
	// Rough is Estimated where that number is only a lower bound.
	Rough
	// Blind is none, or some whose frees were lost.
	Blind
)

// reading is the heap at one review. Apart from step, its figures are totals since the first.
// It does not change once it has been made.
type reading struct {
	Totals
	review int
	// step is what its memory has grown by since the review before.
	step Memory
	// tracked is the footprint of all stacks' settled blocks, and trackedSmall that of those which are not large.
	tracked, trackedSmall float64
	// young is the blocks that are in use and not settled.
	young float64
	// These count reviews: those at which its memory had grown, and those whose sight was not Traced, or Rough or worse.
	rises, unsure, rough int
	// count follows Blocks, and untracked the part of that which no stack holds.
	count, untracked series
}

// series measures how unevenly a figure changes.
type series struct {
	value, step float64
	// variance is that of the sum of all steps so far. It comes from the differences between
	// steps, so a steady rise adds nothing.
	variance float64
}

func (s series) next(value float64) series {
	step := value - s.value
	return series{value, step, s.variance + (step-s.step)*(step-s.step)/2}
}

// readings is the latest few, the newest last.
type readings []*reading

const keptReadings = minPatience + 1

func (rs *readings) add(totals Totals, stacks []*Stack) *reading {
	now, before := &reading{Totals: totals}, &reading{Totals: totals}
	if len(*rs) > 0 {
		before = rs.ago(0)
	}
	var inUse float64
	for _, s := range stacks {
		inUse, now.young = inUse+s.Seen.InUse.Blocks, now.young+s.Seen.InUse.Blocks-s.Seen.Settled.Blocks
		now.tracked += s.Seen.Settled.footprint()
		if !s.Seen.Settled.isLarge() {
			now.trackedSmall += s.Seen.Settled.footprint()
		}
	}
	now.review, now.step = before.review+1, totals.Memory.Minus(before.Memory)
	now.count, now.untracked = before.count.next(totals.Blocks), before.untracked.next(totals.Blocks-inUse)
	now.rises = before.rises + oneIf(now.step.total() > 0)
	now.unsure, now.rough = before.unsure+oneIf(totals.Sight != Traced), before.rough+oneIf(totals.Sight >= Rough)
	if len(*rs) == keptReadings {
		*rs = slices.Delete(*rs, 0, 1)
	}
	*rs = append(*rs, now)
	return now
}

// ago returns the reading of so many reviews ago, or the oldest.
func (rs *readings) ago(reviews int) *reading { return (*rs)[max(0, len(*rs)-1-reviews)] }

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
