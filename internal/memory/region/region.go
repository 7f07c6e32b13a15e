// Package region divides a process's memory into regions, from outside and without stopping it.
// It counts pages in /proc/PID/pagemap, and tells whose they are by the shape of their mappings
// and by the headers that allocators and runtimes leave in them. docs/memory.md lists the signs.
package region

import "github.com/ebpfprof/ebpfprof/internal/profile"

// Kind is a profile.Region, with malloc's in two parts.
type Kind uint8

// The kinds.
const (
	Other Kind = iota
	// Arenas hold many small blocks of a C allocator, and each of LargeBlocks is a mapping of its own.
	Arenas
	LargeBlocks
	Managed
	Stacks
	Mapped
	Shared
	Data
	// Kinds is how many there are.
	Kinds
)

// Region returns the name that users see.
func (k Kind) Region() profile.Region {
	return [Kinds]profile.Region{
		Other: profile.RegionOther, Arenas: profile.RegionMalloc, LargeBlocks: profile.RegionMalloc, Managed: profile.RegionManaged,
		Stacks: profile.RegionStacks, Mapped: profile.RegionMapped, Shared: profile.RegionShared, Data: profile.RegionData,
	}[k]
}

// Sizes has bytes by kind.
type Sizes [Kinds]int64

// Total adds them up.
func (s *Sizes) Total() (total int64) {
	for _, bytes := range s {
		total += bytes
	}
	return total
}

// Span is a range of addresses.
type Span struct{ Start, End uint64 }

// Holds reports whether an address lies in the span.
func (s Span) Holds(address uint64) bool { return s.Start <= address && address < s.End }

func (s Span) size() int64 { return int64(s.End - s.Start) }

// Range is a mapping that was seen being made.
type Range struct {
	Span
	// Kind is Other unless the call that made it tells.
	Kind Kind
	// Unsized is set if it reaches to the end of its area, wherever that is.
	Unsized bool
}

// Use is what became of a Range.
type Use struct {
	// Kind is that of most of its Resident bytes.
	Kind     Kind
	Resident int64
	// AreaEnd is where the last mapping that it overlaps ends, or 0 if it is not mapped.
	AreaEnd uint64
}

// Block is a block of a C allocator that has a mapping to itself.
type Block struct {
	Span
	Resident int64
}

// maxBlocks bounds Layout.Blocks.
const maxBlocks = 32

// Layout is a process's memory at one moment.
type Layout struct {
	// Size is of the mappings that can be touched, and Resident of what has been.
	Resident, Size Sizes
	// Uses has an entry for each of Request.Ranges.
	Uses []Use
	// Blocks has the largest of the kind LargeBlocks.
	Blocks []Block
	// Homes has the kinds in which Request.Addresses lie.
	Homes [Kinds]bool
	// ReservesAhead is set if the allocator maps its arenas long before it needs them, so that their size says little.
	ReservesAhead bool
	// V8Pages has some addresses at which a page of V8 seems to begin.
	V8Pages []uint64
	// Landmarks is for the next Request.
	Landmarks []uint64
	// Partial is set if the process ended during the read, or time ran out. What was not read is Other.
	Partial bool
}

// Request says what to read.
type Request struct {
	Thread  int
	Program Program
	// Ranges is sorted, without overlaps.
	Ranges []Range
	// Landmarks are addresses at which something was recognised last time. They are looked at
	// even beyond where the search for headers gives up.
	Landmarks []uint64
	// Addresses is sorted. They are those of some blocks of the process's heap.
	Addresses []uint64
	// Noise is by how much the kernel's counts may be off.
	Noise int64
	// AreUnreserved says which addresses lie in mappings that were made with MAP_NORESERVE. An
	// address that it cannot tell of is left out. It may be nil.
	AreUnreserved func(thread int, addresses []uint64) map[uint64]bool
	// Visit, unless it is nil, is told of each piece that has one kind, in order.
	Visit func(Kind, Span)
}
