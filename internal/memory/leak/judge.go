package leak

// largeBlock is the mean size from which a stack's growth may show in the bytes
// of a heap even though it is lost in the count of its blocks.
const largeBlock = 4096

// minorStack is how many times less than another a stack has to grow to be minor.
const minorStack = 8

// Totals is what is known of a heap as a whole. Only differences between
// intervals matter.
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
	// Bytes is the memory that the process holds for the heap.
	Bytes float64
	// Estimated is set when blocks are only presumed live, and their weights rough.
	Estimated bool
}

// Judge gives a verdict to the stacks that grow. It returns how many it has to
// leave undecided, because the growth of the heap does not need them.
func Judge(trends []*Trend, heap Totals) (withheld int) {
	var growing []*Trend
	for _, t := range trends {
		if t.grows() {
			growing = append(growing, t)
		}
	}
	// Runs of equal length began together, and share their sums.
	periods := map[int]*period{}
	for _, t := range growing {
		if t.leaking || !heap.Late {
			t.leaking = true
			continue
		}
		p := periods[t.run.intervals]
		if p == nil {
			p = newPeriod(t.run, heap, growing)
			periods[t.run.intervals] = p
		}
		t.leaking = p.needs(t.growth())
		if !t.leaking {
			withheld++
		}
	}
	return withheld
}

// period is what happened to the heap during one run.
type period struct {
	heap         Totals
	unknownFrees float64
	// slack is the factor by which an estimate of growth may exceed the truth.
	slack float64
	// largest is the bytes of the stack that grew most and fits.
	largest float64
	// grown is the heap's true growth, and claimed that of the stacks that fit in it.
	grown, claimed Amount
}

func newPeriod(r run, heap Totals, growing []*Trend) *period {
	p := &period{
		heap:         heap,
		slack:        2,
		unknownFrees: heap.UnknownFrees - r.heap.UnknownFrees,
		grown:        Amount{Bytes: heap.Bytes - r.heap.Bytes, Blocks: heap.Blocks - r.heap.Blocks},
	}
	within := func(t *Trend) Amount { return t.growth().Times(min(1, float64(r.intervals)/float64(t.run.intervals))) }
	if heap.Estimated {
		p.slack = 3
	}
	if heap.Exact {
		// What other tracked stacks gained or gave back is known, and beside the point.
		p.grown.Blocks = -p.unknownFrees
		for _, t := range growing {
			p.grown.Blocks += within(t).Blocks
		}
	}
	for _, t := range growing {
		g := within(t)
		if g.Blocks <= p.slack*p.grown.Blocks {
			p.claimed.Blocks += g.Blocks
		}
		if g.Bytes <= p.slack*p.grown.Bytes {
			p.claimed.Bytes += g.Bytes
			p.largest = max(p.largest, g.Bytes)
		}
	}
	return p
}

// needs reports whether a stack's growth is real: the heap grew by enough to hold
// it, and the other growing stacks do not account for that on their own.
func (p *period) needs(g Amount) bool {
	explains := func(own, grown, claimed float64) bool {
		return own > 0 && own <= p.slack*grown && claimed-own < grown-own/(2*p.slack)
	}
	// Rough figures cannot show that a minor stack is needed beside a major one.
	if p.heap.Estimated && g.Bytes < p.largest/minorStack {
		return false
	}
	if p.heap.Counted && (p.unknownFrees <= g.Blocks/2 || explains(g.Blocks, p.grown.Blocks, p.claimed.Blocks)) {
		return true
	}
	return (!p.heap.Counted || g.Bytes >= largeBlock*g.Blocks) && explains(g.Bytes, p.grown.Bytes, p.claimed.Bytes)
}
