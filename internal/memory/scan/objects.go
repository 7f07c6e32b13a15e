package scan

import (
	"cmp"
	"fmt"

	"github.com/ebpfprof/ebpfprof/internal/binary/cpython"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/python"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
)

// This file joins a scan with what package python knows of Python's objects.

const (
	// cycles is the holder of objects that only refer to each other.
	cycles = "[cycles that the garbage collector has not freed]"
	// maxModules bounds Python's.
	maxModules = 1 << 15
)

// objects is the state of a scan of Python.
type objects struct {
	*python.Heap
	// ids has the index in types.objects of each type.
	ids     map[*cpython.Type]uint32
	modules []uint64
	// current is what the piece that a pass is at has in it.
	current python.Object
	// listEnds has where the items of each list end that has much room left, by where they begin.
	listEnds map[uint64]uint64
	// named is the roots that come before all others.
	named []namedRoot
}

type namedRoot struct{ holder, index uint32 }

// begin prepares the first pass.
func (s *scan) begin(known []Span) {
	s.walker, s.types, s.python = walk.New(s.memory, known), newTypes(s.modules, s.room), nil
	heap, err := python.Open(s.memory, s.modules)
	if err != nil {
		s.result.Notes = append(s.result.Notes, fmt.Sprintf("Python's objects are not listed: %v.", err))
	} else if heap != nil {
		s.python = &objects{Heap: heap, ids: map[*cpython.Type]uint32{}, listEnds: map[uint64]uint64{}}
		s.walker.WalkPython(heap.PoolBytes)
	}
}

// identify is called for each piece of a pass. An object that Python keeps for reuse counts as free.
func (s *scan) identify(p *walk.Piece) {
	if s.python == nil {
		return
	}
	if s.python.current = (python.Object{}); p.Kind <= walk.Doubtful {
		s.python.current = s.python.Identify(p.Span)
	}
	if s.python.current.IsDead {
		p.Kind, s.python.current = walk.Cached, python.Object{}
	}
}

// currentType returns nil unless the piece that a pass is at has an object in it.
func (s *scan) currentType() *cpython.Type {
	if s.python == nil {
		return nil
	}
	return s.python.current.Type
}

// noteList follows identify in the first pass.
func (s *scan) noteList(block Span) {
	const leastRoom, cost = 32, 48
	t := s.currentType()
	if t == nil || t.Kind != cpython.List {
		return
	}
	field := func(at uint64) uint64 { return s.memory.Ahead(block.Start + t.Preheader + at) }
	if length, items := field(cpython.ListLengthAt), field(cpython.ListItemsAt); field(cpython.ListRoomAt) >= length+leastRoom {
		s.room.Take(cost)
		s.python.listEnds[items] = items + 8*length
	}
}

// usedUpTo returns where the part of the current block begins that may have only what an earlier one has left there.
// A pointer from there holds a block only if nothing else does.
func (s *scan) usedUpTo(block Span) uint64 {
	switch t := s.currentType(); {
	case t != nil && t.Kind == cpython.Scalar:
		return block.Start
	case t != nil && (t.HasFixedSize() || t.Kind == cpython.Wrapper):
		return block.Start + t.Preheader + t.Size
	case t == nil && s.python != nil:
		return cmp.Or(s.python.listEnds[block.Start], block.End)
	}
	return block.End
}

// isFarInside reports a pointer beyond where an object can begin. Python has few such, and malloc leaves many behind.
func (s *scan) isFarInside(to target, words []uint64) bool {
	const maxPreheader = 32
	if to.isExact || to.isDisguised {
		return false
	}
	before, _ := s.table.find(words[0] - maxPreheader - 8)
	return before.index == to.index
}

// objectIn returns the index in types.objects of the Python object in the current block, or 0.
func (s *scan) objectIn(block Span) uint32 {
	t := s.currentType()
	if t == nil {
		return 0
	}
	if t.Kind == cpython.Module && len(s.python.modules) < maxModules {
		s.python.modules = append(s.python.modules, block.Start+t.Preheader)
	}
	if s.python.ids[t] == 0 {
		s.python.ids[t], s.types.objects = uint32(len(s.types.objects)), append(s.types.objects, object{name: t.Name, python: t})
	}
	return s.python.ids[t]
}

// eachReference is eachPointer for a block with an object in it. It leaves out the garbage collector's links, and weak references.
func (s *scan) eachReference(block Span, t *cpython.Type, visit func(at uint64, to target, words []uint64)) (hash uint16) {
	rest := Span{Start: block.Start + t.Preheader, End: block.End}
	if t.Preheader > cpython.LinkBytes {
		hash = s.eachPointer(Span{Start: block.Start, End: rest.Start - cpython.LinkBytes}, visit)
	}
	if t.Kind == cpython.Weak {
		// Its type is left out with its target. Something else holds that.
		rest.Start += cpython.WeakTargetAt + 8
	}
	return hash + s.eachPointer(rest, visit)
}

// typeOf returns nil unless a block has a living Python object.
func (s *scan) typeOf(index uint32) *cpython.Type {
	return s.types.objects[s.types.classes[s.table.blocks.Items[index].class].object].python
}

// findNames follows the pass that has named the blocks.
func (s *scan) findNames() {
	if s.python == nil {
		return
	}
	blockAt := func(address uint64) (b python.Block) {
		if to, ok := s.table.find(address); ok {
			b.Type, b.IsLarge = s.typeOf(to.index), s.sizeOf(to.index) > maxClassSize
		}
		return b
	}
	s.python.Holders(s.python.modules, blockAt, func(name string, object uint64) {
		to, _ := s.table.find(object)
		s.python.named = append(s.python.named, namedRoot{s.roots.idOf(holder{name: name}), to.index})
		if kind := s.typeOf(to.index).Kind; name != python.Program && (kind == cpython.List || kind == cpython.Dict) {
			s.catchUp(to.index, object, kind)
		}
	})
}

// catchUp gives a container its items, if it has moved them to a new block during the scan.
func (s *scan) catchUp(index uint32, container uint64, kind cpython.Kind) {
	storage, hasEdge := s.python.Storage(container, kind), false
	if at, ok := s.table.find(storage); ok && at.isExact && s.sizeOf(at.index) > 0 {
		s.graph.eachEdge(index, func(e edge) { hasEdge = hasEdge || e.to == at.index })
	}
	if hasEdge {
		return
	}
	add := func(item uint64) {
		if to, ok := s.table.find(item); ok {
			s.graph.addLater(index, edge{to: to.index})
		}
	}
	for item := range s.python.Items(container, kind) {
		add(item)
	}
	if kind == cpython.Dict {
		for key := range s.python.Entries(container) {
			add(key)
		}
	}
}

// Container is a Python list, or the table of a dict.
type Container struct {
	// Group is an index of Groups.
	Group int
	// Length counts its items. Slots is the size of a dict's table, and 0 for a list.
	Length, Slots uint64
}

// containerAt is given the group of the block that an address lies in.
func (t *tree) containerAt(address uint64, at target, g *group) (c Container, ok bool) {
	if own := t.typeOf(at.index); own != nil {
		return Container{Length: t.python.Length(address)}, own.Kind == cpython.List
	}
	keys, ok := t.python.Keys(address)
	return Container{Length: keys.Used, Slots: keys.Slots}, ok && at.isExact && g.python != nil && g.python.Kind == cpython.Dict
}
