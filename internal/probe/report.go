package probe

import (
	"math"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Report gathers the figures of one interval, before their stacks are named.
type Report struct {
	Start, End kernel.Time
	// Early is set if the interval was cut short for a fresh snapshot. No verdict changes then.
	Early     bool
	Processes map[*process.Process]*Figures
	Health    *profile.Health
}

// Figures is one process's part of a Report.
type Figures struct {
	Profiles []*Profile
	Metrics  profile.Metrics
	Calls    []profile.Call
	// Blocks and Events are empty unless they were asked for.
	Blocks, Events []Block
}

// Block is a profile.Block whose stack is not named yet.
type Block struct {
	Heap          profile.HeapKind
	Address, Size uint64
	Time          kernel.Time
	Freed, Leaked bool
	Stack         stack.Stack
}

// Profile is a profile.Profile whose Values are yet to be named, and added to its Samples.
type Profile struct {
	profile.Profile
	Values []Value
	// IsManaged is set if its blocks lie in the heap of a runtime, and its HeapSource does not say so.
	IsManaged bool
}

// Value is a figure charged to a place.
type Value struct {
	stack.Place
	Value    int64
	Evidence profile.Evidence
}

// For returns the figures of p.
func (r *Report) For(p *process.Process) *Figures {
	if r.Processes[p] == nil {
		r.Processes[p] = &Figures{}
	}
	return r.Processes[p]
}

// EndOf returns when the interval ended for p.
func (r *Report) EndOf(p *process.Process) kernel.Time {
	if p.Ended != 0 {
		return p.Ended
	}
	return r.End
}

// AddProfile returns a new, empty profile of the process.
func (f *Figures) AddProfile(t profile.Type, period int64, heapSource string) *Profile {
	p := &Profile{Profile: profile.Profile{Type: t, Period: period, HeapSource: heapSource}}
	f.Profiles = append(f.Profiles, p)
	return p
}

// Add charges an estimate to a place, and returns it as it was rounded.
func (p *Profile) Add(place stack.Place, estimate float64) int64 {
	value := int64(math.Round(estimate))
	if value > 0 {
		p.Values = append(p.Values, Value{Place: place, Value: value})
	}
	return value
}

// AddToMetric makes one data point for all of a process's heaps of one kind.
func (f *Figures) AddToMetric(name profile.MetricName, kind profile.HeapKind, value int64) {
	for i := range f.Metrics {
		if m := &f.Metrics[i]; m.Name == name && m.HeapKind == kind {
			m.Int += value
			return
		}
	}
	f.Metrics = append(f.Metrics, profile.Metric{Name: name, HeapKind: kind, Int: value})
}
