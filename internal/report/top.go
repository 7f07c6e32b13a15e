package report

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	pprof "github.com/google/pprof/profile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Top returns the largest entries of a Recording's profile as text: whole
// stacks for leaks, and functions for every other type. A limit of 0 shows all.
func Top(p *pprof.Profile, limit int) []byte {
	t := &table{unit: p.SampleType[0].Unit, limit: limit}
	for _, sample := range p.Sample {
		t.total += sample.Value[0]
	}
	name := p.SampleType[0].Type
	t.printf("%s: %s", Printable(name), t.amount(t.total))
	switch {
	case isState(name):
		t.printf(" in the last snapshot of each process")
	case name == profile.CPU().Name && p.Period > 0:
		t.printf(" (%v of CPU time)", time.Duration(t.total*p.Period).Round(time.Millisecond))
	}
	t.printf("\n")

	switch {
	case t.total == 0:
	case isLeak(name):
		t.stacks(p)
	default:
		t.functions(p)
	}
	return t.text.Bytes()
}

// Printable escapes whatever could move a terminal's cursor, start a new line
// or reorder one, since targets choose their own names.
func Printable(text string) string {
	var result strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			result.WriteRune(r)
		} else {
			result.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return result.String()
}

type table struct {
	text  bytes.Buffer
	unit  string
	total int64
	limit int
}

func (t *table) printf(format string, args ...any) { fmt.Fprintf(&t.text, format, args...) }

func (t *table) amount(value int64) string {
	if t.unit == "bytes" && value >= 0 {
		return humanize.IBytes(uint64(value))
	}
	return strconv.FormatInt(value, 10)
}

func (t *table) share(value int64) string {
	return fmt.Sprintf("%9s %5.1f%%", t.amount(value), 100*float64(value)/float64(t.total))
}

// rows prints the first of the sorted keys, and counts the rest.
func (t *table) rows(keys []string, row func(key string)) {
	for i, key := range keys {
		if i == t.limit && t.limit > 0 {
			t.printf("%18s(%d more)\n", "", len(keys)-i)
			return
		}
		row(key)
	}
}

// largestFirst sorts the keys of values, using tieBreak's values and then the
// keys themselves where those are equal.
func largestFirst(values, tieBreak map[string]int64) []string {
	return slices.SortedFunc(maps.Keys(values), func(a, b string) int {
		return cmp.Or(cmp.Compare(values[b], values[a]), cmp.Compare(tieBreak[b], tieBreak[a]), cmp.Compare(a, b))
	})
}

// functions shows each function at the line that accounts for most of it.
func (t *table) functions(p *pprof.Profile) {
	self, total := map[string]int64{}, map[string]int64{}
	selfByLine, totalByLine := map[string]map[string]int64{}, map[string]map[string]int64{}
	newLines := func() map[string]int64 { return map[string]int64{} }
	for _, sample := range p.Sample {
		value, seen := sample.Value[0], map[string]bool{}
		for i, line := range linesOf(sample) {
			function := line.Function.Name + "\x00" + line.Function.Filename
			// A recursive function counts once.
			if seen[function] {
				continue
			}
			seen[function] = true
			own, place := int64(0), describe(line)
			if i == 0 {
				own = value
			}
			self[function] += own
			total[function] += value
			intern(selfByLine, function, newLines)[place] += own
			intern(totalByLine, function, newLines)[place] += value
		}
	}
	t.printf("%16s %16s  function\n", "self", "with callees")
	t.rows(largestFirst(self, total), func(function string) {
		place := largestFirst(selfByLine[function], totalByLine[function])[0]
		t.printf("%s %s  %s\n", t.share(self[function]), t.share(total[function]), place)
	})
}

func (t *table) stacks(p *pprof.Profile) {
	values := map[string]int64{}
	for _, sample := range p.Sample {
		var text strings.Builder
		text.WriteString(owner(sample))
		for _, line := range linesOf(sample) {
			fmt.Fprintf(&text, "\n%20s%s", "", describe(line))
		}
		values[text.String()] += sample.Value[0]
	}
	t.rows(largestFirst(values, nil), func(stack string) { t.printf("%s  %s\n", t.share(values[stack]), stack) })
}

func linesOf(sample *pprof.Sample) []pprof.Line {
	var lines []pprof.Line
	for _, location := range sample.Location {
		lines = append(lines, location.Line...)
	}
	return lines
}

func describe(line pprof.Line) string {
	text := line.Function.Name
	if line.Function.Filename != "" {
		text += "  " + line.Function.Filename
		if line.Line > 0 {
			text += ":" + strconv.FormatInt(line.Line, 10)
		}
	}
	return Printable(text)
}

func owner(sample *pprof.Sample) string {
	text := strings.Join(sample.Label[otlp.ServiceName], " ")
	for _, pid := range sample.Label[otlp.ProcessPID] {
		text += " (pid " + pid + ")"
	}
	return Printable(strings.TrimSpace(text))
}
