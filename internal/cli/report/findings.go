package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	pprof "github.com/google/pprof/profile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

// Process is what has been found out about one. In it and its parts, a value that is not known is nil.
type Process struct {
	PID              *int     `json:"pid"`
	Service          string   `json:"service"`
	End              *string  `json:"end"`
	GrowthBytes      *int64   `json:"growth_bytes"`
	UnexplainedBytes *int64   `json:"unexplained_bytes"`
	BytesPerSecond   *int64   `json:"bytes_per_second"`
	SecondsToLimit   *int64   `json:"seconds_to_limit"`
	Regions          []Region `json:"regions"`
	LostBytes        *int64   `json:"lost_bytes"`
	Leaks            []Leak   `json:"leaks"`
	NoVerdict        *string  `json:"no_verdict"`
	Advice           []string `json:"advice"`
	// NotKnown has the reasons, by field.
	NotKnown map[string]string `json:"not_known"`

	// Name has the service and the pid. Metrics are the last ones.
	Name    string          `json:"-"`
	Metrics profile.Metrics `json:"-"`
	History []Reading       `json:"-"`
}

// Region is a part of its memory.
type Region struct {
	Kind        profile.Region `json:"kind"`
	Bytes       int64          `json:"bytes"`
	GrowthBytes *int64         `json:"growth_bytes"`
}

// Leak is one stack, or one type under its holder.
type Leak struct {
	Bytes          int64            `json:"bytes"`
	BytesPerSecond *int64           `json:"bytes_per_second"`
	Evidence       string           `json:"evidence"`
	Heap           profile.HeapKind `json:"heap"`
	Region         *string          `json:"region"`
	Type           *string          `json:"type"`
	Holder         *string          `json:"holder"`
	Goroutines     int64            `json:"goroutines,omitempty"`
	Frames         []Frame          `json:"frames"`

	// IsEstimate is set if it has been scaled up from samples.
	IsEstimate bool `json:"-"`
	// HasVerdict is false for lost blocks that have not been seen to grow.
	HasVerdict bool `json:"-"`
}

// Frame is a call, which may have been inlined.
type Frame struct {
	Function string  `json:"function"`
	File     *string `json:"file"`
	Line     *int64  `json:"line"`

	// Binary is the path of its program or library, if it has one.
	Binary  string `json:"-"`
	BuildID string `json:"-"`
}

func ifKnown(value float64, known bool) *int64 {
	if !known {
		return nil
	}
	return new(int64(value))
}

func nullIfZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// Findings returns the growth, regions and leaks of each process. Those that were killed for lack
// of memory come first, and then those that grew most.
func (r *Recording) Findings() []Process {
	processes := []Process{}
	for _, p := range r.byGrowth() {
		processes = append(processes, p.findings(r.types))
	}
	return processes
}

func (p *process) findings(types map[string]*sampleType) Process {
	m := p.metrics()
	out := Process{
		PID: nullIfZero(p.pid), Service: p.service, End: nullIfZero(string(m.End())),
		GrowthBytes: ifKnown(m.Sum(profile.MemoryChange)), UnexplainedBytes: ifKnown(m.Sum(profile.MemoryUnexplained)),
		BytesPerSecond: ifKnown(m.Sum(profile.MemoryGrowth)), SecondsToLimit: ifKnown(m.Sum(profile.MemoryTimeToLimit)),
		Leaks: p.leaks(types), NoVerdict: nullIfZero(advice.WhyNoVerdict(m)), Advice: append([]string{}, p.advice()...), NotKnown: map[string]string{},
		Name: p.String(), Metrics: m, History: p.history.inOrder(),
	}
	out.Advice = append(out.Advice, symbolAdvice(out.Leaks)...)
	for _, region := range profile.Regions() {
		if bytes, known := m.Part(profile.MemoryResident, string(region)); known {
			change, _ := m.Part(profile.MemoryChange, string(region))
			out.Regions = append(out.Regions, Region{region, int64(bytes), ifKnown(change, out.GrowthBytes != nil)})
		}
	}
	slices.SortStableFunc(out.Regions, func(a, b Region) int { return cmp.Compare(b.Bytes, a.Bytes) })

	why := "it had too few readings"
	if out.Regions == nil {
		why = "the recording has no memory metrics for it"
		out.NotKnown["regions"] = why
	}
	for field, value := range map[string]*int64{"growth_bytes": out.GrowthBytes, "unexplained_bytes": out.UnexplainedBytes, "bytes_per_second": out.BytesPerSecond} {
		if value == nil {
			out.NotKnown[field] = why
		}
	}
	if out.LostBytes = ifKnown(m.Sum(profile.HeapLost)); out.LostBytes == nil {
		out.NotKnown["lost_bytes"] = p.whyNoScan()
	}
	if out.SecondsToLimit == nil && advice.Grows(m) {
		out.NotKnown["seconds_to_limit"] = advice.WhyNoTimeToLimit(m)
	}
	if len(out.Leaks) == 0 && advice.IsTooBrief(m) {
		out.Leaks, out.NotKnown["leaks"] = nil, "it grew, but was watched too briefly for a verdict"
	}
	// Mappings may have no leak while the heap, where most leaks are, was not looked at.
	if why := p.whyUnknown(profile.HeapUser.Space(profile.Leaked).Name); why != "" {
		out.NotKnown["leaks"] = "in its heap: " + why
		if len(out.Leaks) == 0 && !p.hasOtherHeap() {
			out.Leaks = nil
		}
	}
	return out
}

func (p *process) hasOtherHeap() bool {
	return slices.ContainsFunc([]profile.HeapKind{profile.HeapKernel, profile.HeapCUDA}, func(kind profile.HeapKind) bool {
		return p.whyUnknown(kind.Space(profile.Leaked).Name) == ""
	})
}

// leaks returns those of all heaps, the largest first. The receiver gives each byte to one heap. Blocks
// that a scan has found lost are a leak too, though they need not have a verdict.
func (p *process) leaks(types map[string]*sampleType) []Leak {
	leaks, goroutines, listed := []Leak{}, p.leakedGoroutines(), map[*stack]bool{}
	add := func(kind profile.HeapKind, name string) {
		sums, largest := map[*stack]int64{}, map[*stack]sampleKey{}
		state := p.state(name)
		for key, value := range state {
			sums[key.stack] += value
			if other, known := largest[key.stack]; !known || cmp.Or(cmp.Compare(value, state[other]), cmp.Compare(other.labels.id, key.labels.id)) > 0 {
				largest[key.stack] = key
			}
		}
		for _, s := range slices.SortedFunc(maps.Keys(sums), func(a, b *stack) int { return cmp.Compare(a.id, b.id) }) {
			if listed[s] && isOfScan(name) {
				continue
			}
			leak := newLeak(kind, largest[s], sums[s])
			leak.Goroutines, listed[s] = goroutines[s], true
			sources := largest[s].labels.values[otlp.HeapSource]
			leak.IsEstimate, leak.HasVerdict = types[name].period > 1 || slices.Contains(sources, profile.SourceWindows), !isOfScan(name)
			if first := p.firstLeaks[leakKey{name, s}]; first != nil {
				seconds := p.parts[kind].time.AsTime().Sub(first.time.AsTime()).Seconds()
				// A scan's figure is as old as the scan.
				if age, _ := p.parts[kind].metrics.Sum(profile.HeapScanAge); slices.Contains(sources, profile.SourceScan) {
					seconds -= age
				}
				leak.BytesPerSecond = ifKnown(float64(leak.Bytes-first.bytes)/seconds, seconds > 0 && (leak.Bytes != first.bytes || !slices.Contains(sources, profile.SourceScan)))
			}
			leaks = append(leaks, leak)
		}
	}
	for _, kind := range profile.HeapKinds() {
		add(kind, kind.Space(profile.Leaked).Name)
	}
	add(profile.HeapUser, profile.HeapUser.Space(profile.Lost).Name)
	slices.SortStableFunc(leaks, func(a, b Leak) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return leaks
}

func newLeak(kind profile.HeapKind, of sampleKey, bytes int64) Leak {
	e := evidenceOf(of.labels.values)
	leak := Leak{Bytes: bytes, Evidence: cmp.Or(string(e.State), "growing"), Heap: kind, Type: nullIfZero(e.Type), Holder: nullIfZero(e.Holder)}
	leak.Frames, leak.Region = framesOf(of.stack.locations)
	if e.State != "" {
		leak.Region = new(string(profile.RegionMalloc))
	}
	// Where the stack is not known, the frames are the type and the path to it.
	if len(leak.Frames) > 0 && leak.Frames[0].Function == e.Type && of.stack.locations[0].Mapping == nil {
		leak.Frames = []Frame{}
	}
	return leak
}

// framesOf takes a root frame that names a region off the stack.
func framesOf(locations []*pprof.Location) (frames []Frame, region *string) {
	frames = []Frame{}
	for _, location := range locations {
		file := cmp.Or(location.Mapping, &pprof.Mapping{})
		for _, line := range location.Line {
			name := line.Function.Name
			if slices.ContainsFunc(profile.Regions(), func(r profile.Region) bool { return r.Frame() == name }) {
				region = new(strings.Trim(name, "[]"))
			} else {
				frames = append(frames, Frame{name, nullIfZero(line.Function.Filename), nullIfZero(line.Line), file.File, file.BuildID})
			}
		}
	}
	return frames, region
}
