package leak

import "math"

const (
	// RisesForVerdict new highs take a steady leak at most that many intervals
	// beyond its minimum age. A table that is filled once makes up to three.
	RisesForVerdict = 4
	// A run outlasts this many intervals without a rise, or pauseFactor times
	// the longest pause that was followed by one.
	minPatience = 5
	pauseFactor = 3
	// memory is for how many intervals a peak that is not reached again counts.
	memory = 240
	// noiseSigmas is how far a rise must stand out from the stack's turnover.
	noiseSigmas = 3
	// leastEnlarged is the least size at which blocks that only get larger are taken for a leak.
	leastEnlarged = 1 << 20
)

// Observation is one stack's state at the end of an interval.
type Observation struct {
	// Old is what has reached the minimum age. Settled also has what has lasted
	// a whole interval, so it shows what Old is going to do.
	Old, Settled Amount
	// Samples is how many blocks Settled is estimated from, or 0 if that is not known.
	Samples float64
	// InUse has blocks of any age, and Allocated the bytes that were allocated in the interval.
	InUse     Amount
	Allocated float64
	// Turnover is the sum of the squared bytes of the old blocks that were freed
	// in the interval, each as it is weighted.
	Turnover float64
}

// Add adds other to o.
func (o *Observation) Add(other *Observation) {
	o.Old.Add(other.Old)
	o.Settled.Add(other.Settled)
	o.InUse.Add(other.InUse)
	o.Samples += other.Samples
	o.Allocated += other.Allocated
	o.Turnover += other.Turnover
}

// trend follows the old bytes of one stack, or of a group of them. The zero value has held nothing.
type trend struct {
	seen Observation
	// peak is the old bytes at the last rise, and settledAtPeak the settled ones.
	peak, settledAtPeak float64
	// turnover and quiet are counted since the last rise.
	turnover     float64
	quiet        int
	longestPause int
	// run is nil if there has been no rise since the last fall.
	run *run
}

// run is a series of rises without a fall.
type run struct {
	rises, intervals int
	// base is the old bytes before the first rise.
	base float64
	// first and heap are from right after the first rise, and heapAtPeak from after the last.
	first            Observation
	heap, heapAtPeak *reading
	// largestStep is the most that the heap's memory has grown in one interval of the run.
	largestStep Memory
	// lastGain and lastRate are of the last rise, and earlierRate of all between the first and it.
	// The rates are in bytes an interval.
	lastGain, lastRate, earlierRate float64
	// excess is how many times too high its bytes have been found to be, or 0.
	excess float64
	// leaking is the verdict.
	leaking bool
}

// observe takes in an interval.
func (t *trend) observe(o Observation, heap *reading) {
	t.seen = o
	t.turnover += o.Turnover
	t.quiet++
	if t.run != nil {
		t.run.intervals++
		t.run.largestStep = t.run.largestStep.max(heap.step)
	}

	// Where as many blocks leave as arrive, the difference has twice the variance of either.
	gain := o.Old.Bytes - t.peak
	switch {
	case gain > max(0.5, noiseSigmas*math.Sqrt(2*t.turnover)) && o.Settled.Bytes-t.settledAtPeak >= gain/2:
		t.rise(gain, heap)
	case t.run != nil && o.Old.Bytes < (t.run.base+t.peak)/2:
		t.run = nil
	case !t.isLeaking() && t.quiet > max(memory, t.patience()):
		*t = trend{seen: o, peak: o.Old.Bytes, settledAtPeak: o.Settled.Bytes}
	}
}

func (t *trend) rise(gain float64, heap *reading) {
	if t.peak > 0 {
		t.longestPause = max(t.longestPause, t.quiet)
	}
	if t.run == nil {
		t.run = &run{base: t.peak, first: t.seen, heap: heap}
	}
	r := t.run
	if earlier := r.intervals - t.quiet; earlier > 0 {
		r.earlierRate = (t.peak - r.first.Old.Bytes) / float64(earlier)
	}
	r.rises++
	r.heapAtPeak, r.lastGain, r.lastRate = heap, gain, gain/float64(t.quiet)
	t.peak, t.settledAtPeak, t.turnover, t.quiet = t.seen.Old.Bytes, t.seen.Settled.Bytes, 0, 0
}

// forget takes away bytes that are no longer followed, so that their loss is no fall.
func (t *trend) forget(old, settled Amount) {
	t.peak, t.settledAtPeak = max(0, t.peak-old.Bytes), max(0, t.settledAtPeak-settled.Bytes)
}

func (t *trend) isLeaking() bool { return t.run != nil && t.run.leaking }

// patience returns for how many intervals a leak may go without a rise. A container that has
// just doubled takes as long to fill as it has taken so far, so a large rise earns a long wait.
func (t *trend) patience() int {
	patience := max(minPatience, pauseFactor*t.longestPause)
	if r := t.run; r != nil && r.earlierRate > 0 && t.seen.Settled.isLarge() {
		patience = max(patience, int(min(1.5*r.lastGain/r.earlierRate, 6*float64(r.intervals))))
	}
	return patience
}

// grows reports whether the trend's own figures make it a leak.
func (t *trend) grows() bool {
	if t.run == nil || t.run.rises < RisesForVerdict {
		return false
	}
	// A buffer that follows the largest request so far is enlarged too, but ever more rarely.
	return t.run.leaking || !t.isOnlyEnlarged() || t.keepsPace() && t.peak >= leastEnlarged
}

func (t *trend) isOnlyEnlarged() bool { return t.growth().Blocks < 1 }

func (t *trend) keepsPace() bool { return t.run.lastRate >= t.run.earlierRate/4 }

// growth is what the run has added since its first rise.
func (t *trend) growth() Amount { return t.seen.Settled.Minus(t.run.first.Settled) }

// rate is the growth in each interval, up to the last rise.
func (t *trend) rate() Amount {
	rate := t.growth().Times(1 / float64(max(1, t.run.intervals-t.quiet)))
	return Amount{rate.Bytes / max(1, t.run.excess), rate.Blocks}
}
