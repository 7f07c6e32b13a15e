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
	// Overhead is the highest that any process had, or nil if no source tells.
	Overhead *float64
}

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
	if p.metric != string(profile.HeapOverhead) {
		return
	}
	h.addSources(Printable(text(p.Attributes(), otlp.HeapSource)))
	if h.Overhead == nil || p.DoubleValue() > *h.Overhead {
		h.Overhead = new(p.DoubleValue())
	}
}
