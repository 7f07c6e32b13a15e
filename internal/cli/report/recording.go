// Package report reads recorded OTLP and writes it as pprof profiles and text.
package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Recording is an input.Sink that sums up requests, which may come in any order.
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

// NewRecording returns an empty recording.
func NewRecording() *Recording {
	return &Recording{pool: newPool(), types: map[string]*sampleType{}, processes: map[string]*process{}, calls: map[callSeries]*callSpan{}}
}

func isLeak(typeName string) bool {
	return strings.Contains(typeName, string(profile.Leaked)+"_") && typeName != profile.LeakGrowth().Name
}

// IsState reports whether a type is a snapshot, and not a sum over an interval.
func IsState(typeName string) bool {
	return isLeak(typeName) || strings.Contains(typeName, string(profile.InUse)+"_") || typeName == profile.Resident().Name || isOfScan(typeName)
}

// AddMetrics takes the calls, and the gauges of each process's last snapshot.
func (r *Recording) AddMetrics(data pmetric.Metrics) error {
	for p := range points(data) {
		if !r.Filter.takesProcess(p.resource) {
			continue
		}
		when := r.Filter.place(p.StartTimestamp(), p.Timestamp())
		if p.isCall() {
			r.addCall(p, when)
		} else if (p.isGauge || p.metric == string(profile.ProcessEnds)) && when == within {
			r.processOf(p.resource).addPoint(p)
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
	if unit := d.text(p.SampleType().UnitStrindex()); unit != t.Unit {
		d.err = cmp.Or(d.err, fmt.Errorf("%s is in %s here, and was in %s before", name, unit, t.Unit))
		return
	}
	if t.Type == profile.CPU() && t.period != p.Period() {
		// Counts taken at different frequencies stand for no one amount of time.
		t.period = 0
	}
	r.start, r.end = min(cmp.Or(r.start, p.Time()), p.Time()), max(r.end, end)

	tellsSource := t.Type == profile.HeapUser.Space(profile.Allocated) || t.Type == profile.HeapUser.Space(profile.InUse)
	owner, into := r.processOf(resource), t.totals
	var latest *snapshot
	if part := partOf(name); part != "" {
		latest = owner.advance(part, end)
	}
	if t.Type != profile.Resident() {
		owner.lastProfile = max(owner.lastProfile, end)
	}
	hasLeaks := isLeak(name) && t.Unit == "bytes"
	switch {
	case !IsState(name):
	case latest != nil:
		into = intern(latest.states, name, func() samples { return samples{} })
	case hasLeaks:
		into = samples{} // Only when its leaks were first seen is of use.
	default:
		return
	}
	isOurs := text(resource.Attributes(), otlp.ProcessKey) != ""
	for _, sample := range p.Samples().All() {
		key := sampleKey{d.stack(sample.StackIndex()), d.labels(sample.AttributeIndices())}
		if !isOurs {
			key.labels = d.withOwner(key.labels, owner)
		}
		sources := key.labels.values[otlp.HeapSource]
		if tellsSource {
			r.heap.addSources(sources...)
		}
		if latest != nil && slices.Contains(sources, profile.SourceWindows) {
			latest.inWindows = true
		}
		value := valueOf(sample)
		into[key] += value
		if hasLeaks && slices.Contains(sources, profile.SourceScan) {
			// The scan was made as the interval began.
			owner.noteLeak(leakKey{name, key.stack}, p.Time(), value)
		} else if hasLeaks {
			owner.noteLeak(leakKey{name, key.stack}, end, value)
		}
	}
}

// valueOf counts 1 for each timestamp of a sample that has no values.
func valueOf(sample pprofile.Sample) (sum int64) {
	if sample.Values().Len() == 0 {
		return int64(sample.TimestampsUnixNano().Len())
	}
	for _, value := range sample.Values().All() {
		sum += value
	}
	return sum
}

// Types returns the sample types that were recorded: CPU first, resident memory last, and the others by name.
func (r *Recording) Types() []string {
	rank := map[string]int{profile.CPU().Name: -1, profile.Resident().Name: 1}
	return slices.SortedFunc(maps.Keys(r.types), func(a, b string) int { return cmp.Or(cmp.Compare(rank[a], rank[b]), cmp.Compare(a, b)) })
}

// HasSnapshots reports whether any process was heard of, even with empty heaps.
func (r *Recording) HasSnapshots() bool { return len(r.processes) > 0 }

// Span returns when its profiles begin and end. Both are zero if they do not say.
func (r *Recording) Span() (start, end time.Time) {
	if r.start == 0 {
		return start, end
	}
	return r.start.AsTime(), r.end.AsTime()
}

// Stacks returns how many distinct stacks there are.
func (r *Recording) Stacks() int { return len(r.pool.stacks) }
