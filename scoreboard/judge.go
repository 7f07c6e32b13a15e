package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	// Another stack is a wrong cause if it has more than this share of an interval's leaked bytes.
	wrongCauseShare = 0.1
	// A full cache may keep its verdict for this many intervals.
	intervalsToWithdraw = 8
	// A size may be off by these factors.
	sizeLimit, sizeLimitInWindows = 1.5, 2.0
	// A program that gains fewer bytes a second is not leaking as its case says.
	leastLeakRate = 100_000
)

// evidence is all that is known of one run of a case.
type evidence struct {
	// probed is when the recording began.
	probed    time.Time
	intervals []interval
	advice    []string
	// screens has what the tool shows first.
	screens []string
	truth   truth
}

// An outcome is how the product did on one run of a case.
type outcome struct {
	// sources has the number of intervals in which each heap source was used.
	sources map[string]int
	// watched is the time until the end of the last interval.
	watched time.Duration
	// leakRate is the true bytes per second, of all causes.
	leakRate float64
	// found means that every cause was reported, or the advice given.
	found bool
	// lacksLine means that the last verdict had only the type and the holder.
	lacksLine bool
	// isBuried means that it was found, but is not on the first screen.
	isBuried bool
	// wrongCause and falseAlarm describe the first of their kind, and are empty if there was none.
	wrongCause, falseAlarm string
	lapses                 int
	// verdictAfter is the time until the last cause was first reported, or 0 if that is not known.
	verdictAfter time.Duration
	// sizeRatio is reported over true bytes, for the cause that is furthest off, or 0 if there is none.
	sizeRatio float64
}

func (o outcome) rightCause() bool { return o.found && o.wrongCause == "" }

func (o outcome) sizeIsOff() bool {
	limit := sizeLimit
	if o.sources["windows"] > 0 {
		limit = sizeLimitInWindows
	}
	return o.sizeRatio != 0 && factor(o.sizeRatio) > limit
}

// factor returns how many times too large or too small a ratio is.
func factor(ratio float64) float64 { return math.Max(ratio, 1/ratio) }

// judge compares what the product said with the truth. An error means that the run cannot be
// judged, and says nothing about the product.
func judge(c *Case, p pace, e evidence) (outcome, error) {
	o := outcome{sources: map[string]int{}}
	if len(e.intervals) == 0 {
		return o, errors.New("the recording has no intervals")
	}
	o.watched = e.intervals[len(e.intervals)-1].end.Sub(e.probed)
	for _, i := range e.intervals {
		for _, source := range i.sources {
			o.sources[source]++
		}
	}
	if !c.leaks() {
		var err error
		o.falseAlarm, err = firstFalseAlarm(c, p, e)
		return o, err
	}

	o.found = c.Advice == nil || slices.ContainsFunc(e.advice, c.Advice.MatchString)
	for cause := range c.Causes {
		if err := o.addCause(c, cause, p, e); err != nil {
			return o, err
		}
	}
	if !o.found {
		o.verdictAfter = 0
	}
	o.isBuried = o.found && slices.ContainsFunc(e.screens, func(screen string) bool { return !c.isShown(screen, o.lacksLine) })
	for _, i := range e.intervals {
		o.addOtherStacks(c, i)
	}
	return o, nil
}

// firstFalseAlarm judges a healthy program.
func firstFalseAlarm(c *Case, p pace, e evidence) (string, error) {
	full := e.truth.fullAt
	deadline := full.Add(intervalsToWithdraw * p.interval)
	if c.Fills && (full.IsZero() || !e.intervals[len(e.intervals)-1].end.After(deadline)) {
		return "", fmt.Errorf("the run ended before the program had been full for %d intervals", intervalsToWithdraw)
	}
	hadVerdict, withdrawn := false, false
	for _, i := range e.intervals {
		switch leaks := slices.Concat(i.leaks, i.byScan); {
		case len(leaks) == 0:
			withdrawn = hadVerdict && i.end.After(full)
		case !c.Fills || withdrawn || i.end.After(deadline):
			return fmt.Sprintf("%v at %.0f s", leaks[0], i.end.Sub(e.probed).Seconds()), nil
		default:
			hadVerdict = true
		}
	}
	return "", nil
}

// addCause follows the verdict on one of a case's causes through the run.
func (o *outcome) addCause(c *Case, cause int, p pace, e evidence) error {
	gained := e.truth.leakedBy(cause, e.probed.Add(o.watched)) - e.truth.leakedBy(cause, e.probed)
	rate := float64(gained) / o.watched.Seconds()
	if rate < leastLeakRate {
		return fmt.Errorf("the program leaked only %.0f bytes a second", rate)
	}
	o.leakRate += rate

	var lastVerdict time.Time
	var lastBytes int64
	standing := false
	for _, i := range e.intervals {
		bytes, stacks, hasLine := reportedUnder(c, cause, i)
		if c.Once && stacks > 1 && o.wrongCause == "" {
			o.wrongCause = fmt.Sprintf("one leak as %d stacks", stacks)
		}
		if standing && stacks == 0 {
			o.lapses++
		}
		standing = stacks > 0
		if !standing {
			continue
		}
		if lastVerdict.IsZero() {
			o.verdictAfter = max(o.verdictAfter, i.end.Sub(e.probed))
		}
		lastVerdict, lastBytes, o.lacksLine = i.end, bytes, !hasLine
	}
	if lastVerdict.IsZero() {
		o.found = false
		return nil
	}

	old := e.truth.leakedBy(cause, lastVerdict.Add(-p.minAge))
	expected := old - e.truth.leakedBy(cause, e.probed)
	if c.Whole {
		expected = min(max(lastBytes, old), e.truth.leakedBy(cause, lastVerdict))
	}
	ratio := float64(lastBytes) / float64(max(expected, 1))
	if o.sizeRatio == 0 || factor(ratio) > factor(o.sizeRatio) {
		o.sizeRatio = ratio
	}
	return nil
}

func reportedUnder(c *Case, cause int, i interval) (bytes int64, stacks int, hasLine bool) {
	for _, leak := range c.leaksIn(i) {
		if c.isCause(cause, leak) {
			bytes, stacks, hasLine = bytes+leak.bytes, stacks+1, hasLine || !leak.isTypeOnly
		}
	}
	return bytes, stacks, hasLine
}

// addOtherStacks judges the leaks of an interval that have none of the causes.
func (o *outcome) addOtherStacks(c *Case, i interval) {
	var total int64
	for _, leak := range c.leaksIn(i) {
		total += leak.bytes
	}
	for _, leak := range c.leaksIn(i) {
		switch {
		case c.Holder == nil && anyIsOn(c.Causes, leak) || c.Holder != nil && c.isCause(0, leak) || anyIsOn(c.Related, leak):
		// A line that is wrong misleads, however little it is blamed for.
		case c.Holder != nil && !leak.isTypeOnly && o.wrongCause == "":
			o.wrongCause = leak.String()
		case anyIsOn(c.Innocent, leak):
			if o.falseAlarm == "" {
				o.falseAlarm = leak.String()
			}
		case float64(leak.bytes) > wrongCauseShare*float64(total) && o.wrongCause == "":
			o.wrongCause = leak.String()
		}
	}
}
