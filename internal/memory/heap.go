// Package memory keeps what is known of the heaps of processes: which blocks are live, which
// stacks allocated them, and which of those stacks leak.
//
// A source, in a package under source/, opens a Heap and feeds it. At the end of each interval
// the engine calls Heaps.Collect, which has package leak judge every heap and reports the figures.
//
// Nothing here is safe for concurrent use. The event lock guards it all.
package memory

import (
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Spec is what a source says of a heap when it opens it.
type Spec struct {
	// Name tells the heaps of one process apart, as in "malloc" or "go".
	Name string
	// Kind decides the names of its profiles. Several heaps of a process may share one.
	Kind profile.HeapKind
	// HasLifetimes is set if the source can tell which blocks are short-lived.
	HasLifetimes bool
	// Managed is set for the heap of a language's runtime.
	Managed bool
	// OfAllocator is set for that of a C allocator. Its growth is held against that of the allocator's regions.
	OfAllocator bool
	// NeedsGrowth makes it ignore `leak.require_growth: false`.
	NeedsGrowth bool
	// WhyWithheld is logged when stacks grow but get no verdict.
	WhyWithheld string
}

// Status says how far a heap's figures can be trusted. A source keeps it up to date.
type Status struct {
	// Silent leaves the heap out of the interval altogether. What it has been fed is kept for the next.
	Silent bool
	// Source and Period label the profiles.
	Source string
	Period int64
	// KnownUntil, unless it is 0, is when the presumed blocks were last seen to be live. Their ages count up to then.
	KnownUntil kernel.Time
	// Totals is the heap as a whole, which a stack's growth is held against.
	Totals leak.Totals
	// These leave out the figures that the source cannot tell, so that none reads as zero.
	// NoAllocated covers the short-lived too. A leak that has a verdict is reported in spite of NoLeaks.
	NoAllocated, NoInUse, NoLeaks bool
}

// Heap is one heap of one process.
type Heap struct {
	Status Status

	spec       Spec
	process    *process.Process
	leak       config.Leak
	shortLived config.ShortLived
	events     *eventLog
	jitOf      func(*process.Process) *process.Object

	// share pays for the memory of the sites.
	share   stack.Share
	sites   []*Site
	byStack map[stack.Stack]*history
	blocks  map[BlockID]block
	reviews
	// reported is the sums of all intervals so far.
	reported struct{ bytes, allocations, shortLived int64 }
}

// Kind returns which kind of heap it is.
func (h *Heap) Kind() profile.HeapKind { return h.spec.Kind }

// SetKind changes the profiles in which the heap is reported from now on.
func (h *Heap) SetKind(kind profile.HeapKind) { h.spec.Kind = kind }
