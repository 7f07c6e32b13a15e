// Package report reads recorded OTLP and writes it as pprof profiles and text.
package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Recording is a Sink that sums up requests, which may come in any order.
//
// Types that cover an interval are added up. For types that are a state, such
// as inuse_space, it keeps each process's last snapshot. Its memory follows the
// number of distinct stacks and processes, not the number of requests.
type Recording struct {
	// Filter may be set before the first request.
	Filter Filter

	pool       pool
	types      map[string]*sampleType
	processes  map[string]*process
	calls      map[callSeries]*callSpan
	start, end pcommon.Timestamp
	heap       HeapStatus
}

type sampleType struct {
	profile.Type
	period int64
	// totals is empty for a state.
	totals samples
}

type samples map[sampleKey]int64

type sampleKey struct {
	stack  *stack
	labels *labels
}

// process holds the latest snapshot of a process. That is empty when only a
// gauge or a profile of another type has its time.
type process struct {
	time   pcommon.Timestamp
	states map[string]samples
}

// NewRecording returns an empty recording.
func NewRecording() *Recording {
	return &Recording{pool: newPool(), types: map[string]*sampleType{}, processes: map[string]*process{}, calls: map[callSeries]*callSpan{}}
}

func isLeak(typeName string) bool { return strings.Contains(typeName, string(profile.Leaked)+"_") }

func isState(typeName string) bool {
	return isLeak(typeName) || strings.Contains(typeName, string(profile.InUse)+"_")
}

// advance notes that a process had a snapshot at the given time.
// It returns the process if no later snapshot is known, and otherwise nil.
func (r *Recording) advance(key string, time pcommon.Timestamp) *process {
	p := r.processes[key]
	switch {
	case p == nil || p.time < time:
		p = &process{time: time, states: map[string]samples{}}
		r.processes[key] = p
	case p.time > time:
		return nil
	}
	return p
}

// AddMetrics takes the calls, and learns from the heap gauges when each process's last snapshot was.
func (r *Recording) AddMetrics(data pmetric.Metrics) error {
	for p := range points(data) {
		if !r.Filter.takesProcess(p.resource) {
			continue
		}
		when := r.Filter.place(p.StartTimestamp(), p.Timestamp())
		if p.isCall() {
			r.addCall(p, when)
		} else if p.isGauge && when == within {
			r.advance(p.process, p.Timestamp())
			r.heap.addGauge(p)
		}
	}
	return nil
}

// AddProfiles fails if an index points outside the request's dictionary.
func (r *Recording) AddProfiles(data pprofile.Profiles) error {
	d := newDecoder(&r.pool, data.Dictionary())
	for _, resource := range data.ResourceProfiles().All() {
		for _, scope := range resource.ScopeProfiles().All() {
			for _, p := range scope.Profiles().All() {
				r.addProfile(d, resource.Resource(), p)
			}
		}
	}
	return d.err
}

func (r *Recording) addProfile(d *decoder, resource pcommon.Resource, p pprofile.Profile) {
	end := p.Time() + pcommon.Timestamp(p.DurationNano())
	if r.Filter.place(p.Time(), end) != within || !r.Filter.takesProcess(resource) {
		return
	}
	name := d.text(p.SampleType().TypeStrindex())
	t := intern(r.types, name, func() *sampleType {
		return &sampleType{period: p.Period(), totals: samples{}, Type: profile.Type{
			Name: name, Unit: d.text(p.SampleType().UnitStrindex()),
			PeriodType: d.text(p.PeriodType().TypeStrindex()), PeriodUnit: d.text(p.PeriodType().UnitStrindex()),
		}}
	})
	if t.Type == profile.CPU() && t.period != p.Period() {
		// Counts taken at different frequencies stand for no one amount of time.
		t.period = 0
	}
	r.start, r.end = min(cmp.Or(r.start, p.Time()), p.Time()), max(r.end, end)

	tellsSource := t.Type == profile.HeapUser.Space(profile.Allocated) || t.Type == profile.HeapUser.Space(profile.InUse)
	into := t.totals
	if latest := r.advance(processKey(resource), end); isState(name) {
		if latest == nil {
			return
		}
		into = intern(latest.states, name, func() samples { return samples{} })
	}
	for _, sample := range p.Samples().All() {
		key := sampleKey{d.stack(sample.StackIndex()), d.labels(sample.AttributeIndices())}
		if tellsSource {
			r.heap.addSources(key.labels.values[otlp.HeapSource]...)
		}
		for _, value := range sample.Values().All() {
			into[key] += value
		}
	}
}

// Types returns the sample types that were recorded: CPU first, then by name.
func (r *Recording) Types() []string {
	names := slices.Sorted(maps.Keys(r.types))
	if i := slices.Index(names, profile.CPU().Name); i > 0 {
		names = slices.Insert(slices.Delete(names, i, i+1), 0, profile.CPU().Name)
	}
	return names
}

// HasSnapshots reports whether any process was heard of, even with empty heaps.
func (r *Recording) HasSnapshots() bool { return len(r.processes) > 0 }

// Stacks returns how many distinct stacks there are.
func (r *Recording) Stacks() int { return len(r.pool.stacks) }
