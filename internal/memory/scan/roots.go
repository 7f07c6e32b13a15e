package scan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
	"github.com/ebpfprof/ebpfprof/internal/stack/symbolize"
)

// tier says which root gets a block that several lead to. The lasting ones, which have names, come first.
type tier int

const (
	// variables point to the start of a block, and variablesInto elsewhere in one.
	variables tier = iota
	variablesInto
	mappings
	stacks
	// unsure roots may be none.
	unsure
	tiers
)

const (
	// maxHolders bounds the variables that are told apart.
	maxHolders = 1 << 15
	// maxOffset is how far into a variable the offsets of pointers are kept. It stands for all further ones too.
	maxOffset = 64 << 10
)

// ChangedHolder is the root of what only a block points to that was made or moved during the scan.
const ChangedHolder = "[a block that is new or has changed]"

// holder is a root.
type holder struct {
	name string
	tier tier
	// module is nil unless it is a variable with a symbol. That has the address in its file or in its thread-local storage.
	module      *image.Module
	address     uint64
	threadLocal bool
}

// run is pointers from one place in a root.
type run struct {
	holder, offset uint32
	// end is where they end among the targets of their tier.
	end uint32
}

// roots is the pointers to blocks from outside the blocks.
type roots struct {
	*scan
	holders []holder
	ids     map[holder]uint32
	targets [tiers]*room.Array[uint32]
	runs    [tiers]*room.Array[run]

	// storages is sorted, and storageAreas has each thread's in all.
	storages     []image.Storage
	storageAreas []Span
	// recent is the addresses of the last holder that was looked up.
	recent       Span
	recentHolder uint32
}

func newRoots(s *scan) *roots {
	r := &roots{scan: s, ids: map[holder]uint32{}, storages: s.modules.StoragesOf(s.threads)}
	for t := range tiers {
		r.targets[t], r.runs[t] = room.NewArray[uint32](s.room), room.NewArray[run](s.room)
	}
	slices.SortFunc(r.storages, func(a, b image.Storage) int { return cmp.Compare(a.Start, b.Start) })
	// The C library's record of a thread lies at the thread pointer on amd64, and below it on arm64.
	const recordBytes = 2560
	for _, t := range s.threads {
		r.storageAreas = append(r.storageAreas, Span{Start: t.ThreadPointer - recordBytes, End: t.ThreadPointer + recordBytes})
	}
	slices.SortFunc(r.storageAreas, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	return r
}

func (r *roots) idOf(h holder) uint32 {
	id, known := r.ids[h]
	if !known {
		const cost = 160
		r.room.Take(cost + int64(len(h.name)))
		id, r.holders = uint32(len(r.holders)), append(r.holders, h)
		r.ids[h] = id
	}
	return id
}

// add keeps one pointer to a block for each tier.
func (r *roots) add(id uint32, offset uint64, to target) {
	t := r.holders[id].tier
	if t == variables && (!to.isExact || to.isDisguised) {
		t = variablesInto
	}
	b := &r.table.blocks.Items[to.index]
	if b.class == 0 || b.flags&(firstRooted<<t) != 0 {
		return
	}
	b.flags |= firstRooted << t
	r.targets[t].Append(to.index)
	if offset = min(offset, maxOffset); r.holders[id].module == nil {
		offset = 0
	}
	if runs := r.runs[t].Items; len(runs) == 0 || runs[len(runs)-1].holder != id || runs[len(runs)-1].offset != uint32(offset) {
		r.runs[t].Append(run{holder: id, offset: uint32(offset)})
	}
	r.runs[t].Items[len(r.runs[t].Items)-1].end = r.targets[t].Len()
}

// addIn adds the pointers of memory that is no allocator's.
func (r *roots) addIn(s Span) {
	r.eachPointer(s, func(at uint64, to target, words []uint64) {
		r.types.noteContainer(r.scan, to, words)
		r.addAt(at, to)
	})
}

func (r *roots) addAt(address uint64, to target) {
	if r.table.blocks.Items[to.index].class == 0 {
		return
	}
	if !r.recent.Holds(address) {
		var h holder
		h, r.recent = r.holderAt(address)
		r.recentHolder = r.idOf(h)
	}
	r.add(r.recentHolder, address-r.recent.Start, to)
}

func (r *roots) addFromPiece(kind walk.Kind, to target) {
	h := holder{name: ChangedHolder, tier: stacks}
	switch kind {
	case walk.Records:
		h = holder{name: "[the allocator]", tier: mappings}
	case walk.Torn:
		h = holder{name: "[a torn part of the heap]", tier: unsure}
	}
	r.add(r.idOf(h), 0, to)
}

func (r *roots) addOutsideMemory() { r.eachOutsideMemory(r.addFromKernel) }

func (r *roots) addFromKernel(thread *image.Thread, word uint64) {
	to, ok := r.table.decode(word)
	switch {
	case !ok:
	case thread == nil:
		r.add(r.idOf(holder{name: "[an epoll set]", tier: stacks}), 0, to)
	default:
		r.add(r.idOf(holder{name: "[registers of " + nameOf(thread) + "]", tier: stacks}), 0, to)
	}
}

func nameOf(t *image.Thread) string {
	if t.Name == "" {
		return fmt.Sprint("thread ", t.ID)
	}
	return "thread " + t.Name
}

// holderAt returns the root that has an address, and addresses that it has too. Those of a variable are all its own.
func (r *roots) holderAt(address uint64) (holder, Span) {
	word := Span{Start: address, End: address + 8}
	if i, ok := spanAt(r.storages, address, func(s image.Storage) Span { return s.Span }); ok {
		return r.variableAt(r.storages[i].Module, r.storages[i].Start, word, true)
	}
	if m := r.modules.At(address); m != nil {
		return r.variableAt(m, m.Bias, word, false)
	}
	if _, ok := spanAt(r.storageAreas, address, func(s Span) Span { return s }); ok && r.stackAt(address) == nil {
		return holder{name: "[the C library's record of a thread]", tier: mappings}, word
	}
	if t := r.stackAt(address); t != nil {
		return holder{name: "[stack of " + nameOf(t) + "]", tier: stacks}, word
	}
	page := Span{Start: address, End: address | 4095}
	a := r.memory.AreaAt(address)
	switch i, ok := spanAt(r.regions, address, func(p regionPiece) Span { return p.Span }); {
	case ok && r.regions[i].kind == region.Managed:
		return holder{name: "[the managed heap]", tier: mappings}, page
	case ok:
		return holder{name: "[stack of a thread that has ended]", tier: stacks}, word
	case a != nil && a.Shared:
		return holder{name: "[shared memory]", tier: mappings}, page
	case a != nil && a.HasFile:
		return holder{name: "[mapping of " + a.Path + "]", tier: mappings}, page
	}
	return holder{name: "[an anonymous mapping]", tier: mappings}, page
}

// stackAt returns the thread whose frames have an address, or nil.
func (r *roots) stackAt(address uint64) *image.Thread {
	a := r.memory.AreaAt(address)
	if _, isStack := spanAt(r.regions, address, func(p regionPiece) Span { return p.Span }); a == nil || !isStack {
		return nil
	}
	for i := range r.threads {
		if t := &r.threads[i]; a.Start <= t.StackPointer && t.StackPointer < a.End && (address < t.ThreadPointer || t.ThreadPointer < t.StackPointer) {
			if at, _ := spanAt(r.regions, t.StackPointer, func(p regionPiece) Span { return p.Span }); at < len(r.regions) && r.regions[at].kind == region.Stacks {
				return t
			}
		}
	}
	return nil
}

// variableAt names a word that has no symbol by its address in the file.
func (r *roots) variableAt(m *image.Module, base uint64, word Span, threadLocal bool) (holder, Span) {
	v, ok := m.VariableAt(word.Start-base, threadLocal)
	switch {
	case len(r.holders) >= maxHolders:
		return holder{name: "[data of " + m.Name() + "]"}, word
	case ok:
		h := holder{name: strings.ReplaceAll(symbolize.SourceName(v.Symbol), "[abi:cxx11]", ""), module: m, address: v.Start, threadLocal: threadLocal}
		return h, Span{Start: base + v.Start, End: base + v.End}
	case threadLocal:
		return holder{name: fmt.Sprintf("%s (thread-local)+%#x", m.Name(), word.Start-base)}, word
	}
	return holder{name: fmt.Sprintf("%s+%#x", m.Name(), word.Start-base)}, word
}
