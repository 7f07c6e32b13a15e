// Package report reads recorded OTLP and writes it as pprof profiles and text.
package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	pprof "github.com/google/pprof/profile"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Recording is a Sink that sums up requests, which may come in any order.
//
// Types that cover an interval are added up. For types that are a state, such
// as inuse_space, it keeps each process's last snapshot. Its memory follows the
// number of distinct stacks and processes, not the number of requests.
type Recording struct {
	pool       pool
	types      map[string]*sampleType
	processes  map[string]*process
	start, end pcommon.Timestamp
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

// sorted returns the samples in order of first appearance. They point into the pool.
func (s samples) sorted() []*pprof.Sample {
	var result []*pprof.Sample
	for _, key := range slices.SortedFunc(maps.Keys(s), func(a, b sampleKey) int {
		return cmp.Or(cmp.Compare(a.stack.id, b.stack.id), cmp.Compare(a.labels.id, b.labels.id))
	}) {
		result = append(result, &pprof.Sample{Location: key.stack.locations, Label: key.labels.values, Value: []int64{s[key]}})
	}
	return result
}

// process holds the latest snapshot of a process. That is empty when only a
// gauge or a profile of another type has its time.
type process struct {
	time   pcommon.Timestamp
	states map[string]samples
}

// NewRecording returns an empty recording.
func NewRecording() *Recording {
	return &Recording{pool: newPool(), types: map[string]*sampleType{}, processes: map[string]*process{}}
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

// AddMetrics learns from the heap gauges when each process's last snapshot was.
func (r *Recording) AddMetrics(data pmetric.Metrics) error {
	for p := range points(data) {
		if p.isGauge {
			r.advance(p.process, p.Timestamp())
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
	end := p.Time() + pcommon.Timestamp(p.DurationNano())
	r.start, r.end = min(cmp.Or(r.start, p.Time()), p.Time()), max(r.end, end)

	into := t.totals
	if latest := r.advance(processKey(resource), end); isState(name) {
		if latest == nil {
			return
		}
		into = intern(latest.states, name, func() samples { return samples{} })
	}
	for _, sample := range p.Samples().All() {
		key := sampleKey{d.stack(sample.StackIndex()), d.labels(sample.AttributeIndices())}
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

// Profile returns the figures of one sample type. A type that ebpfprof can
// produce gives an empty profile if it was not recorded, since a program with
// no leak has no leak samples. Any other name is an error.
func (r *Recording) Profile(typeName string) (*pprof.Profile, error) {
	t := r.types[typeName]
	if t == nil {
		known, ok := knownType(typeName)
		if !ok {
			return nil, fmt.Errorf("%q is not a sample type; the recording has %q", typeName, r.Types())
		}
		t = &sampleType{Type: known}
	}
	values := samples{}
	maps.Copy(values, t.totals)
	for _, p := range r.processes {
		for key, value := range p.states[typeName] {
			values[key] += value
		}
	}

	result := &pprof.Profile{Sample: values.sorted()}
	result.SampleType = []*pprof.ValueType{{Type: t.Name, Unit: t.Unit}}
	result.PeriodType = &pprof.ValueType{Type: t.PeriodType, Unit: t.PeriodUnit}
	result.Period = t.period
	result.TimeNanos, result.DurationNanos = int64(r.start), int64(r.end-r.start)
	// Compact copies what the samples use, and drops the rest of the pool.
	return result.Compact(), nil
}

func knownType(name string) (profile.Type, bool) {
	types := []profile.Type{profile.CPU(), profile.OffCPU()}
	for _, kind := range []profile.HeapKind{profile.HeapUser, profile.HeapMmap, profile.HeapKernel, profile.HeapCUDA, profile.HeapCUDAHost} {
		for _, view := range []profile.HeapView{profile.Allocated, profile.ShortLived, profile.InUse, profile.Leaked} {
			types = append(types, kind.Space(view), kind.Objects(view))
		}
	}
	if i := slices.IndexFunc(types, func(t profile.Type) bool { return t.Name == name }); i >= 0 {
		return types[i], true
	}
	return profile.Type{}, false
}
