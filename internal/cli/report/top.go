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

	"github.com/dustin/go-humanize"
	pprof "github.com/google/pprof/profile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Grouping is what the entries of Top are.
type Grouping string

// The groupings. The default is both for CPU samples, and stacks for other types.
const (
	ByDefault  Grouping = ""
	ByStack    Grouping = "stack"
	ByFunction Grouping = "function"
)

// Top returns the largest entries of a Recording's profile as text. A second sample
// type is the blocks of the first. A limit of 0 shows all.
func Top(p *pprof.Profile, by Grouping, limit int) []byte {
	name := p.SampleType[0].Type
	t := &table{profile: p, limit: limit, isDifference: slices.Contains(p.Comments, differenceComment), isCPU: name == profile.CPU().Name}
	var blocks int64
	for _, sample := range p.Sample {
		t.total, blocks = t.total+sample.Value[0], blocks+sample.Value[len(sample.Value)-1]
	}
	t.printf("%s: %s", name, t.amount(t.total))
	if len(p.SampleType) > 1 {
		t.printf(" (%s)", inBlocks(t.total, blocks))
	} else if t.isCPU && p.Period > 0 {
		t.printf(" (%v of CPU time)", time.Duration(t.total*p.Period).Round(time.Millisecond))
	}
	if isOfScan(name) {
		t.printf(" at the last scan of each process")
	} else if IsState(name) {
		t.printf(" in the last snapshot of each process")
	}
	if t.isDifference {
		t.printf(", compared with the base")
	} else if p.PeriodType.Unit == "bytes" && p.Period > 1 {
		t.printf(", estimated from samples")
	}
	if isLeak(name) && len(p.Sample) == 0 && !t.isDifference {
		t.printf(". None found")
	}
	t.printf("\n")

	if len(p.Sample) > 0 && (by == ByFunction || by == ByDefault && t.isCPU) {
		t.functions()
	}
	if by != ByFunction {
		t.stacks()
	}
	return t.text.Bytes()
}

type table struct {
	text                bytes.Buffer
	profile             *pprof.Profile
	total               int64
	limit               int
	isDifference, isCPU bool
}

func (t *table) printf(format string, args ...any) { fmt.Fprintf(&t.text, format, args...) }

func abs[T int64 | float64](n T) T { return max(n, -n) }

// roundTime keeps three or four digits.
func roundTime(d time.Duration) string {
	unit := time.Duration(1)
	for unit < time.Second && d.Abs()/unit >= 2000 {
		unit *= 10
	}
	return d.Round(unit).String()
}

func inBlocks(bytes, blocks int64) string {
	return Plural(bytes, "byte") + " in " + Plural(blocks, "block")
}

func (t *table) amount(value int64) string {
	sign := ""
	if value < 0 {
		sign = "-"
	} else if t.isDifference {
		sign = "+"
	}
	switch t.profile.SampleType[0].Unit {
	case "bytes":
		return sign + humanize.IBytes(uint64(abs(value)))
	case "nanoseconds":
		return sign + roundTime(time.Duration(abs(value)))
	}
	return sign + strconv.FormatInt(abs(value), 10)
}

func (t *table) share(value int64) string {
	if t.isDifference || t.total == 0 {
		return fmt.Sprintf("%16s", t.amount(value))
	}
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

// largestFirst sorts the keys of values by size, using tieBreak's values and then the
// keys themselves where those are equal.
func largestFirst(values, tieBreak map[string]int64) []string {
	return slices.SortedFunc(maps.Keys(values), func(a, b string) int {
		return cmp.Or(cmp.Compare(abs(values[b]), abs(values[a])), cmp.Compare(abs(tieBreak[b]), abs(tieBreak[a])), cmp.Compare(a, b))
	})
}

func newSums() map[string]int64 { return map[string]int64{} }

// functions shows each function at the line that accounts for most of it.
func (t *table) functions() {
	self, total := newSums(), newSums()
	selfByLine, totalByLine := map[string]map[string]int64{}, map[string]map[string]int64{}
	for _, sample := range t.profile.Sample {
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
			intern(selfByLine, function, newSums)[place] += own
			intern(totalByLine, function, newSums)[place] += value
		}
	}
	t.printf("%16s %16s  function\n", "self", "with callees")
	t.rows(largestFirst(self, total), func(function string) {
		place := largestFirst(selfByLine[function], totalByLine[function])[0]
		t.printf("%s %s  %s\n", t.share(self[function]), t.share(total[function]), place)
	})
}

// stacks tells stacks apart by their lines. Those of CPU samples, and of two builds,
// differ too much for that, so they go by function and are shown at the heaviest lines.
func (t *table) stacks() {
	values, blocks, variants := newSums(), newSums(), map[string]map[string]int64{}
	for _, sample := range t.profile.Sample {
		text, names := []string{owner(sample)}, []string{owner(sample)}
		for _, line := range linesOf(sample) {
			text, names = append(text, describe(line)), append(names, line.Function.Name)
		}
		shown := strings.Join(text, "\n"+strings.Repeat(" ", 20))
		key := shown
		if t.isCPU || t.isDifference {
			key = strings.Join(names, "\n")
		}
		values[key] += sample.Value[0]
		blocks[key] += sample.Value[len(sample.Value)-1]
		intern(variants, key, newSums)[shown] += sample.Value[0]
	}
	maps.DeleteFunc(values, func(key string, value int64) bool { return value == 0 && blocks[key] == 0 })
	t.rows(largestFirst(values, nil), func(key string) {
		t.printf("%s  ", t.share(values[key]))
		if len(t.profile.SampleType) > 1 {
			t.printf("%s  ", inBlocks(values[key], blocks[key]))
		}
		t.printf("%s\n", largestFirst(variants[key], nil)[0])
	})
}

func owner(sample *pprof.Sample) string {
	text := strings.Join(sample.Label[otlp.ServiceName], " ")
	for _, pid := range sample.Label[otlp.ProcessPID] {
		text += " (pid " + pid + ")"
	}
	if thread := slices.Concat(sample.Label[otlp.ThreadName], sample.Label[otlp.ThreadID]); len(thread) > 0 {
		text += ", thread " + strings.Join(thread, " ")
	}
	if slices.Contains(sample.Label[otlp.HeapSource], profile.SourceWindows) {
		text += ", estimated from windows"
	}
	return strings.TrimSpace(text + describeEvidence(evidenceOf(sample.Label)))
}
