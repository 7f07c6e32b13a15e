package scan

import (
	"math/bits"

	"github.com/ebpfprof/ebpfprof/internal/binary/cpython"
	"github.com/ebpfprof/ebpfprof/internal/binary/fields"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
)

const (
	// Beyond maxDepth steps from a root, or maxGroups in all, blocks are counted under the steps that there are.
	maxDepth, maxGroups = 16, 1 << 16
	// switchGroup marks an entry of a queue that is the group of the blocks after it.
	switchGroup = 1 << 31
	// checkEvery is how many blocks are followed between looks at the time.
	checkEvery = 1 << 16
)

// tree gives each block to the first root that reaches it, by the fewest steps. Its nodes are groups: the blocks
// of one type that the blocks of another group point to. A chain or a tree of one type is folded into one group.
type tree struct {
	*scan
	// fields has the DWARF of the modules whose fields are named.
	fields map[*image.Module]*fields.Types
	groups []group
	// byStep is a cache in front of byName.
	byStep   map[step]uint32
	byName   map[named]uint32
	lastStep step
	lastTo   uint32
	// ofHolder has the group of each root that has one.
	ofHolder map[uint32]uint32
	// fates has the group of each known block.
	fates map[uint32]uint32

	// now and next are blocks whose pointers are yet to be followed, and disguised is pointers that wait until last.
	now, next, disguised queue
	reached              uint32
	// These are for warm.
	warmed    []uint32
	warmedSum uint32
}

// group is a node of the tree. Group 0 is the parent of the roots.
type group struct {
	named
	state         State
	depth         int
	role          role
	blocks, bytes int64
	// pooledBytes is the part that Python's own allocator has given.
	pooledBytes int64
	// python is set if its blocks are Python's objects. What those keep outside themselves counts in its bytes.
	python *cpython.Type
	// module is that of its root, or of the class of its blocks.
	module *image.Module
}

// named is what tells a group from the others.
type named struct {
	parent uint32
	// field is the parent's that points to it, if that is known. name is a type, or that of a root.
	field, name string
	// declared is its type in some DWARF.
	types    *fields.Types
	declared fields.Type
}

// step is a pointer from a group to a block.
type step struct {
	from, offset uint32
	class        classID
	role         role
	// magnitude tells the sizes within largeClass apart.
	magnitude uint8
}

// queue is blocks, each with a group.
type queue struct {
	*room.Array[uint32]
	group uint32
}

func (q *queue) push(group, index uint32) {
	if q.group != group || len(q.Items) == 0 {
		q.group = group
		q.Append(switchGroup | group)
	}
	q.Append(index)
}

// each calls ahead, unless that is nil, with the entries that come next.
func (q *queue) each(visit func(group, index uint32), ahead func([]uint32)) {
	var group uint32
	for i := 0; i < len(q.Items); i++ {
		if ahead != nil && i%warmBatch == 0 && len(q.Items)-i >= warmBatch/16 {
			ahead(q.Items[i:min(i+warmBatch, len(q.Items))])
		}
		if entry := q.Items[i]; entry&switchGroup != 0 {
			group = entry &^ switchGroup
		} else {
			visit(group, entry)
		}
	}
	q.Reset()
}

func newTree(s *scan, types map[*image.Module]*fields.Types) *tree {
	t := &tree{
		scan: s, fields: types, groups: make([]group, 1), byStep: map[step]uint32{}, byName: map[named]uint32{},
		ofHolder: map[uint32]uint32{}, fates: map[uint32]uint32{},
		now: queue{Array: room.NewArray[uint32](s.room)}, next: queue{Array: room.NewArray[uint32](s.room)}, disguised: queue{Array: room.NewArray[uint32](s.room)},
	}
	for i := range s.table.blocks.Items {
		s.table.blocks.Items[i].flags &^= isReached
	}
	markKnown := func(address uint64) {
		if at, ok := s.table.find(address); ok {
			s.table.blocks.Items[at.index].flags |= isKnown
		}
	}
	for _, known := range s.Known {
		markKnown(known.Start)
	}
	for _, address := range s.Watched {
		markKnown(address)
	}
	return t
}

func (t *tree) release() {
	t.now.Release()
	t.next.Release()
	t.disguised.Release()
}

func (t *tree) add(g group) uint32 {
	const cost = 320
	t.room.Take(cost + int64(len(g.name)+len(g.field)))
	t.groups = append(t.groups, g)
	t.byName[g.named] = uint32(len(t.groups) - 1)
	return uint32(len(t.groups) - 1)
}

func (t *tree) rootOf(id uint32) uint32 {
	if t.ofHolder[id] == 0 {
		h := t.roots.holders[id]
		g := group{named: named{name: h.name, types: t.fields[h.module]}, state: Held, module: h.module}
		if g.types != nil {
			g.declared = g.types.OfVariable(h.address, h.threadLocal)
		}
		if h.tier == unsure {
			g.state = Unknown
		}
		t.ofHolder[id] = t.add(g)
	}
	return t.ofHolder[id]
}

// followRoots returns how many blocks it has not reached.
func (t *tree) followRoots() (left int) {
	if t.python != nil {
		for _, root := range t.python.named {
			if t.isNew(root.index) {
				t.reach(t.rootOf(root.holder), 0, root.index)
			}
		}
		t.follow(anyBlock)
	}
	for tier := range tiers {
		if tier == unsure {
			t.followDisguised()
		}
		var first uint32
		for _, run := range t.roots.runs[tier].Items {
			for _, index := range t.roots.targets[tier].Items[first:run.end] {
				if t.isNew(index) {
					t.reach(t.rootOf(run.holder), run.offset, index)
				}
			}
			first = run.end
		}
		t.follow(anyBlock)
	}
	t.followDisguised()
	for i := range t.table.blocks.Len() {
		if t.isNew(i) {
			left++
		}
	}
	return left
}

func (t *tree) isNew(index uint32) bool {
	b := t.table.blocks.Items[index]
	return b.class != 0 && b.flags&isReached == 0
}

// These say which blocks follow goes on to.
const anyBlock, onlySuspects = 0, isSuspect

func (t *tree) follow(wanted flags) {
	var from uint32
	visit := func(e edge) {
		switch {
		case !t.isNew(e.to) || t.table.blocks.Items[e.to].flags&wanted != wanted:
		case e.isDisguised && t.groups[from].state == Held:
			t.disguised.push(from, e.to)
		default:
			t.reach(from, 8*uint32(e.word), e.to)
		}
	}
	each := func(group, index uint32) {
		from = group
		t.graph.eachEdge(index, visit)
	}
	for len(t.next.Items)+len(t.now.Items) > 0 {
		t.now, t.next = t.next, t.now
		t.now.each(each, t.warm)
	}
}

func (t *tree) followDisguised() {
	t.disguised.each(func(from, index uint32) {
		if t.isNew(index) {
			t.reach(from, 8*farWord, index)
			t.follow(anyBlock)
		}
	}, nil)
}

// followRest takes the blocks that no root leads to. The lost ones come under those that nothing points to at all, and
// a ring of them under its first. A ring of Python's objects is only garbage. The others were not lost in a later pass, or could not be looked at.
func (t *tree) followRest() {
	blocks := t.table.blocks.Items
	for i := range blocks {
		if blocks[i].flags&(isSuspect|hasEdges) == isSuspect|hasEdges {
			t.graph.eachEdge(uint32(i), func(e edge) { blocks[e.to].flags |= isUnderLost })
		}
	}
	lost, unknown := t.add(group{named: named{name: string(Lost)}, state: Lost}), t.add(group{named: named{name: string(Unknown)}, state: Unknown})
	garbage := t.add(group{named: named{name: cycles}, state: Held})
	isCollected := func(index uint32) bool { return t.typeOf(index) != nil && t.typeOf(index).HasLinks() }
	for _, round := range []struct {
		under        uint32
		mask, wanted flags
	}{{lost, isSuspect | isUnderLost, isSuspect}, {garbage, isSuspect, isSuspect}, {lost, isSuspect, isSuspect}, {unknown, 0, 0}} {
		for i := 0; i < len(blocks) && (round.under != garbage || t.python != nil); i++ {
			if blocks[i].flags&round.mask == round.wanted && t.isNew(uint32(i)) && (round.under != garbage || isCollected(uint32(i))) {
				t.reach(round.under, 0, uint32(i))
				t.follow(round.wanted & onlySuspects)
			}
		}
	}
}

// reach counts a block under the group that points to it from an offset.
func (t *tree) reach(from, offset, index uint32) {
	b, size := &t.table.blocks.Items[index], t.sizeOf(index)
	b.flags |= isReached
	parent := &t.groups[from]
	s := step{from: from, class: b.class, role: b.role(), magnitude: uint8(bits.Len64(size))}
	if s.role == noRole {
		s.role = parent.role.next(uint8(offset / 8))
	}
	if parent.declared != 0 {
		s.offset = offset
	}
	if s != t.lastStep {
		to, known := t.byStep[s]
		if !known {
			if to = t.groupOf(s, size); len(t.byStep) > maxGroups {
				clear(t.byStep)
			}
			t.byStep[s] = to
		}
		t.lastStep, t.lastTo = s, to
	}
	if g := &t.groups[t.lastTo]; b.flags&isSampled == 0 {
		c := &t.types.classes[b.class]
		if g.bytes += int64(size); g.python == nil || c.object != 0 {
			g.blocks++
		}
		if c.isPooled {
			g.pooledBytes += int64(size)
		}
	}
	if b.flags&isKnown != 0 {
		t.fates[index] = t.lastTo
	}
	// The blocks in which an object keeps its items are no steps of their own, however long their chain is.
	if isStorage := t.groups[from].python != nil && t.types.classes[b.class].object == 0; b.flags&hasEdges != 0 && isStorage {
		t.now.push(t.lastTo, index)
	} else if b.flags&hasEdges != 0 {
		t.next.push(t.lastTo, index)
	}
	if t.reached++; t.reached%checkEvery == 0 {
		t.room.Check()
		if t.Progress != nil {
			t.Progress("Finding holders", float64(t.reached)/float64(t.table.blocks.Len()))
		}
	}
}

// groupOf returns the group that a step leads to, which may be new, or one that it has come through.
func (t *tree) groupOf(s step, size uint64) uint32 {
	parent, c := t.groups[s.from], t.types.classes[s.class]
	if c.size = size; parent.python != nil && c.object == 0 {
		return s.from
	}
	g := group{named: named{parent: s.from, name: t.types.nameOf(c, s.role)}, state: parent.state, depth: parent.depth + 1, role: s.role}
	t.declare(&g, &parent, c, s)
	if id, known := t.byName[g.named]; known {
		return id
	}
	for id := s.from; t.groups[id].depth > 0; id = t.groups[id].parent {
		if above := &t.groups[id]; above.name == g.name && (g.declared == 0 || above.declared == 0 || above.declared == g.declared || c.object != 0) {
			return id
		}
	}
	if parent.depth > 0 && (parent.depth >= maxDepth || len(t.groups) >= maxGroups) {
		if parent.name == furtherBlocks {
			return s.from
		}
		g.named, g.role, g.python = named{parent: s.from, name: furtherBlocks}, noRole, nil
		if id, known := t.byName[g.named]; known {
			return id
		}
	}
	return t.add(g)
}

// furtherBlocks is the type of those for which there are no more groups.
const furtherBlocks = "blocks of other types"
