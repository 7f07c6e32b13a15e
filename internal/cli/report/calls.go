package report

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// callSpan has the latest sums of a series before the filter's times, and within them.
type callSpan [after]struct {
	time pcommon.Timestamp
	callSums
}

func (r *Recording) addCall(p point, when position) {
	if when == after {
		return
	}
	latest := &intern(r.calls, p.callSeries(), func() *callSpan { return &callSpan{} })[when]
	if p.Timestamp() >= latest.time {
		latest.time, latest.callSums = p.Timestamp(), latest.with(p)
	}
}

// HasCalls reports whether any call metrics were taken.
func (r *Recording) HasCalls() bool {
	for _, span := range r.calls {
		if span[within].time != 0 {
			return true
		}
	}
	return false
}

type callName struct{ group, function string }

func (r *Recording) addUpCalls(totals map[callName]callSums, sign int64) {
	for series, span := range r.calls {
		if span[within].time == 0 {
			continue
		}
		name, more := callName{series.group, series.function}, span[within].since(span[before].callSums)
		sum := totals[name]
		totals[name] = callSums{
			count: sum.count + sign*more.count, errors: sum.errors + sign*more.errors, bytes: sum.bytes + sign*more.bytes,
			seconds: sum.seconds + float64(sign)*more.seconds, timed: sum.timed || more.timed,
		}
	}
}

// TopCalls returns the functions that took the most time in each group, over all
// processes and threads, less those of base unless that is nil. A limit of 0 shows all.
func TopCalls(r, base *Recording, limit int) []byte {
	totals := map[callName]callSums{}
	if r.addUpCalls(totals, 1); base != nil {
		base.addUpCalls(totals, -1)
	}
	names := slices.SortedFunc(maps.Keys(totals), func(a, b callName) int {
		x, y := totals[a], totals[b]
		return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(abs(y.seconds), abs(x.seconds)),
			cmp.Compare(abs(y.count), abs(x.count)), cmp.Compare(a.function, b.function))
	})
	var text bytes.Buffer
	for len(names) > 0 {
		end := slices.IndexFunc(names, func(n callName) bool { return n.group != names[0].group })
		if end < 0 {
			end = len(names)
		}
		writeCalls(&text, names[:end], totals, limit)
		names = names[end:]
	}
	return text.Bytes()
}

func writeCalls(text *bytes.Buffer, group []callName, totals map[callName]callSums, limit int) {
	fmt.Fprintf(text, "calls: %s\n", Printable(group[0].group))
	table := tabwriter.NewWriter(text, 9, 0, 2, ' ', tabwriter.AlignRight)
	_, _ = fmt.Fprint(table, "count\terrors\tbytes\ttime\t  function\n")
	for i, name := range group {
		if i == limit && limit > 0 {
			_, _ = fmt.Fprintf(table, "\t\t\t\t  (%d more)\n", len(group)-i)
			break
		}
		sum, took := totals[name], ""
		if sum.timed {
			took = roundTime(time.Duration(sum.seconds * 1e9))
		}
		_, _ = fmt.Fprintf(table, "%d\t%s\t%s\t%s\t  %s\n", sum.count, unlessZero(sum.errors), unlessZero(sum.bytes), took, Printable(name.function))
	}
	_ = table.Flush()
}

func unlessZero(n int64) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n)
}
