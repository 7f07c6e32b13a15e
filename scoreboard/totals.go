package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// leastRightShare of the leaks must get the right cause.
const leastRightShare = 0.95

// totals adds up results. Those with an error count as nothing else.
type totals struct {
	leaking, found, missed, wrongCause int
	healthy, falseAlarms               int
	lapses, sizesOff, errors           int
	inWindows, buried                  int
	// verdictTimes and sizeRatios are sorted.
	verdictTimes []time.Duration
	sizeRatios   []float64
}

func addUp(results []result) totals {
	var t totals
	for _, r := range results {
		switch {
		case r.err != nil:
			t.errors++
			continue
		case !r.leaks():
			t.healthy++
		case r.wrongCause != "":
			t.wrongCause++
		case r.found:
			t.found++
		default:
			t.missed++
		}
		t.lapses += r.lapses
		if r.falseAlarm != "" {
			t.falseAlarms++
		}
		if r.isBuried {
			t.buried++
		}
		if r.sizeIsOff() {
			t.sizesOff++
		}
		if r.sources["windows"] > 0 {
			t.inWindows++
		}
		if r.verdictAfter > 0 {
			t.verdictTimes = append(t.verdictTimes, r.verdictAfter)
		}
		if r.sizeRatio > 0 {
			t.sizeRatios = append(t.sizeRatios, r.sizeRatio)
		}
	}
	t.leaking = t.found + t.missed + t.wrongCause
	slices.Sort(t.verdictTimes)
	slices.Sort(t.sizeRatios)
	return t
}

// neverFound returns the leaking cases, with their mode, that got the right cause in none of their runs.
func neverFound(results []result) []string {
	var names []string
	for _, r := range results {
		foundIn := func(other result) bool {
			return other.Case == r.Case && other.mode == r.mode && other.err == nil && other.rightCause()
		}
		if r.err == nil && r.leaks() && !slices.ContainsFunc(results, foundIn) && !slices.Contains(names, r.String()) {
			names = append(names, r.String())
		}
	}
	return names
}

// shortfalls returns a sentence for each bar that the results do not meet.
func shortfalls(results []result, runs int) []string {
	t := addUp(results)
	var all []string
	if float64(t.found) < leastRightShare*float64(t.leaking) {
		all = append(all, fmt.Sprintf("%d of %d leaks got the right cause, which is under %.0f%%.", t.found, t.leaking, 100*leastRightShare))
	}
	// One run cannot tell bad luck from a blind spot.
	if never := neverFound(results); runs > 1 && len(never) > 0 {
		all = append(all, "Missed every time: "+strings.Join(never, ", ")+".")
	}
	for _, bar := range []struct {
		what  string
		count int
	}{
		{"False alarms", t.falseAlarms}, {"Lapses", t.lapses}, {"Causes that are not on the first screen", t.buried},
		{"Sizes beyond their limit", t.sizesOff}, {"Runs that could not be judged", t.errors},
	} {
		if bar.count > 0 {
			all = append(all, fmt.Sprintf("%s: %d.", bar.what, bar.count))
		}
	}
	return all
}
