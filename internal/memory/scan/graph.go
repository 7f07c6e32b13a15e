package scan

import (
	"bytes"
	"cmp"
	"encoding/binary"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
)

const (
	// Only every blocksPerMark-th block has the start of its edges noted.
	blocksPerMark = 8
	// farWord stands for all the words of a block from there on.
	farWord = 254
)

// graph is the pointers between blocks. Each is a varint of the distance to its target, with a bit for a
// disguised one, and then a byte for its place in the block. No byte is 0, which ends a block's edges.
type graph struct {
	*scan
	edges *room.Array[byte]
	marks *room.Array[uint32]
	// hashes has one of each block's contents.
	hashes *room.Array[uint16]
	// later has the pointers that other passes have found, by their source, and hasLater a bit for each such source.
	later    map[uint32][]edge
	hasLater []uint64
	// changed is the blocks that have been made since the table was.
	changed Group
}

type edge struct {
	to uint32
	// word is its place in its block.
	word        uint8
	isDisguised bool
}

func newGraph(s *scan) *graph {
	return &graph{
		scan: s, edges: room.NewArray[byte](s.room), marks: room.NewArray[uint32](s.room), hashes: room.NewArray[uint16](s.room),
		later: map[uint32][]edge{},
	}
}

// read makes a pass. The blocks of the table that it does not meet are dropped.
func (g *graph) read() {
	var from uint32
	var start, usedUpTo uint64
	var last target
	var shape evidence
	addEdge := func(at uint64, to target, words []uint64) {
		g.types.noteContainer(g.scan, to, words)
		shape.note((at-start)/8, to)
		to.isDisguised = to.isDisguised || at >= usedUpTo || g.python != nil && g.isFarInside(to, words)
		// An object that refers to itself is a ring too.
		if t := g.currentType(); t != nil && t.HasLinks() && !to.isDisguised && words[0] == start+t.Preheader {
			g.table.blocks.Items[from].flags |= isUnderLost
		}
		if to.index == from || to.index == last.index && last.isDisguised == to.isDisguised {
			return
		}
		distance := int64(to.index) - int64(from)
		value := uint64(distance<<1^distance>>63) << 1
		if to.isDisguised {
			value++
		}
		for ; value >= 0x80; value >>= 7 {
			g.edges.Append(byte(value) | 0x80)
		}
		g.edges.Append(byte(value))
		g.edges.Append(byte(min((at-start)/8, farWord) + 1))
		last = to
	}
	g.pass("Following pointers", func(p walk.Piece) {
		g.count(p)
		if from = 0; p.Kind <= walk.Doubtful {
			from = cmp.Or(g.indexOf(p.Span), g.indexOfEnlarged(p.Span))
		}
		if from == 0 {
			g.readOther(p)
			return
		}
		g.skipTo(from)
		g.begin()
		start, usedUpTo, last, shape = p.Start, g.usedUpTo(p.Span), target{}, evidence{}
		before := g.edges.Len()
		g.hashes.Append(g.eachPointerIn(p, addEdge))
		if g.edges.Len() > before {
			g.table.blocks.Items[from].flags |= hasEdges
		}
		g.edges.Append(0)
		g.types.classify(g.scan, from, p, &shape)
	}, g.roots.addIn)
	g.skipTo(g.table.blocks.Len())
	g.roots.addOutsideMemory()
	g.types.checkShapes(g)
}

// readOther takes a piece that is no block of the table.
func (g *graph) readOther(p walk.Piece) {
	if p.Kind <= walk.Doubtful {
		g.changed.Blocks, g.changed.Bytes = g.changed.Blocks+1, g.changed.Bytes+int64(p.End-p.Start)
	}
	if p.Kind != walk.Free && p.Kind != walk.Cached {
		g.eachPointerIn(p, func(_ uint64, to target, _ []uint64) { g.roots.addFromPiece(p.Kind, to) })
	}
}

func (g *graph) begin() {
	if g.hashes.Len()%blocksPerMark == 0 {
		g.marks.Append(g.edges.Len())
	}
}

func (g *graph) skipTo(index uint32) {
	for g.hashes.Len() < index {
		g.table.blocks.Items[g.hashes.Len()].class = 0
		g.begin()
		g.hashes.Append(0)
		g.edges.Append(0)
	}
}

// addLater adds a pointer that a later pass has found.
func (g *graph) addLater(from uint32, e edge) {
	const firstCost, cost = 48, 16
	if g.room.Take(cost); g.later[from] == nil {
		g.room.Take(firstCost)
	}
	if g.hasLater == nil {
		g.room.Take(int64(g.hashes.Len() / 8))
		g.hasLater = make([]uint64, g.hashes.Len()/64+1)
	}
	g.hasLater[from/64] |= 1 << (from % 64)
	g.later[from] = append(g.later[from], e)
	g.table.blocks.Items[from].flags |= hasEdges
}

// eachEdge visits the pointers of a block.
func (g *graph) eachEdge(from uint32, visit func(edge)) {
	edges := g.edges.Items[g.marks.Items[from/blocksPerMark]:]
	for range from % blocksPerMark {
		edges = edges[bytes.IndexByte(edges, 0)+1:]
	}
	for edges[0] != 0 {
		value, n := binary.Uvarint(edges)
		distance := int64(value>>2) ^ -int64(value>>1&1)
		visit(edge{uint32(int64(from) + distance), edges[n] - 1, value&1 != 0})
		edges = edges[n+1:]
	}
	if g.hasLater != nil && g.hasLater[from/64]>>(from%64)&1 != 0 {
		for _, e := range g.later[from] {
			visit(e)
		}
	}
}
