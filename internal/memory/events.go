package memory

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// maxEvents bounds the log of one interval.
const maxEvents = 1 << 20

// eventLog keeps the single allocations and frees of an interval, for `record --trace-allocations`.
// A nil eventLog keeps nothing.
type eventLog struct {
	events map[*process.Process][]probe.Block
	count  int
	lost   int64
}

// LogAllocation lists an allocation without counting it. Allocate does both.
func (h *Heap) LogAllocation(id BlockID, size uint64, at *Site) {
	h.events.add(h.process, probe.Block{Heap: h.spec.Kind, Address: id.Address, Size: size, Time: id.Born, Stack: at.Stack()})
}

// LogFree lists a free without ending a block. Free does both.
func (h *Heap) LogFree(address, size uint64, at kernel.Time) {
	h.events.add(h.process, probe.Block{Heap: h.spec.Kind, Address: address, Size: size, Time: at, Freed: true})
}

func (l *eventLog) add(p *process.Process, event probe.Block) {
	switch {
	case l == nil:
	case l.count == maxEvents:
		l.lost++
	case l.events == nil:
		l.events, l.count = map[*process.Process][]probe.Block{p: {event}}, 1
	default:
		l.events[p], l.count = append(l.events[p], event), l.count+1
	}
}

// collect moves the events to a report.
func (l *eventLog) collect(r *probe.Report) {
	if l == nil {
		return
	}
	for p, events := range l.events {
		r.For(p).Events = events
	}
	l.events, l.count = nil, 0
	r.Health.Lost["traced_event"] = l.lost
}
