package leak

// Outlook is what a review says of a heap, beside its verdicts.
type Outlook struct {
	// Leaks is set if there is a verdict, and Grows if the heap's memory has kept growing lately.
	Leaks, Grows bool
	// MayGrow is set from the first sign of that, and for a while after the last.
	MayGrow bool
	// IsFlat is set if its memory has hardly risen in as many reviews as a verdict takes, and no stack grows.
	IsFlat bool
	// Withheld is the old bytes of the stacks that grow, but whose growth the heap does not show.
	Withheld float64
	// Wait, unless it is 0, estimates in how many more reviews the stack that is gaining most would have its verdict.
	Wait float64
}

func (j *Judge) outlook(stacks []*Stack, growing []*trend) Outlook {
	now, before := j.heap.ago(0), j.heap.ago(3)
	o := Outlook{Grows: now.rises-before.rises >= 2 && now.Memory.Minus(before.Memory).total() > 0}
	o.MayGrow = now.Memory.Used > j.heap.ago(keptReadings).Memory.Used
	const hardly = 128 << 10
	risen := now.Memory.Minus(j.heap.ago(RisesForVerdict).Memory)
	o.IsFlat = now.review > RisesForVerdict && !o.Grows && len(growing) == 0 && max(risen.total(), risen.Reserved) < hardly
	for _, t := range growing {
		if t.run.leaking {
			o.Leaks = true
		} else {
			o.Withheld += t.seen.Old.Bytes / max(1, now.Overweight)
		}
	}
	var most float64
	for _, s := range stacks {
		t := &s.trend
		if t.run == nil || t.run.rises >= RisesForVerdict || t.quiet > t.patience() {
			continue
		}
		if gain := t.seen.Settled.Bytes - t.run.base; gain > most && (t.run.rises > 1 || o.Grows) {
			pause := max(1, float64(t.run.intervals)/float64(t.run.rises))
			most, o.Wait = gain, pause*float64(RisesForVerdict-t.run.rises)
		}
	}
	return o
}
