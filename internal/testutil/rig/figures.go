package rig

import (
	"slices"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

// Figures is what an interval gave.
type Figures struct {
	Processes []profile.Process
	Health    profile.Health
	Length    time.Duration
}

// Where keeps the processes that keep accepts.
func (f Figures) Where(keep func(profile.Process) bool) Figures {
	f.Processes = slices.DeleteFunc(slices.Clone(f.Processes), func(p profile.Process) bool { return !keep(p) })
	return f
}

// Of keeps one process.
func (f Figures) Of(pid int) Figures {
	return f.Where(func(p profile.Process) bool { return p.PID == pid })
}

// Samples returns the samples of one type.
func (f Figures) Samples(sampleType string) (samples []profile.Sample) {
	for _, p := range f.Processes {
		for _, typed := range p.Profiles {
			if typed.Type.Name == sampleType {
				samples = append(samples, typed.Samples...)
			}
		}
	}
	return samples
}

// Functions returns the names in a stack, leaf first.
func Functions(s profile.Sample) (names []string) {
	for _, frame := range s.Stack {
		for _, line := range frame.Lines {
			names = append(names, line.Function)
		}
	}
	return names
}

// Under adds up the samples whose stacks have all the given functions.
func (f Figures) Under(sampleType string, wanted ...string) (sum int) {
	for _, s := range f.Samples(sampleType) {
		names := Functions(s)
		if !slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(names, name) }) {
			sum += int(s.Value)
		}
	}
	return sum
}

// ByLeaf adds up the samples by their innermost function.
func (f Figures) ByLeaf(sampleType string) map[string]int {
	sums := map[string]int{}
	for _, s := range f.Samples(sampleType) {
		sums[Functions(s)[0]] += int(s.Value)
	}
	return sums
}

// Cut returns the stacks that do not reach their thread's entry, and their share.
func (f Figures) Cut(sampleType string) (stacks map[string]int64, share float64) {
	stacks = map[string]int64{}
	for _, s := range f.Samples(sampleType) {
		if names := Functions(s); strings.HasPrefix(names[len(names)-1], "[truncated") {
			stacks[strings.Join(names[max(0, len(names)-4):], " < ")] += s.Value
			share += float64(s.Value)
		}
	}
	return stacks, share / float64(f.Under(sampleType))
}

// Metric adds up the data points of a metric, and reports whether there are any.
func (f Figures) Metric(name profile.MetricName) (sum float64, found bool) {
	for _, p := range f.Processes {
		for _, m := range p.Metrics {
			if m.Name == name && m.HeapKind != profile.HeapMmap {
				sum, found = sum+float64(m.Int)+m.Float, true
			}
		}
	}
	return sum, found
}

// Lost returns the causes of loss that occurred.
func (f Figures) Lost() map[string]int64 { return f.Health.Harmful() }

// Sources returns the source of each profile of allocated bytes.
func (f Figures) Sources() (sources []string) {
	for _, p := range f.Processes {
		for _, typed := range p.Profiles {
			if typed.Type.Name == "alloc_space" {
				sources = append(sources, typed.HeapSource)
			}
		}
	}
	return sources
}

// Copied returns the bytes that CUDA copied, by direction.
func (f Figures) Copied() map[string]int64 {
	copied := map[string]int64{}
	for _, p := range f.Processes {
		for _, m := range p.Metrics {
			if m.Name == profile.CUDACopied {
				copied[m.Direction] += m.Int
			}
		}
	}
	return copied
}

// The sample types of the kernel heap, and what the workload "kernel_heap" writes to a pipe.
const (
	KernelAllocated = "kernel_alloc_space"
	KernelInUse     = "kernel_inuse_space"
	KernelLeaked    = "kernel_leak_space"
	PipeBytes       = 1 << 20
)

// UnderPart adds up the samples that have a function whose name contains part.
func (f Figures) UnderPart(sampleType, part string) (sum int) {
	for _, s := range f.Samples(sampleType) {
		if slices.ContainsFunc(Functions(s), func(name string) bool { return strings.Contains(name, part) }) {
			sum += int(s.Value)
		}
	}
	return sum
}

// HasInUse reports whether the bytes in use are known.
func (f Figures) HasInUse() bool {
	_, sent := f.Metric(profile.HeapInUse)
	return sent
}

// HeapSource returns the source that the overhead gauge names.
func (f Figures) HeapSource() (source string) {
	for _, p := range f.Processes {
		for _, m := range p.Metrics {
			if m.Name == profile.HeapOverhead {
				source = m.HeapSource
			}
		}
	}
	return source
}

// Names reports whether a function holds at least 95% of what is called leaked.
func (f Figures) Names(function string) bool {
	leaked := f.Under("leak_space")
	return leaked > 0 && f.Under("leak_space", function) >= leaked*95/100
}

// Metrics returns the data points of all processes.
func (f Figures) Metrics() (all profile.Metrics) {
	for _, p := range f.Processes {
		all = append(all, p.Metrics...)
	}
	return all
}

// Regions adds up a metric by its Part, which for most is a region.
func (f Figures) Regions(name profile.MetricName) map[profile.Region]float64 {
	sums := map[profile.Region]float64{}
	for _, m := range f.Metrics() {
		if m.Name == name {
			sums[profile.Region(m.Part)] += float64(m.Int)
		}
	}
	return sums
}

// Advice returns all that a report would advise, of one process.
func (f Figures) Advice() string { return strings.Join(advice.For(f.Metrics()), "\n") }

// SamplesIn returns the samples whose stack has a function.
func (f Figures) SamplesIn(sampleType, function string) []profile.Sample {
	return slices.DeleteFunc(f.Samples(sampleType), func(s profile.Sample) bool { return !slices.Contains(Functions(s), function) })
}
