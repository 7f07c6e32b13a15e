package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	pprof "github.com/google/pprof/profile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Profile returns the figures of one or more sample types, with the period of the first.
// A type that ebpfprof can produce is empty if it was not recorded, since a program
// with no leak has no leak samples. Any other name is an error.
func (r *Recording) Profile(typeNames ...string) (*pprof.Profile, error) {
	result := &pprof.Profile{TimeNanos: int64(r.start), DurationNanos: int64(r.end - r.start)}
	values := map[sampleKey][]int64{}
	for column, name := range typeNames {
		t := r.types[name]
		if t == nil {
			known, ok := knownType(name)
			if !ok {
				return nil, fmt.Errorf("%q is not a sample type; the recording has %q", name, r.Types())
			}
			t = &sampleType{Type: known}
		}
		result.SampleType = append(result.SampleType, &pprof.ValueType{Type: t.Name, Unit: t.Unit})
		if column == 0 {
			result.PeriodType, result.Period = &pprof.ValueType{Type: t.PeriodType, Unit: t.PeriodUnit}, t.period
			result.DefaultSampleType = name
		}
		add := func(from samples) {
			for key, value := range from {
				intern(values, key, func() []int64 { return make([]int64, len(typeNames)) })[column] += value
			}
		}
		add(t.totals)
		for _, p := range r.processes {
			add(p.state(name))
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(values), func(a, b sampleKey) int {
		return cmp.Or(cmp.Compare(a.stack.id, b.stack.id), cmp.Compare(a.labels.id, b.labels.id))
	}) {
		result.Sample = append(result.Sample, &pprof.Sample{Location: key.stack.locations, Label: key.labels.values, Value: values[key]})
	}
	// Compact copies what the samples use, and drops the rest of the pool.
	return result.Compact(), nil
}

// Total returns the sum of a type that is a state.
func (r *Recording) Total(typeName string) (sum int64) {
	for _, p := range r.processes {
		for _, value := range p.state(typeName) {
			sum += value
		}
	}
	return sum
}

// UnderServices gives each stack its service as a root, if a profile has several. It changes p.
func UnderServices(p *pprof.Profile) *pprof.Profile {
	roots := map[string]*pprof.Location{}
	for _, sample := range p.Sample {
		roots[strings.Join(sample.Label[otlp.ServiceName], " ")] = nil
	}
	if len(roots) < 2 {
		return p
	}
	for _, service := range slices.Sorted(maps.Keys(roots)) {
		function := &pprof.Function{ID: uint64(len(p.Function) + 1), Name: cmp.Or(service, "[no service]")}
		roots[service] = &pprof.Location{ID: uint64(len(p.Location) + 1), Line: []pprof.Line{{Function: function}}}
		p.Function, p.Location = append(p.Function, function), append(p.Location, roots[service])
	}
	for _, sample := range p.Sample {
		sample.Location = append(slices.Clip(sample.Location), roots[strings.Join(sample.Label[otlp.ServiceName], " ")])
	}
	return p
}

// WithBlocks returns a type's name and, if it is one of bytes, that of its blocks.
func WithBlocks(typeName string) []string {
	if _, known := knownType(typeName); known && strings.HasSuffix(typeName, "_space") && typeName != profile.Resident().Name {
		return []string{typeName, strings.TrimSuffix(typeName, "_space") + "_objects"}
	}
	return []string{typeName}
}

// KnownTypes returns the names of the types that ebpfprof can produce.
func KnownTypes() (names []string) {
	for _, t := range knownTypes() {
		names = append(names, t.Name)
	}
	return names
}

func knownTypes() []profile.Type {
	types := []profile.Type{profile.CPU(), profile.OffCPU(), profile.Resident(), profile.LeakGrowth(), profile.HeapUser.Space(profile.ShortLived), profile.HeapUser.Objects(profile.ShortLived)}
	for _, view := range []profile.HeapView{profile.Lost, profile.Held} {
		types = append(types, profile.HeapUser.Space(view), profile.HeapUser.Objects(view))
	}
	for _, kind := range profile.HeapKinds() {
		for _, view := range []profile.HeapView{profile.Allocated, profile.InUse, profile.Leaked} {
			types = append(types, kind.Space(view), kind.Objects(view))
		}
	}
	return types
}

func knownType(name string) (profile.Type, bool) {
	types := knownTypes()
	if i := slices.IndexFunc(types, func(t profile.Type) bool { return t.Name == name }); i >= 0 {
		return types[i], true
	}
	return profile.Type{}, false
}

// NamesIn returns what r calls those services of a base that it has under another name. Either may
// have named a service after its executable, as earlier releases did.
func (r *Recording) NamesIn(base *Recording) map[string]string {
	byExecutable, services := map[string]string{}, map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(r.processes)) {
		p := r.processes[key]
		byExecutable[p.executable], services[p.service] = p.service, true
	}
	names := map[string]string{}
	for _, p := range base.processes {
		if name, found := byExecutable[p.executable]; found && !services[p.service] && (p.service == p.executable || name == p.executable) {
			names[p.service] = name
		}
	}
	return names
}

// Subtract returns p less base, which has the same types, and uses both up. Only the
// service still tells samples apart, since pids differ from run to run. names is from
// NamesIn. CPU samples are in p's period.
func Subtract(p, base *pprof.Profile, names map[string]string) (*pprof.Profile, error) {
	for _, sample := range base.Sample {
		if name, isRenamed := names[strings.Join(sample.Label[otlp.ServiceName], "")]; isRenamed {
			sample.Label[otlp.ServiceName] = []string{name}
		}
	}
	ratios := slices.Repeat([]float64{-1}, len(base.SampleType))
	if p.SampleType[0].Type == profile.CPU().Name && p.Period > 0 && base.Period > 0 {
		ratios[0] = -float64(base.Period) / float64(p.Period)
	}
	if err := base.ScaleN(ratios); err != nil {
		return nil, err
	}
	for _, sample := range slices.Concat(p.Sample, base.Sample) {
		maps.DeleteFunc(sample.Label, func(key string, _ []string) bool { return key != otlp.ServiceName })
	}
	difference, err := pprof.Merge([]*pprof.Profile{p, base})
	if err != nil {
		return nil, err
	}
	difference.Period, difference.TimeNanos, difference.DurationNanos = cmp.Or(p.Period, base.Period), p.TimeNanos, p.DurationNanos
	difference.Comments = []string{differenceComment}
	return difference, nil
}

const differenceComment = "The difference from a base recording"
