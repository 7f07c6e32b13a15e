package report

import (
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// HeapStatus says how the heaps of processes were measured.
type HeapStatus struct {
	// Measured is set even if the heaps gave no sample.
	Measured bool
	// Sources is sorted.
	Sources []string
	// Overhead is the highest share of its CPU time that probes cost any process. IdleOverhead
	// is the highest share of a core, of those that were so nearly idle that the first says
	// little. Each is nil if there is no such process.
	Overhead, IdleOverhead *float64

	// halves has the processes of which one of the two gauges of overhead has been read.
	halves map[processID]float64
}

// processID tells apart the processes of one request.
type processID struct {
	resource string
	pid      int64
}

// A process is nearly idle if the floor allows it more than the default share of its CPU time does.
const usualOverhead, nearlyIdle = 0.02, 0.25

// Heap returns the status of the heaps so far.
func (r *Recording) Heap() HeapStatus { return r.heap }

func (h *HeapStatus) addSources(sources ...string) {
	for _, source := range sources {
		if i, known := slices.BinarySearch(h.Sources, source); !known {
			h.Sources = slices.Insert(h.Sources, i, source)
		}
	}
}

func (h *HeapStatus) addGauge(p point) {
	h.Measured = h.Measured || text(p.Attributes(), "ebpfprof.heap.kind") == string(profile.HeapUser)
	if !profile.MetricName(p.metric).IsOverhead() {
		return
	}
	h.addSources(Printable(text(p.Attributes(), otlp.HeapSource)))
	id := processID{p.process, integer(p.Attributes(), otlp.ProcessPID)}
	other, paired := h.halves[id]
	switch {
	case !paired && h.halves == nil:
		h.halves = map[processID]float64{id: p.DoubleValue()}
	case !paired:
		h.halves[id] = p.DoubleValue()
	case p.metric == string(profile.HeapOverhead):
		h.addOverhead(id, p.DoubleValue(), other)
	default:
		h.addOverhead(id, other, p.DoubleValue())
	}
}

func (h *HeapStatus) addOverhead(id processID, ofCPUTime, ofCore float64) {
	delete(h.halves, id)
	highest, value := &h.Overhead, ofCPUTime
	if ofCPUTime > usualOverhead && ofCore/ofCPUTime < nearlyIdle {
		highest, value = &h.IdleOverhead, ofCore
	}
	if *highest == nil || value > **highest {
		*highest = &value
	}
}

// lacksCHeap reports whether a type that is known of a Go program leaves out its C heap, of
// which sampling windows cannot tell what is in use.
func (p *process) lacksCHeap(typeName string) bool {
	user := p.parts[profile.HeapUser]
	return partOf(typeName) == profile.HeapUser && !isLeak(typeName) && user != nil && user.inWindows
}
