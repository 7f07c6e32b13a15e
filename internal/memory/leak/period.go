package leak

import "math"

const (
	// sizeableBlock is the mean size from which a stack's growth may show in the bytes
	// of a heap even though it is lost in the count of its blocks.
	sizeableBlock = 4096
	// minorStack is how many times less than another a stack has to grow to be minor.
	minorStack = 8
	// An estimate of growth may exceed the truth by these factors.
	tracedSlack, estimatedSlack = 2, 3
	// A Rough estimate may be this many times too low: that is how much a window can slow a program that does little but allocate.
	roughSlack = 300
)

// period is what happened to the heap during one run. It says whose growth is real, and whose
// blocks may only have replaced some from before the probes.
type period struct {
	from, to  *reading
	intervals int
	// estimated and rough are set if the heap's sight was that for a good part of the time.
	estimated, rough bool
	slack            float64
	// byClock is set if the heap's growth needs the stacks that seem to grow too much for it.
	byClock bool

	// grown and grownBlocks are the heap's true growth. countNoise is the standard deviation of the latter.
	grown                   Memory
	grownBlocks, countNoise float64
	// claims is the growth of all that grow.
	claims []claim
	// The rest add up the claims that fit in the heap's growth.
	blocks, smallBytes, largeBytes sum
	largest                        float64
}

// claim is what a trend has grown by within a period.
type claim struct {
	Amount
	trend *trend
	large bool
	// doubt is the standard deviation of the amount that comes from sampling, as a share of it.
	doubt float64
	// excess is how many times too high its estimate was. Bytes has been corrected, but not Blocks,
	// because the heap's count has the same error.
	excess float64
}

func (c claim) trueFootprint() float64 { return Amount{c.Bytes, c.Blocks / c.excess}.footprint() }

type sum struct{ value, variance float64 }

func (s *sum) add(value, doubt float64) {
	s.value, s.variance = s.value+value, s.variance+value*doubt*value*doubt
}

// without returns what the others in a sum claim, and how much more that may really be.
func (s sum) without(own, doubt float64) (others, margin float64) {
	return s.value - own, 2 * math.Sqrt(max(0, s.variance-own*doubt*own*doubt))
}

func newPeriod(r *run, now *reading, growing []*trend) *period {
	p := &period{from: r.heap, to: now, intervals: r.intervals, slack: tracedSlack}
	p.estimated, p.rough = 4*(now.unsure-p.from.unsure) > r.intervals, 2*(now.rough-p.from.rough) > r.intervals
	if p.estimated {
		p.slack = estimatedSlack
	}
	// One step, as when a pool is set up, is no room for a leak.
	sustained := func(grown, largestStep float64) float64 { return max(0, min(grown, 4*(grown-largestStep))) }
	change, step := now.Memory.Minus(p.from.Memory), r.largestStep
	p.grown = Memory{sustained(change.Used, step.Used), sustained(change.Reserved, step.Reserved), sustained(change.Large, step.Large)}
	p.grownBlocks = now.Blocks - p.from.Blocks
	p.countNoise = math.Sqrt(min(now.count.variance-p.from.count.variance, now.untracked.variance-p.from.untracked.variance))

	p.byClock = p.estimated && p.leaveMostUnexplained(growing)
	for _, t := range growing {
		p.claims = append(p.claims, p.claimOf(t))
	}
	if p.estimated {
		p.grownBlocks -= now.young - p.from.young
		// Survivors of long windows are not among the calls that the count has seen.
		for _, c := range p.claims {
			if samples := c.trend.seen.Samples; samples > 0 {
				p.countNoise = math.Hypot(p.countNoise, math.Sqrt(max(0, c.Blocks)*max(0, now.Resolution-2*c.trend.seen.Settled.Blocks/samples)))
			}
		}
	}
	if now.Exact && p.isTraced() {
		// What other tracked stacks gained or gave back is known, and beside the point.
		p.grownBlocks, p.countNoise = -p.unknownFrees(), 0
		for _, c := range p.claims {
			p.grownBlocks += c.Blocks
		}
	}
	for _, c := range p.claims {
		p.addUp(c)
	}
	return p
}

func (p *period) isTraced() bool { return p.to.unsure == p.from.unsure }

func (p *period) unknownFrees() float64 { return p.to.UnknownFrees - p.from.UnknownFrees }

func (p *period) claimOf(t *trend) claim {
	part := min(1, float64(p.intervals)/float64(t.run.intervals))
	c := claim{Amount: t.growth().Times(part), trend: t, large: t.seen.Settled.isLarge(), excess: 1}
	if samples := part * (t.seen.Samples - t.run.first.Samples); samples > 0 {
		// A block that stands only for itself was sure to be taken.
		c.doubt = math.Sqrt(max(0, 1-t.seen.Samples/t.seen.Settled.Blocks) / samples)
	}
	// A timer keeps its pace while a window slows all else, so its calls get too much weight.
	if excess := c.Bytes / p.room(c); p.byClock && excess > p.slack && excess <= p.slack*p.to.Overweight {
		c.Bytes, c.excess = c.Bytes/excess, excess
	}
	return c
}

// leaveMostUnexplained reports whether the trends whose growth fits in the heap's account for little of it.
func (p *period) leaveMostUnexplained(growing []*trend) bool {
	var fitting float64
	for _, t := range growing {
		if c := p.claimOf(t); c.Bytes <= p.slack*p.room(c) {
			fitting += c.Bytes
		}
	}
	return fitting < p.grown.Used/estimatedSlack
}

func (p *period) addUp(c claim) {
	if c.Blocks <= p.slack*p.grownBlocks {
		p.blocks.add(c.Blocks, p.countDoubt(c))
	}
	if c.Bytes > p.slack*p.room(c) {
		return
	}
	p.largest = max(p.largest, c.Bytes)
	if c.large {
		p.largeBytes.add(c.Bytes, c.doubt)
	} else {
		p.smallBytes.add(c.Bytes, c.doubt)
	}
}

// countDoubt is 0 in windows, where the heap's count comes from the same calls as the claims.
func (p *period) countDoubt(c claim) float64 {
	if p.estimated {
		return 0
	}
	return c.doubt
}

// room returns the growth of the memory in which a claim's blocks can lie.
func (p *period) room(c claim) float64 {
	room := p.grown.Used
	if c.large {
		room += p.grown.Large
	}
	if c.Bytes > p.slack*room {
		room += max(0, p.grown.Reserved-p.grown.Used)
	}
	return room
}

// isReal reports whether the heap grew by enough to hold a trend's growth, and the
// other growing stacks do not account for that on their own.
func (p *period) isReal(t *trend) bool {
	c := p.claimOf(t)
	switch {
	// Blocks that are only presumed live need memory to show for them, whatever the count says.
	case p.estimated && c.Bytes > p.slack*p.room(c):
		return false
	case !p.to.Counted:
		return p.isRealByBytes(c)
	case p.isTraced() && (t.isOnlyEnlarged() || p.unknownFrees() <= c.Blocks/2), p.isRealByCount(c):
		return true
	case math.Abs(p.grownBlocks)+2*p.countNoise < c.Blocks/(2*p.slack):
		return false // For each of its blocks another was freed, so the memory grew for some other reason.
	case p.rough && p.someAreReplacing(c):
		return false // Estimates that are too low all fit in the memory, so that cannot say which are true.
	}
	return (p.estimated || c.Bytes >= sizeableBlock*c.Blocks) && p.isRealByBytes(c)
}

func (p *period) explains(own, others, grown float64) bool {
	return own > 0 && own <= p.slack*grown && others < grown-own/(2*p.slack)
}

func (p *period) isRealByCount(c claim) bool {
	others, margin := p.blocks.without(c.Blocks, p.countDoubt(c))
	if p.estimated {
		margin += c.Blocks / estimatedSlack // That makes it half of its blocks that must be new.
	}
	return p.explains(c.Blocks, others+margin+2*p.countNoise, p.grownBlocks)
}

func (p *period) isRealByBytes(c claim) bool {
	claimed := p.smallBytes
	if c.large {
		claimed = sum{claimed.value + p.largeBytes.value, claimed.variance + p.largeBytes.variance}
	} else {
		claimed.value += max(0, p.largeBytes.value-p.grown.Large)
	}
	others, margin := claimed.without(c.Bytes, c.doubt)
	// The stacks of one leak grow side by side, and each is a part of the truth. The others'
	// errors count against a stack only if it could hide in them, or if some stack must be wrong.
	if c.Bytes < p.largest/minorStack || p.someAreReplacing(c) {
		switch others += margin; {
		case p.rough:
			others *= estimatedSlack
		case p.estimated:
			others *= 1.5
		}
	}
	return p.explains(c.Bytes, others, p.room(c))
}

// someAreReplacing reports whether the count shows that many of the claimed blocks, as many as
// half of c's, only took the place of others.
func (p *period) someAreReplacing(c claim) bool {
	if !p.to.Counted || !p.estimated {
		return false
	}
	missing := -p.grownBlocks - 2*p.countNoise
	for _, other := range p.claims {
		missing += other.Blocks
	}
	return missing > c.Blocks/2
}

// scale returns what a leak's estimated bytes are to be multiplied by, so that all leaks
// together come to what the allocator's memory has grown by.
func (p *period) scale(t *trend) float64 {
	own := p.claimOf(t)
	t.run.excess = own.excess
	if !p.estimated || own.large || own.Bytes <= 0 || t.seen.Old.Bytes == 0 {
		return 1 / own.excess
	}
	all := p.to.trackedSmall - p.from.trackedSmall
	for _, c := range p.claims {
		switch {
		case c.large:
		case c.trend.isLeaking():
			all -= (c.excess - 1) * c.trueFootprint()
		default:
			all -= c.excess * c.trueFootprint()
		}
	}
	all, grown := max(all, own.trueFootprint()), p.grown.Used-max(0, p.largeBytes.value-p.grown.Large)
	if own.excess > 1 {
		all = min(all, estimatedSlack*grown) // Nothing but that memory says how large such a leak is.
	}
	// Blocks that are not touched, or that fill holes, do not show in that memory.
	if grown < all/estimatedSlack {
		return 1 / own.excess
	}
	// The leak began about one pause before its first rise.
	r := t.run
	sinceStart := 1 + float64(r.intervals-t.quiet)/float64((r.rises-1)*r.intervals)
	scale := (r.base/own.excess + grown*own.Bytes/all*sinceStart) / t.seen.Old.Bytes
	if p.rough {
		return min(scale, roughSlack)
	}
	return min(scale, estimatedSlack)
}
