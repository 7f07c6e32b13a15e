package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

const notApplicable = "-"

// summary says in a few words how a trial went.
func (r result) summary() string {
	var words []string
	switch {
	case r.err != nil:
		return "ERROR: " + r.err.Error()
	case r.wrongCause != "" && r.found:
		words = append(words, "WRONG CAUSE, beside the right one: `"+r.wrongCause+"`")
	case r.wrongCause != "":
		words = append(words, "WRONG CAUSE: `"+r.wrongCause+"`")
	case r.found && r.lacksLine:
		words = append(words, "found, without a line")
	case r.found:
		words = append(words, "found")
	case r.leaks():
		words = append(words, "MISSED")
	}
	if r.falseAlarm != "" {
		words = append(words, "FALSE ALARM: `"+r.falseAlarm+"`")
	}
	if r.isBuried {
		words = append(words, "BURIED")
	}
	if r.lapses > 0 {
		words = append(words, "LAPSED")
	}
	if r.sizeIsOff() {
		words = append(words, "SIZE OFF")
	}
	return cmp.Or(strings.Join(words, ", "), "no alarm")
}

func writeRow(w io.Writer, cells ...any) {
	escape := strings.NewReplacer("|", `\|`, "\n", " ")
	for _, cell := range cells {
		fmt.Fprintf(w, "| %s ", escape.Replace(fmt.Sprint(cell)))
	}
	fmt.Fprintln(w, "|")
}

func writeHeading(w io.Writer, cells ...any) {
	writeRow(w, cells...)
	fmt.Fprintln(w, strings.Repeat("|---", len(cells))+"|")
}

// writeCases writes a row for each result.
func writeCases(w io.Writer, results []result) {
	writeHeading(w, "Case", "Mode", "Run", "True leak", "Source (intervals)", "Result", "Lapses", "Verdict after", "Size / truth")
	for _, r := range results {
		var sources []string
		for _, source := range slices.Sorted(maps.Keys(r.sources)) {
			sources = append(sources, fmt.Sprintf("%s %d", source, r.sources[source]))
		}
		mode, rate, after, size := r.mode, notApplicable, notApplicable, notApplicable
		if r.spins() {
			mode += ", a whole core"
		}
		if r.leakRate > 0 {
			rate = fmt.Sprintf("%.0f KB/s", r.leakRate/1000)
		}
		if r.verdictAfter > 0 {
			after = fmt.Sprintf("%.0f s", r.verdictAfter.Seconds())
		}
		if r.sizeRatio > 0 {
			size = fmt.Sprintf("%.2f", r.sizeRatio)
		}
		writeRow(w, r.Name, mode, r.run, rate, cmp.Or(strings.Join(sources, ", "), "none"), r.summary(), r.lapses, after, size)
	}
}

// writeTotals writes a row for each mode, one for real software, and one for all.
func writeTotals(w io.Writer, results []result) {
	writeHeading(w, "Runs", "Leaking", "Found", "Missed", "Wrong cause", "Healthy", "False alarms", "Lapses",
		"Verdict after: median, longest", "Size / truth", "Sizes off", "Used windows")
	for _, group := range []struct {
		name string
		has  func(result) bool
	}{
		{"Quiet", func(r result) bool { return r.mode == quiet }},
		{"Busy", func(r result) bool { return r.mode == busy }},
		{"All", func(result) bool { return true }},
		{"Of those, real software", func(r result) bool { return r.Real }},
		{"Of those, Python's objects", func(r result) bool { return r.Holder != nil }},
	} {
		members := slices.DeleteFunc(slices.Clone(results), func(r result) bool { return !group.has(r) })
		if len(members) == 0 {
			continue
		}
		t, after, sizes := addUp(members), notApplicable, notApplicable
		if n := len(t.verdictTimes); n > 0 {
			after = fmt.Sprintf("%.0f s, %.0f s", t.verdictTimes[n/2].Seconds(), t.verdictTimes[n-1].Seconds())
		}
		if n := len(t.sizeRatios); n > 0 {
			sizes = fmt.Sprintf("%.2f to %.2f", t.sizeRatios[0], t.sizeRatios[n-1])
		}
		writeRow(w, group.name, t.leaking, t.found, t.missed, t.wrongCause, t.healthy, t.falseAlarms, t.lapses, after, sizes, t.sizesOff, t.inWindows)
	}
}
