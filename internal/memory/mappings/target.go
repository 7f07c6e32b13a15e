package mappings

import (
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// These label the profiles: of the stacks that make mappings, and of those that fill large blocks.
const (
	Source       = "syscalls"
	SourceFaults = "faults"
)

// A range's Tag is a region.Kind, and these flags.
const (
	// unsized is a segment of shared memory whose size has yet to be looked up.
	unsized = 1 << (8 + iota)
	// runtimesOwn is memory of the JVM for classes, code or its collector, which grows as it warms up.
	runtimesOwn
	kindMask = unsized - 1
)

// Target is the mappings that one process has made while it was followed. It needs the event lock.
type Target struct {
	tracer  *Tracer
	process *process.Process
	// sizes has the mappings by the size of their addresses, and is never reported. mapped and large have
	// what each stack's mappings hold in memory, the latter those of large blocks. A leak must grow in both.
	sizes         memory.Ranges
	mapped, large residentHeap
	// filled has the large blocks again, by the stacks that fill them.
	filled     residentHeap
	containers containers
	hasLeak    bool
	// WantsFaults is set by the caller while large blocks are filling.
	WantsFaults bool

	// held is as of the last Measured, and changed is set if there have been events since its Survey.
	held    map[Owner]holding
	changed bool
	// growing has the stacks whose mappings keep growing in number or size.
	growing map[stack.Stack]bool
}

// Owner is a stack, and the kind of memory that its mappings are.
type Owner struct {
	Stack stack.Stack
	Kind  region.Kind
}

func newTarget(t *Tracer, p *process.Process) *Target {
	open := func(name string) *memory.Heap {
		return t.env.Heaps.Open(p, memory.Spec{Name: name, Kind: profile.HeapMmap, NeedsGrowth: true})
	}
	resident := func(name string) residentHeap { return residentHeap{Heap: open(name), sites: map[Owner]*memory.Site{}} }
	return &Target{
		tracer: t, process: p, sizes: memory.Ranges{Heap: open("mapped sizes")},
		mapped: resident("mapped memory"), large: resident("large blocks"), filled: resident("filled blocks"),
	}
}

func (t *Target) heaps() []*memory.Heap {
	return []*memory.Heap{t.sizes.Heap, t.mapped.Heap, t.large.Heap, t.filled.Heap}
}

func (t *Target) discard() {
	// The heaps of a process that has ended go by themselves, after their last report.
	if t.process.Ended == 0 {
		for _, h := range t.heaps() {
			t.tracer.env.Heaps.Discard(h)
		}
	}
}

func (t *Target) handle(s kernel.Sample) {
	if s.Event.Kind == bpf.SharedEventKindEVENT_PAGE_FAULT {
		resolved := t.withoutLibc(t.tracer.env.Stacks.Resolve(t.process, s, "faults", false))
		t.containers.addFault(fault{s.Time(), *kernel.Payload[uint64](s), stack.Stack(resolved)})
		return
	}
	t.changed = true
	switch s.Event.Kind {
	case bpf.SharedEventKindEVENT_SYSCALL_UNMAP:
		gone := kernel.Payload[bpf.SharedUnmapping](s)
		t.sizes.Unmap(gone.Address, gone.Size, s.Time(), s.Time())
	case bpf.SharedEventKindEVENT_SYSCALL_MOVE:
		moved := kernel.Payload[bpf.SharedMapping](s)
		t.sizes.Move(moved.MovedFrom, moved.Address, moved.Size, s.Time())
	default:
		made := kernel.Payload[bpf.SharedNewMapping](s)
		resolved, tag := t.describe(s, made.Use)
		r := memory.Range{Start: made.Address, End: made.Address + made.Size, Born: s.Time(), Weight: float64(made.Weight), Tag: tag}
		t.sizes.Put(r, s.Time(), t.sizes.Site(resolved, stack.Thread{}))
	}
}

// withoutLibc returns a stack from where it entered the C library.
func (t *Target) withoutLibc(resolved []byte) []byte {
	for o := range t.process.Objects() {
		if o.IsNamed("libc") || o.IsNamed("libpthread") || o.IsNamed("ld-musl-x86_64") || o.IsNamed("ld-musl-aarch64") {
			resolved = stack.TrimLeaf(resolved, o)
		}
	}
	return resolved
}

// describe returns the stack of a call, and the Tag of its range.
func (t *Target) describe(s kernel.Sample, use bpf.SharedMappingUse) (resolved []byte, tag uint32) {
	resolved = t.withoutLibc(t.tracer.env.Stacks.ResolveStopped(t.process, s, "mappings"))
	var caller region.Traits
	for o := range t.process.Objects() {
		if stack.HasLeafIn(resolved, o) {
			caller = region.TraitsByName(o)
		}
	}
	switch {
	case use == bpf.SharedMappingUseMAPPING_STACK:
		tag = uint32(region.Stacks)
	case use == bpf.SharedMappingUseMAPPING_SEGMENT:
		tag = unsized
	case caller&region.JVM != 0:
		tag = runtimesOwn
	case caller&(region.Unreserving|region.Tcmalloc) != 0:
		tag = uint32(region.Arenas)
	}
	return resolved, tag
}

// HasChanged reports whether mappings have come or gone since the last Survey.
func (t *Target) HasChanged() bool { return t.changed }

// Survey is the mappings at one moment.
type Survey struct {
	// Ranges is for a region.Request.
	Ranges []region.Range

	at     kernel.Time
	made   []memory.Range
	stacks []stack.Stack
}

// Survey returns the mappings whose memory is to be measured. That also finds those whose end was lost.
func (t *Target) Survey() Survey {
	t.changed = false
	s := Survey{at: kernel.Now()}
	for r, site := range t.sizes.All() {
		s.Ranges = append(s.Ranges, region.Range{Span: region.Span{Start: r.Start, End: r.End}, Kind: region.Kind(r.Tag & kindMask), Unsized: r.Tag&unsized != 0})
		s.made, s.stacks = append(s.made, r), append(s.stacks, site.Stack())
	}
	return s
}

// Measured takes in what has become of the mappings of a Survey.
func (t *Target) Measured(s Survey, layout *region.Layout) {
	t.held = map[Owner]holding{}
	t.containers.observe(layout.Blocks)
	probed := t.probedMappings()
	var claimed [region.Kinds]float64
	for i, use := range layout.Uses {
		r := s.made[i]
		switch {
		case use.AreaEnd == 0:
			t.sizes.Unmap(r.Start, r.End-r.Start, s.at, s.at)
		case r.Tag&unsized != 0 && use.AreaEnd > r.End:
			t.sizes.Move(r.Start, r.Start, use.AreaEnd-r.Start, s.at)
		}
		if use.Resident > 0 && hasCreator(use.Kind) {
			owner := Owner{s.stacks[i], use.Kind}
			h := t.held[owner]
			h.bytes, h.mappings = h.bytes+r.Weight*float64(use.Resident), h.mappings+r.Weight
			h.excused = h.excused || r.Tag&runtimesOwn != 0 || probed[r.Start]
			if use.Kind == region.LargeBlocks {
				h.spans = append(h.spans, region.Span{Start: r.Start, End: r.End})
			}
			t.held[owner] = h
			claimed[use.Kind] += r.Weight * float64(use.Resident)
		}
	}
	// Estimates may come to more than there is.
	for owner, h := range t.held {
		h.bytes *= min(1, float64(layout.Resident[owner.Kind])/claimed[owner.Kind])
		t.held[owner] = h
	}
}

// hasCreator is false for an arena. The stack that maps one only happened to need the next block,
// and says nothing of those that fill it.
func hasCreator(kind region.Kind) bool {
	return kind == region.LargeBlocks || kind == region.Stacks || kind == region.Mapped || kind == region.Shared
}

// WithCreators adds up the kinds of memory whose mappings get stacks.
func WithCreators(sizes *region.Sizes) (sum int64) {
	for kind, bytes := range sizes {
		if hasCreator(region.Kind(kind)) {
			sum += bytes
		}
	}
	return sum
}

// probedMappings returns the addresses of the mappings that heap.mmap follows, and judges.
func (t *Target) probedMappings() map[uint64]bool {
	probed := map[uint64]bool{}
	for _, h := range t.tracer.env.Heaps.Of(t.process) {
		if h.Kind() == profile.HeapMmap && !slices.Contains(t.heaps(), h) && !h.Status.Silent {
			for id := range h.Blocks() {
				probed[id.Address] = true
			}
		}
	}
	return probed
}

// Held returns the bytes in memory of each stack's mappings.
func (t *Target) Held() map[Owner]float64 {
	held := map[Owner]float64{}
	for owner, h := range t.held {
		held[owner] = h.bytes
	}
	// A block from before has no stack that mapped it, but may have one that fills it.
	for _, b := range t.containers.blocks {
		if b.filler != "" && !t.sizes.Holds(b.Start) {
			held[Owner{b.filler, region.LargeBlocks}] += float64(b.Resident)
		}
	}
	return held
}
