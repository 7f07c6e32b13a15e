package engine

import (
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// keptIntervals is for how many intervals without a process a service's sums are kept.
const keptIntervals = 20

// briefMerger merges by service the processes that start and end within one
// interval, which would otherwise make a series each.
type briefMerger struct {
	totals map[serviceKey]*serviceTotals
}

// serviceKey has the container too, which samples are filtered by.
type serviceKey struct{ service, container, pod string }

type serviceTotals struct {
	since   time.Time
	metrics []profile.Metric
	calls   []profile.Call
	idle    int
}

func (b *briefMerger) merge(snapshot *profile.Snapshot, in *interval) {
	var kept, merged []profile.Process
	index := map[serviceKey]int{}
	for i, p := range snapshot.Processes {
		if p.Until.IsZero() || in.processes[i].Started() < in.report.Start {
			kept = append(kept, p)
			continue
		}
		key := serviceKey{p.ServiceName, p.ContainerID, p.PodUID}
		at, ok := index[key]
		if !ok {
			at, index[key] = len(merged), len(merged)
			merged = append(merged, b.open(key, p, snapshot.Start))
		}
		absorb(&merged[at], p)
	}
	for key, totals := range b.totals {
		if at, ok := index[key]; ok {
			merged[at].Calls = profile.MergeCalls(merged[at].Calls)
			totals.metrics, totals.calls, totals.idle = slices.Clone(merged[at].Metrics), slices.Clone(merged[at].Calls), 0
			continue
		}
		totals.idle++
		if totals.idle > keptIntervals {
			delete(b.totals, key)
		}
	}
	snapshot.Processes = slices.Concat(kept, merged)
}

// open returns a service's merged process, with its sums so far.
func (b *briefMerger) open(key serviceKey, first profile.Process, start time.Time) profile.Process {
	if b.totals[key] == nil {
		b.totals[key] = &serviceTotals{since: start}
	}
	first.PID, first.Since, first.Until, first.Profiles = 0, b.totals[key].since, time.Time{}, nil
	first.Blocks, first.Events = nil, nil
	first.Metrics, first.Calls = slices.Clone(b.totals[key].metrics), slices.Clone(b.totals[key].calls)
	for i := range first.Metrics {
		if m := &first.Metrics[i]; m.Name.IsGauge() {
			m.Int, m.Float = 0, 0
		}
	}
	return first
}

func absorb(into *profile.Process, p profile.Process) {
	if into.ExecutablePath != p.ExecutablePath {
		into.ExecutableName, into.ExecutablePath = "", ""
	}
	for _, from := range p.Profiles {
		i := slices.IndexFunc(into.Profiles, func(to profile.Profile) bool {
			return to.Type == from.Type && to.Period == from.Period && to.HeapSource == from.HeapSource
		})
		if i < 0 {
			i, into.Profiles = len(into.Profiles), append(into.Profiles, profile.Profile{Type: from.Type, Period: from.Period, HeapSource: from.HeapSource})
		}
		for _, s := range from.Samples {
			s.ThreadID = 0
			into.Profiles[i].Samples = append(into.Profiles[i].Samples, s)
		}
	}
	into.Blocks, into.Events = append(into.Blocks, p.Blocks...), append(into.Events, p.Events...)
	for _, call := range p.Calls {
		call.ThreadID = 0
		into.Calls = append(into.Calls, call)
	}
	for _, from := range p.Metrics {
		// Shares of different processes' CPU time do not add up, nor do sizes at different times.
		if from.Name.IsOverhead() || from.Name.IsMemoryGauge() {
			continue
		}
		series := from
		series.Int, series.Float = 0, 0
		i := slices.IndexFunc(into.Metrics, func(to profile.Metric) bool {
			to.Int, to.Float = 0, 0
			return to == series
		})
		if i < 0 {
			i, into.Metrics = len(into.Metrics), append(into.Metrics, series)
		}
		into.Metrics[i].Int += from.Int
		into.Metrics[i].Float += from.Float
	}
}
