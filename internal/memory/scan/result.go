package scan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
)

// State is what a scan says of some blocks.
type State string

// The states.
const (
	// Lost blocks have no pointer to them, other than from lost ones.
	Lost State = "lost"
	Held State = "held"
	// Unknown blocks were changing, or some memory could not be read.
	Unknown State = "unknown"
)

// Result is what a scan has found. It has names of types, symbols and fields, and nothing of the heap's contents.
type Result struct {
	PID     int
	Regions region.Sizes
	Heaps   [walk.Allocators]Heap
	// Groups has each live block once, the largest group first.
	Groups []Group
	// Fates has each known block that was found, by its address.
	Fates map[uint64]Fate
	// Containers has those of Options.Watched that are.
	Containers map[uint64]Container
	// KnowsLost is false if blocks could not be told to be lost, so that none in Groups says nothing.
	KnowsLost bool
	// WasStill is set if no thread ran meanwhile.
	WasStill bool
	Passes   int
	// Notes says what is missing, and why.
	Notes []string
}

// Fate is what has become of a known block.
type Fate struct {
	// Group is an index of Groups.
	Group int
	// IsCounted is false if its allocator could not be walked. The group then does not count it, and may be empty.
	IsCounted bool
}

// Heap is the totals of one allocator. A block counts with all the bytes that the program may use.
type Heap struct {
	LiveBlocks, LiveBytes int64
	// FreeBytes has CachedBytes, which threads keep for themselves. Only ResidentFreeBytes of it is memory.
	FreeBlocks, FreeBytes, CachedBytes, ResidentFreeBytes int64
	TornBytes                                             int64
}

// Group is blocks of one type that are reached in the same way.
type Group struct {
	State State
	Type  string
	// Holder is the Root, followed by the fields that lead from it. Both are empty unless a pointer was found.
	Root, Holder string
	// Path has the steps from the root down to the blocks that point to these. For lost blocks it begins with a type
	// that nothing points to, and is empty for that one.
	Path []string
	// A group of Python's objects counts those, and has in its bytes the blocks in which they keep their items.
	Blocks, Bytes int64
	// PooledBytes is the part that lies in Python's own pools, where no probe sees it.
	PooledBytes int64
	// Parent is 1 more than the index of the group that points to it, or 0.
	Parent int
}

func compareGroups(a, b Group) int {
	return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Holder, b.Holder))
}

// Sum returns the blocks and the bytes of one state.
func (r *Result) Sum(state State) (blocks, bytes int64) {
	for _, g := range r.Groups {
		if g.State == state {
			blocks, bytes = blocks+g.Blocks, bytes+g.Bytes
		}
	}
	return blocks, bytes
}

// IsWalked reports whether some allocator's blocks have all been listed.
func (r *Result) IsWalked() bool {
	return slices.ContainsFunc(r.Heaps[:walk.Unknown], func(h Heap) bool { return h != Heap{} })
}

// count adds a piece to the totals.
func (s *scan) count(p walk.Piece) {
	// Allocators give back the pages of larger pieces.
	const leastGivenBack = 8 << 10
	h, size := &s.result.Heaps[p.Allocator], int64(p.End-p.Start)
	switch p.Kind {
	case walk.Live, walk.Doubtful:
		h.LiveBlocks, h.LiveBytes = h.LiveBlocks+1, h.LiveBytes+size
	case walk.Torn:
		h.TornBytes += size
	case walk.Cached, walk.Free:
		h.FreeBlocks, h.FreeBytes = h.FreeBlocks+1, h.FreeBytes+size
		if p.Kind == walk.Cached {
			h.CachedBytes += size
		}
		if size >= leastGivenBack {
			size = int64(s.memory.ResidentIn(p.Span))
		}
		h.ResidentFreeBytes += size
	}
}

// report gives a result the groups.
func (t *tree) report(r *Result) {
	var ids []uint32
	groups := make([]Group, len(t.groups))
	for id, g := range t.groups {
		out, parent := &groups[id], groups[g.parent]
		*out = Group{State: g.state, Type: g.name, Root: parent.Root, Holder: parent.Holder, Path: parent.Path, Blocks: g.blocks, Bytes: g.bytes, PooledBytes: g.pooledBytes}
		if g.depth == 0 {
			if g.name != string(g.state) {
				out.Root, out.Holder = g.name, g.name
			}
			continue
		}
		step := parent.Type
		if g.field != "" {
			step = step + "." + g.field
			if out.Holder != "" {
				out.Holder += "." + g.field
			}
		}
		if g.depth > 1 || parent.Holder != "" {
			out.Path = append(slices.Clip(out.Path), step)
		}
		ids = append(ids, uint32(id))
	}
	slices.SortFunc(ids, func(a, b uint32) int { return compareGroups(groups[a], groups[b]) })
	places := map[uint32]int{}
	for _, id := range ids {
		places[id], r.Groups = len(r.Groups), append(r.Groups, groups[id])
	}
	for _, id := range ids {
		if parent, hasBlocks := places[t.groups[id].parent]; hasBlocks {
			r.Groups[places[id]].Parent = parent + 1
		}
	}
	if changed := t.graph.changed; changed.Blocks > 0 {
		changed.State, changed.Type = Unknown, "blocks that were made during the scan"
		r.Groups = append(r.Groups, changed)
	}
	r.Fates = map[uint64]Fate{}
	for _, known := range t.Known {
		at, _ := t.table.find(known.Start)
		// Something else may have taken its place. An allocator adds less than a page, or a quarter.
		if id, ok := t.fates[at.index]; ok && at.isExact && t.sizeOf(at.index)-(known.End-known.Start) <= 4096+t.sizeOf(at.index)/4 {
			r.Fates[known.Start] = Fate{places[id], t.table.blocks.Items[at.index].flags&isSampled == 0}
		}
	}
	r.Containers = map[uint64]Container{}
	for _, address := range t.Watched {
		at, _ := t.table.find(address)
		if id, found := t.fates[at.index]; found && t.python != nil {
			if c, ok := t.containerAt(address, at, &t.groups[id]); ok {
				c.Group = places[id]
				r.Containers[address] = c
			}
		}
	}
}

// addNotes says what has not been walked or named.
func (s *scan) addNotes() {
	r := &s.result
	var all Heap
	for allocator, h := range r.Heaps[:walk.Unknown] {
		if all.TornBytes += h.TornBytes; walk.Allocator(allocator) != walk.Pymalloc {
			all.LiveBytes += h.LiveBytes + 16*h.LiveBlocks + h.ResidentFreeBytes
		}
	}
	note := func(format string, args ...any) { r.Notes = append(r.Notes, fmt.Sprintf(format, args...)) }
	// A running process always has some that are being changed.
	if all.TornBytes > 0 && (r.WasStill || all.TornBytes > max(1<<20, all.LiveBytes/100)) {
		note("The answer is partial: %s of the heap is torn or corrupt, and could not be divided into blocks.", humanize.IBytes(uint64(all.TornBytes)))
	}
	const others = "Only the records of glibc and jemalloc 5 can be walked. Of other allocators, `record --leaks` still says whether the blocks that it has sampled are lost."
	// jemalloc's own records can take some megabytes.
	if rest := r.Regions[region.Arenas] + r.Regions[region.LargeBlocks] - all.LiveBytes - all.TornBytes; !r.IsWalked() {
		note("No heap was found that could be walked. %s", others)
		r.KnowsLost = r.KnowsLost && r.Heaps[walk.Unknown].LiveBlocks > 0
	} else if rest > max(8<<20, all.LiveBytes/4) {
		note("The answer is partial: about %s of the malloc region could not be walked. %s", humanize.IBytes(uint64(rest)), others)
	}
	if missing := s.modules.Missing; len(missing) > 0 {
		note("Some types and holders have no names, because %d of its files could not be read, such as %s.", len(missing), missing[0])
	}
}
