package memory

import (
	"slices"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Env is what a source is given.
type Env struct {
	probe.Env
	Heaps *Heaps
	// SourceOf returns the value of heap.source that a process's main heap is to be measured by,
	// or "" for none. It needs the event lock, and its answer changes only before an Update.
	SourceOf func(*process.Process) string
	// MayProbe reports whether heap.attach lets a process have uprobes now. The same holds of its answer.
	MayProbe func(*process.Process) bool
}

// Options configures Heaps.
type Options struct {
	Leak       config.Leak
	ShortLived config.ShortLived
	StackLimit *stack.Limit
	Log        *zap.Logger
	// JITOf, unless it is nil, is stack.Resolver's.
	JITOf func(*process.Process) *process.Object
	// ListBlocks and ListEvents ask for probe.Figures' Blocks and Events.
	ListBlocks, ListEvents bool
}

// Heaps is the heaps of all processes, by process and name.
type Heaps struct {
	options   Options
	byProcess map[*process.Process][]*Heap
	// events is nil unless they are listed.
	events  *eventLog
	notices probe.Notices
}

// NewHeaps returns an empty set.
func NewHeaps(o Options) *Heaps {
	hs := &Heaps{options: o, byProcess: map[*process.Process][]*Heap{}, notices: probe.Notices{Log: o.Log}}
	if o.ListEvents {
		hs.events = &eventLog{}
	}
	return hs
}

// Open returns the process's heap of that name, which is Silent if it is new. It lasts until
// Discard, or until the first Collect after the process has ended.
func (hs *Heaps) Open(p *process.Process, spec Spec) *Heap {
	for _, h := range hs.byProcess[p] {
		if h.spec.Name == spec.Name {
			return h
		}
	}
	h := &Heap{
		Status: Status{Silent: true},
		spec:   spec, process: p, leak: hs.options.Leak, events: hs.events, jitOf: hs.options.JITOf,
		share:   stack.Share{Limit: hs.options.StackLimit},
		byStack: map[stack.Stack]*history{},
		blocks:  map[BlockID]block{},
	}
	if spec.NeedsGrowth {
		// Its blocks are no allocations of the program's, so they are not listed either.
		h.leak.RequireGrowth, h.events = true, nil
	}
	if spec.HasLifetimes {
		h.shortLived = hs.options.ShortLived
	}
	hs.byProcess[p] = append(hs.byProcess[p], h)
	return h
}

// Of returns the heaps of a process, in the order in which they were opened.
func (hs *Heaps) Of(p *process.Process) []*Heap { return slices.Clone(hs.byProcess[p]) }

// OfAllocator returns the heap of a process's C allocator, or nil if that is not measured.
func (hs *Heaps) OfAllocator(p *process.Process) *Heap {
	for _, h := range hs.byProcess[p] {
		if h.spec.OfAllocator && !h.Status.Silent {
			return h
		}
	}
	return nil
}

// Discard drops a heap without reporting it.
func (hs *Heaps) Discard(h *Heap) {
	h.share.ReleaseAll()
	hs.byProcess[h.process] = slices.DeleteFunc(hs.byProcess[h.process], func(other *Heap) bool { return other == h })
}

// Collect ends the interval of every heap that is not Silent, and adds its figures to r.
// The sources have brought each Status up to date in their own Collect.
func (hs *Heaps) Collect(r *probe.Report) {
	for p, heaps := range hs.byProcess {
		for _, h := range heaps {
			if !h.Status.Silent {
				hs.collect(h, r)
			}
			if p.Ended != 0 {
				h.share.ReleaseAll()
			} else {
				r.Health.LiveBlocks += int64(h.Len())
			}
		}
		if p.Ended != 0 {
			delete(hs.byProcess, p)
		}
	}
	hs.events.collect(r)
}

func (hs *Heaps) collect(h *Heap, r *probe.Report) {
	figures, now := r.For(h.process), r.EndOf(h.process)
	end := h.EndInterval
	if r.Early {
		end = h.endEarly
	}
	last := end(now)
	h.report(figures, last)
	if hs.options.ListBlocks {
		h.listBlocks(figures, last, now)
	}
	if why := h.spec.WhyWithheld; h.outlook.Withheld > 0 && why != "" {
		hs.notices.About(why, h.process).Info(why)
	}
}
