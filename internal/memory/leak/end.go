package leak

import "math"

const (
	// extraPatience is how many times longer a traced leak is waited for while the heap grows as it did.
	extraPatience = 4
	// leastNoticed is the least growth that an allocator's memory is sure to show.
	leastNoticed = 1 << 20
)

// hasEnded reports whether a trend that grew has stopped.
func (t *trend) hasEnded(heap *readings) bool {
	now := heap.ago(0)
	if t.run.leaking && t.heapHasStopped(heap.ago(minPatience), now) {
		return true
	}
	if t.quiet <= t.patience() {
		return false
	}
	// Its samples may be missing by chance, or because the probes are off.
	mayBeUnseen := now.unsure > t.run.heapAtPeak.unsure || t.quiet <= extraPatience*t.patience()
	return !t.run.leaking || !mayBeUnseen || !t.heapGoesOn(now)
}

// heapGoesOn reports whether the heap has kept growing since the last rise, at about the
// trend's rate and beyond what other stacks account for.
func (t *trend) heapGoesOn(now *reading) bool {
	then := t.run.heapAtPeak
	unexplained := now.Memory.Minus(then.Memory).total() - max(0, now.tracked-then.tracked)
	return unexplained > t.rate().Bytes*float64(t.quiet)/estimatedSlack
}

// heapHasStopped reports whether a heap that grew steadily with the trend has stood still
// since before. The trend may still be rising then, as a full cache replaces blocks that we never saw.
func (t *trend) heapHasStopped(before, now *reading) bool {
	first := t.run.heap
	earlier, since := before.review-first.review, float64(now.review-before.review)
	if earlier < 2 || 4*(before.rises-first.rises) < 3*earlier {
		return false
	}
	own := t.rate()
	rate := min(own.Bytes, before.Memory.Minus(first.Memory).total()/float64(earlier))
	// A leak can go on in memory that something else has freed.
	fillsHoles := now.Counted && now.Blocks-before.Blocks > max(0, since*own.Blocks/estimatedSlack)
	return since*rate >= leastNoticed && math.Abs(now.Memory.Minus(before.Memory).total()) < rate && !fillsHoles
}
