package probe

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// maxEvents bounds the journal of one interval.
const maxEvents = 1 << 20

// Block is a profile.Block whose stack is not named yet.
type Block struct {
	Heap          profile.HeapKind
	Address, Size uint64
	Time          kernel.Time
	Freed, Leaked bool
	Stack         stack.Stack
}

// Journal keeps the allocations and frees of an interval. It is used under the event
// lock. A nil Journal keeps nothing.
type Journal struct {
	events map[*process.Process][]Block
	count  int
	lost   int64
}

// Allocated notes the allocation of a sample.
func (j *Journal) Allocated(p *process.Process, heap profile.HeapKind, s kernel.Sample, at stack.Stack) {
	j.add(p, Block{Heap: heap, Address: s.Address, Size: s.Size, Time: s.Time(), Stack: at})
}

// Freed notes the free of a block whose allocation was recorded.
func (j *Journal) Freed(p *process.Process, heap profile.HeapKind, address, size uint64, at kernel.Time) {
	j.add(p, Block{Heap: heap, Address: address, Size: size, Time: at, Freed: true})
}

func (j *Journal) add(p *process.Process, event Block) {
	switch {
	case j == nil:
	case j.count == maxEvents:
		j.lost++
	case j.events == nil:
		j.events, j.count = map[*process.Process][]Block{p: {event}}, 1
	default:
		j.events[p], j.count = append(j.events[p], event), j.count+1
	}
}

// Collect moves the events to a report.
func (j *Journal) Collect(r *Report) {
	if j == nil {
		return
	}
	for p, events := range j.events {
		r.For(p).Events = events
	}
	j.events, j.count = nil, 0
	r.Health.Lost["traced_event"] = j.lost
}
