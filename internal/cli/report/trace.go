package report

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"
)

// Trace is an input.Sink that turns the call metrics into Chrome's trace events. Requests may
// come in any order, so it keeps the sums of each data point until it is written.
type Trace struct {
	// Filter may be set before the first request.
	Filter Filter

	series map[callSeries]map[pcommon.Timestamp]callSums
	// snapshots has the times at which each process was heard of.
	snapshots map[string]map[pcommon.Timestamp]bool
	hasCalls  bool
}

// NewTrace returns an empty trace.
func NewTrace() *Trace {
	return &Trace{series: map[callSeries]map[pcommon.Timestamp]callSums{}, snapshots: map[string]map[pcommon.Timestamp]bool{}}
}

// AddProfiles implements input.Sink.
func (*Trace) AddProfiles(pprofile.Profiles) error { return nil }

// AddMetrics implements input.Sink.
func (t *Trace) AddMetrics(data pmetric.Metrics) error {
	for p := range points(data) {
		when := t.Filter.place(p.StartTimestamp(), p.Timestamp())
		if when == after || !t.Filter.takesProcess(p.resource) {
			continue
		}
		intern(t.snapshots, p.process, func() map[pcommon.Timestamp]bool { return map[pcommon.Timestamp]bool{} })[p.Timestamp()] = true
		if p.isCall() {
			t.hasCalls = t.hasCalls || when == within
			history := intern(t.series, p.callSeries(), func() map[pcommon.Timestamp]callSums { return map[pcommon.Timestamp]callSums{} })
			history[p.Timestamp()] = history[p.Timestamp()].with(p)
		}
	}
	return nil
}

// IsEmpty reports whether there are no calls that the filter takes.
func (t *Trace) IsEmpty() bool { return !t.hasCalls }

type traceEvent struct {
	Phase    string `json:"ph"`
	Name     string `json:"name"`
	Category string `json:"cat,omitempty"`
	// ID keeps counters of one name apart: viewers tell them only by process, name and id.
	ID           string         `json:"id,omitempty"`
	PID          int64          `json:"pid"`
	TID          int64          `json:"tid"`
	Microseconds int64          `json:"ts"`
	Args         map[string]any `json:"args"`
}

// Write writes a counter event at the start of each interval, with its count and its
// time in seconds. A counter keeps its value until the next, so zeroes end each series.
func (t *Trace) Write(w io.Writer) error {
	out, separator := bufio.NewWriter(w), "{\"traceEvents\":[\n"
	write := func(e traceEvent) {
		// Only a number that is not finite could fail, and with leaves those out.
		text, _ := json.Marshal(e)
		_, _ = out.WriteString(separator + string(text))
		separator = ",\n"
	}
	var process string
	var snapshots []pcommon.Timestamp
	for _, s := range slices.SortedFunc(maps.Keys(t.series), compareSeries) {
		if s.process != process {
			process, snapshots = s.process, slices.Sorted(maps.Keys(t.snapshots[s.process]))
			write(traceEvent{Phase: "M", Name: "process_name", PID: s.pid, TID: s.pid, Args: map[string]any{"name": s.service}})
		}
		t.writeSeries(s, snapshots, write)
	}
	_, _ = out.WriteString("\n]}\n")
	return out.Flush()
}

func (t *Trace) writeSeries(s callSeries, snapshots []pcommon.Timestamp, write func(traceEvent)) {
	event := traceEvent{Phase: "C", Name: s.function, Category: s.group, ID: s.group, PID: s.pid, TID: cmp.Or(s.tid, s.pid)}
	if s.tid != 0 {
		event.ID = fmt.Sprint(s.group, " ", s.tid)
	}
	counter := func(at pcommon.Timestamp, sums callSums) {
		event.Microseconds, event.Args = int64(at/1000), map[string]any{"count": sums.count}
		if sums.timed {
			event.Args["time"] = sums.seconds
		}
		write(event)
	}
	times := slices.Sorted(maps.Keys(t.series[s]))
	// A series appears with its first call, so that came after the snapshot before.
	start, earlier := s.since, callSums{}
	if i, _ := slices.BinarySearch(snapshots, times[0]); i > 0 {
		start = snapshots[i-1]
	}
	for _, end := range times {
		if t.Filter.place(s.since, end) == within {
			counter(start, t.series[s][end].since(earlier))
		}
		start, earlier = end, t.series[s][end]
	}
	if t.Filter.place(s.since, start) == within {
		counter(start, callSums{timed: earlier.timed})
	}
}
