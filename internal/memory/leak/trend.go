// Package leak tells the stacks whose old blocks keep growing from those that
// merely hold old blocks. docs/heap.md explains the rule.
package leak

import (
	"math"
)

const (
	// RisesForVerdict new highs take a steady leak at most that many intervals
	// beyond its minimum age. A table that is filled once makes up to three.
	RisesForVerdict = 4
	// A verdict outlasts this many intervals without a rise, or pauseFactor times
	// the longest pause that was followed by one.
	minPatience = 8
	pauseFactor = 3
	// memory is for how many intervals a peak that is not reached again counts.
	memory = 240
	// noiseSigmas is how far a rise must stand out from the stack's turnover.
	noiseSigmas = 3
)

// Amount is an estimate of live blocks.
type Amount struct{ Bytes, Blocks float64 }

// Add adds other to a.
func (a *Amount) Add(other Amount) { a.Bytes, a.Blocks = a.Bytes+other.Bytes, a.Blocks+other.Blocks }

func (a Amount) minus(b Amount) Amount { return Amount{a.Bytes - b.Bytes, a.Blocks - b.Blocks} }

// Times returns a scaled by f.
func (a Amount) Times(f float64) Amount { return Amount{a.Bytes * f, a.Blocks * f} }

// Observation is one stack's state at the end of an interval.
type Observation struct {
	// Old is what has reached the minimum age. Settled also has what has lasted
	// a whole interval, so it shows what Old is going to do.
	Old, Settled Amount
	// Turnover is the sum of the squared bytes of the old blocks that were freed
	// in the interval, each as it is weighted.
	Turnover float64
}

// Trend follows one stack. The zero value is one that has held nothing.
type Trend struct {
	// peak is the old bytes at the last rise, and settledAtPeak the settled ones.
	peak, settledAtPeak float64
	// turnover and quiet are counted since the last rise.
	turnover     float64
	quiet        int
	longestPause int
	run          run
	settled      Amount
	leaking      bool
}

// run is a series of rises without a fall.
type run struct {
	rises, intervals int
	// base is the old bytes before the first rise. The rest are from right after it.
	base    float64
	settled Amount
	heap    Totals
}

// Leaking reports the verdict.
func (t *Trend) Leaking() bool { return t.leaking }

// Empty reports whether the trend is worth nothing more than a zero one.
func (t *Trend) Empty() bool { return t.peak == 0 }

// Observe takes in an interval. Judge must follow, for all stacks together.
func (t *Trend) Observe(o Observation, heap Totals) {
	t.settled = o.Settled
	t.turnover += o.Turnover
	t.run.intervals++
	t.quiet++

	// Where as many blocks leave as arrive, the difference has twice the variance of either.
	gain := o.Old.Bytes - t.peak
	if gain > noiseSigmas*math.Sqrt(2*t.turnover) && o.Settled.Bytes-t.settledAtPeak >= gain/2 {
		if t.peak > 0 {
			t.longestPause = max(t.longestPause, t.quiet)
		}
		if t.run.rises == 0 {
			t.run = run{base: t.peak, settled: o.Settled, heap: heap}
		}
		t.run.rises++
		t.peak, t.settledAtPeak, t.turnover, t.quiet = o.Old.Bytes, o.Settled.Bytes, 0, 0
		return
	}

	patience := max(minPatience, pauseFactor*t.longestPause)
	fell := o.Old.Bytes < (t.run.base+t.peak)/2
	if fell || t.run.rises >= RisesForVerdict && t.quiet > patience {
		t.run, t.leaking = run{}, false
	}
	if t.quiet > max(memory, patience) {
		*t = Trend{peak: o.Old.Bytes, settledAtPeak: o.Settled.Bytes}
	}
}

// grows reports whether the stack's own figures make it a leak.
func (t *Trend) grows() bool { return t.run.rises >= RisesForVerdict }

// growth is what the run has added since its first rise.
func (t *Trend) growth() Amount { return t.settled.minus(t.run.settled) }
