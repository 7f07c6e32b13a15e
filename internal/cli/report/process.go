package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// wholeMemory is the part that has the figures of a process's memory as a whole.
const wholeMemory profile.HeapKind = "memory"

// process holds the last snapshot of each part of a process: of each kind of heap, and of its whole memory.
type process struct {
	key, service, executable string
	pid                      int
	parts                    map[profile.HeapKind]*snapshot
	// hasGauges is false in a recording without metrics. A heap that is empty then leaves no trace,
	// so the time of the last profile of any type says whether its snapshot is out of date.
	hasGauges   bool
	lastProfile pcommon.Timestamp
	// firstLeaks has each leak as it was first reported.
	firstLeaks map[leakKey]*firstLeak
	history    history
}

type snapshot struct {
	time    pcommon.Timestamp
	states  map[string]samples
	metrics profile.Metrics
	// inWindows is set if the heap was sampled in windows.
	inWindows bool
}

type leakKey struct {
	typeName string
	stack    *stack
}

type firstLeak struct {
	time  pcommon.Timestamp
	bytes int64
}

func (r *Recording) processOf(resource pcommon.Resource) *process {
	key := processKey(resource)
	return intern(r.processes, key, func() *process {
		return &process{
			key: key, pid: pidOf(resource), service: boundedText(serviceOf(resource)),
			executable: boundedText(text(resource.Attributes(), otlp.ExecutableName)),
			parts:      map[profile.HeapKind]*snapshot{},
		}
	})
}

// pidOf returns 0 if there is none. Samples need not have the pid, but our key always ends in it. Other producers have an attribute.
func pidOf(resource pcommon.Resource) int {
	_, owner, _ := strings.Cut(text(resource.Attributes(), otlp.ProcessKey), "/")
	pid, _ := strconv.Atoi(cmp.Or(owner, text(resource.Attributes(), otlp.ProcessPID)))
	return pid
}

func serviceOf(resource pcommon.Resource) string {
	return cmp.Or(text(resource.Attributes(), otlp.ServiceName), text(resource.Attributes(), otlp.ExecutableName))
}

// advance notes that a part had a snapshot at the given time. It returns that, or nil if a later one is known.
func (p *process) advance(part profile.HeapKind, time pcommon.Timestamp) *snapshot {
	switch s := p.parts[part]; {
	case s == nil || s.time < time:
		p.parts[part] = &snapshot{time: time, states: map[string]samples{}}
	case s.time > time:
		return nil
	}
	return p.parts[part]
}

// partOf returns the part that a sample type is of, or "" if it is none.
func partOf(typeName string) profile.HeapKind {
	if typeName == profile.Resident().Name {
		return wholeMemory
	}
	for _, kind := range []profile.HeapKind{profile.HeapMmap, profile.HeapKernel, profile.HeapCUDAHost, profile.HeapCUDA} {
		if strings.HasPrefix(typeName, string(kind)+"_") {
			return kind
		}
	}
	if IsState(typeName) || strings.HasPrefix(typeName, string(profile.Allocated)+"_") {
		return profile.HeapUser
	}
	return ""
}

// addPoint takes in a gauge, or a count of ends.
func (p *process) addPoint(from point) {
	m := profile.Metric{
		Name: profile.MetricName(from.metric), Int: from.IntValue(), Float: from.DoubleValue(),
		HeapKind: profile.HeapKind(text(from.Attributes(), "ebpfprof.heap.kind")), HeapSource: text(from.Attributes(), otlp.HeapSource),
	}
	for _, key := range otlp.PartKeys() {
		m.Part = cmp.Or(m.Part, boundedText(text(from.Attributes(), key)))
	}
	if math.IsNaN(m.Float) || math.IsInf(m.Float, 0) {
		return
	}
	p.hasGauges = true
	if m.Name == profile.MemoryResident {
		p.history.add(from.Timestamp().AsTime(), profile.Region(m.Part), m.Int)
	}
	part := cmp.Or(m.HeapKind, wholeMemory)
	if m.Name.IsOverhead() {
		// It is sent whatever the probes can tell, so it also outdates the mappings that they followed.
		part = profile.HeapUser
		p.advance(profile.HeapMmap, from.Timestamp())
	}
	if s := p.advance(part, from.Timestamp()); s != nil && len(s.metrics) < maxPoints {
		s.metrics, s.inWindows = append(s.metrics, m), s.inWindows || m.HeapSource == profile.SourceWindows
	}
}

// maxPoints is far more than the receiver sends of a part at once.
const maxPoints = 256

func (p *process) noteLeak(key leakKey, time pcommon.Timestamp, bytes int64) {
	if p.firstLeaks == nil {
		p.firstLeaks = map[leakKey]*firstLeak{}
	}
	switch first := p.firstLeaks[key]; {
	case first == nil || time < first.time:
		p.firstLeaks[key] = &firstLeak{time, bytes}
	case time == first.time:
		first.bytes += bytes
	}
}

// state returns the last samples of a type that is a state.
func (p *process) state(typeName string) samples {
	s := p.parts[partOf(typeName)]
	if s == nil || !p.hasGauges && s.time < p.lastProfile {
		return nil
	}
	return s.states[typeName]
}

// metrics returns the last points of all parts.
func (p *process) metrics() (all profile.Metrics) {
	for _, part := range slices.Sorted(maps.Keys(p.parts)) {
		all = append(all, p.parts[part].metrics...)
	}
	return all
}

// whyUnknown returns "" if a type that is a state was measured in the last snapshot, though it may be empty.
func (p *process) whyUnknown(typeName string) string {
	if isOfScan(typeName) {
		if len(p.state(typeName)) > 0 {
			return ""
		}
		return p.whyNoScan()
	}
	part, gauge := partOf(typeName), profile.HeapInUse
	if isLeak(typeName) {
		gauge = profile.HeapLeaked
	} else if part == wholeMemory {
		gauge = profile.MemoryResident
	}
	s, user := p.parts[part], p.parts[profile.HeapUser]
	var sent bool
	if s != nil {
		_, sent = s.metrics.Sum(gauge)
	}
	inWindows := user != nil && user.inWindows && (part == profile.HeapUser || part == profile.HeapMmap)
	switch {
	case sent || len(p.state(typeName)) > 0:
		return ""
	case inWindows && gauge == profile.HeapInUse:
		return "it was too busy for full tracing, and sampling windows cannot tell what is in use"
	case s != nil && !p.hasGauges:
		return ""
	case inWindows && part == profile.HeapUser:
		return "it was too busy for full tracing, and sampling windows had too few samples so far"
	case s != nil && part == profile.HeapUser && s.metrics.HeapSource() != "":
		return "its probes were off, or that was not asked for"
	}
	return "that was not recorded for it"
}

func (p *process) String() string {
	name := cmp.Or(p.service, "a process")
	if p.pid == 0 {
		return name
	}
	return fmt.Sprintf("%s (pid %d)", name, p.pid)
}

// byGrowth returns the processes that have a snapshot of anything. Those that were killed for
// lack of memory come first, and then those that grew most.
func (r *Recording) byGrowth() (sorted []*process) {
	rank := map[*process]float64{}
	for _, p := range r.processes {
		if m := p.metrics(); len(p.parts) > 0 {
			sorted = append(sorted, p)
			rank[p], _ = m.Sum(profile.MemoryChange)
			if m.End() == profile.EndOOMKill {
				rank[p] = math.Inf(1)
			}
		}
	}
	slices.SortFunc(sorted, func(a, b *process) int {
		return cmp.Or(cmp.Compare(rank[b], rank[a]), cmp.Compare(a.pid, b.pid), cmp.Compare(a.key, b.key))
	})
	return sorted
}

// Gaps says what is not known of a type. known is false if it is a state that was measured for no process.
// reasons has a line for each process that it is not known for.
func (r *Recording) Gaps(typeName string) (known bool, reasons []string) {
	if !IsState(typeName) {
		return true, nil
	}
	processes, part := r.byGrowth(), partOf(typeName)
	known = slices.ContainsFunc(processes, func(p *process) bool { return p.whyUnknown(typeName) == "" })
	for _, p := range processes {
		// Every process has a heap of its own, but few have a GPU's, say.
		isExpected := !known || p.parts[part] != nil || part == profile.HeapUser && p.parts[wholeMemory] != nil
		if why := p.whyUnknown(typeName); why != "" && isExpected {
			reasons = append(reasons, fmt.Sprintf("%v: %s", p, why))
		} else if why == "" && p.lacksCHeap(typeName) {
			reasons = append(reasons, fmt.Sprintf("%v: its C heap, which was too busy for full tracing. Only its Go heap is shown", p))
		}
	}
	return known, reasons
}
