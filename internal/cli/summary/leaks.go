package summary

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// MostLeaks is how many of a process are described. The others have only a size.
const MostLeaks = 20

// Leak is the stacks that leak at one place, or the types that grow under one holder. It shows the largest of them.
type Leak struct {
	// Headline has the size, the rate and the evidence.
	Headline string
	// At is the first frame of the user's own code, or the next best, and Source its line. At is empty if there is no stack.
	At, Source string
	// Via has the frames that At calls, from the allocation up, and From its callers. Standard ones are folded.
	Via, From []string
	// Stack has all frames, leaf first.
	Stack []string

	bytes int64
	at    *report.Frame
}

// firstOwn returns the index of the frame that says most, or -1 if there is none.
func firstOwn(frames []report.Frame) int {
	rank := func(f *report.Frame) int {
		// A library's name says more than an address in the program.
		if origin := f.Origin(); origin != report.Standard && f.IsUnnamed() {
			return 2*int(report.Dependency) + 1
		}
		return 2 * int(f.Origin())
	}
	best, bestRank := -1, math.MaxInt
	for i := 0; i < len(frames) && bestRank > 0; i++ {
		if r := rank(&frames[i]); r < bestRank {
			best, bestRank = i, r
		}
	}
	return best
}

// placeOf has a caller too, or two leaks through one helper would be shown as one.
func placeOf(leak *report.Leak) string {
	key, frames := string(leak.Heap), leak.Frames
	if len(frames) == 0 {
		return key + leak.Evidence + *cmp.Or(leak.Holder, leak.Type, new(""))
	}
	for range 2 {
		if i := firstOwn(frames); i >= 0 {
			key, frames = key+"\n"+whole(&frames[i]), frames[i+1:]
		}
	}
	return key
}

// leaksOf takes and returns the largest first.
func leaksOf(found []report.Leak) (leaks []Leak) {
	var groups [][]report.Leak
	places := map[string]int{}
	for _, leak := range found {
		key := placeOf(&leak)
		if _, known := places[key]; !known {
			places[key], groups = len(groups), append(groups, nil)
		}
		groups[places[key]] = append(groups[places[key]], leak)
	}
	slices.SortStableFunc(groups, func(a, b []report.Leak) int { return cmp.Compare(sumOf(b), sumOf(a)) })
	for i, group := range groups {
		if leaks = append(leaks, Leak{bytes: sumOf(group)}); i < MostLeaks {
			leaks[i] = describeLeak(group)
		}
	}
	return leaks
}

func sumOf(leaks []report.Leak) (bytes int64) {
	for _, leak := range leaks {
		bytes += leak.Bytes
	}
	return bytes
}

func describeLeak(group []report.Leak) (l Leak) {
	var rate, goroutines int64
	for _, leak := range group {
		l.bytes, rate, goroutines = l.bytes+leak.Bytes, rate+*cmp.Or(leak.BytesPerSecond, new(int64)), goroutines+leak.Goroutines
	}
	largest := &group[0]
	l.Headline = size(l.bytes)
	if largest.IsEstimate {
		l.Headline = "about " + l.Headline
	}
	if rate > 0 {
		l.Headline += ", +" + size(rate) + "/s"
	}
	l.Headline += ", " + evidence(largest, goroutines)

	frames := largest.Frames
	for i := range frames {
		l.Stack = append(l.Stack, whole(&frames[i]))
	}
	if i := firstOwn(frames); i >= 0 {
		l.at, l.Via, l.From = &frames[i], via(frames[:i]), from(&frames[i], frames[i+1:])
		l.At = report.Place(shortName(l.at.Function), shortPath(*cmp.Or(l.at.File, new(""))), *cmp.Or(l.at.Line, new(int64)))
	}
	return l
}

func evidence(leak *report.Leak, goroutines int64) string {
	what := ""
	switch {
	case leak.Type != nil:
		what = " (" + shortName(*leak.Type) + ")"
	case goroutines > 0:
		what = " (the stacks of " + report.Plural(goroutines, "goroutine") + ")"
	case leak.Region != nil:
		what = " (in the " + *leak.Region + " region)"
	case leak.Heap != profile.HeapUser:
		what = " (in the " + string(leak.Heap) + " heap)"
	}
	switch {
	case leak.Evidence == string(profile.Lost):
		return "lost: nothing points to it" + what
	case leak.Holder != nil:
		return "held by " + shortName(*leak.Holder) + what
	}
	return "growing" + what
}

// via keeps the standard frame that other code has called, since that says what was asked for.
func via(frames []report.Frame) (names []string) {
	for i, folded := 0, 0; i < len(frames); i++ {
		if frames[i].Origin() == report.Standard && i+1 < len(frames) && frames[i+1].Origin() == report.Standard {
			folded++
			continue
		} else if folded > 0 {
			names, folded = append(names, fmt.Sprintf("(%d folded)", folded)), 0
		}
		names = append(names, brief(&frames[i]))
	}
	return slices.Compact(names)
}

// from leaves standard frames out, unless the leak has no others.
func from(at *report.Frame, frames []report.Frame) (names []string) {
	if at.Origin() != report.Standard {
		frames = slices.DeleteFunc(slices.Clone(frames), func(f report.Frame) bool { return f.Origin() == report.Standard })
	}
	for i := range frames {
		names = append(names, brief(&frames[i]))
	}
	return slices.Compact(names)
}

func whole(f *report.Frame) string {
	return report.Place(f.Function, *cmp.Or(f.File, new("")), *cmp.Or(f.Line, new(int64)))
}

// brief gives a frame that is not standard its line, or else its library.
func brief(f *report.Frame) string {
	switch name := shortName(f.Function); {
	case f.Origin() == report.Standard, f.IsUnnamed():
		return name
	case f.File != nil && f.Line != nil:
		return fmt.Sprintf("%s (%s:%d)", name, path.Base(*f.File), *f.Line)
	case f.Origin() == report.Dependency && f.Binary != "":
		return name + " (" + path.Base(f.Binary) + ")"
	default:
		return name
	}
}

// innermost matches template arguments that have none of their own.
var innermost = regexp.MustCompile(`([\w:])<[^<>]*>`)

// shortName drops the template arguments of a long name, the innermost first.
func shortName(name string) string {
	const long = 60
	for len(name) > long && innermost.MatchString(name) {
		name = innermost.ReplaceAllString(name, "$1\x00")
	}
	return cut(strings.ReplaceAll(name, "\x00", "<…>"), 2*long)
}

// shortPath keeps the end of a long one.
func shortPath(file string) string {
	const long = 48
	parts := strings.Split(file, "/")
	for len(file) > long && len(parts) > 2 {
		parts = parts[1:]
		file = "…/" + strings.Join(parts, "/")
	}
	return file
}

func cut(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}
