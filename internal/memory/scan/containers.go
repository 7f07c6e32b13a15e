package scan

import "math"

// This file recognises the standard containers of C++, as libstdc++ lays them out.

// shape is what a block's own links say.
type shape uint8

const (
	noShape shape = iota
	// listNode has the next and the previous.
	listNode
	// treeNode has a colour, its parent and two children.
	treeNode
)

// shapeSamples is how many blocks of a class are checked for links that lead back.
const shapeSamples = 16

func (s shape) name(hasCXX bool) string {
	switch {
	case s == listNode && hasCXX:
		return "std::list node"
	case s == listNode:
		return "list node"
	case s == treeNode && hasCXX:
		return "std::map node"
	case s == treeNode:
		return "tree node"
	}
	return ""
}

// payload returns the words at which a node's value may begin. That of a map follows its key.
func (s shape) payload() []uint64 {
	switch s {
	case listNode:
		return []uint64{2}
	case treeNode:
		return []uint64{4, 5, 8}
	}
	return nil
}

// evidence is the blocks to whose start the first words of a block point, or 0.
type evidence [4]uint32

func (e *evidence) note(word uint64, to target) {
	if word < uint64(len(e)) && to.isExact && !to.isDisguised {
		e[word] = to.index
	}
}

// shape goes by neighbours of about the same size. glibc makes a block a little larger rather than leave a sliver.
func (e *evidence) shape(s *scan, index uint32, word func(uint64) uint64) shape {
	if *e == (evidence{}) {
		return noShape
	}
	size := s.sizeOf(index)
	isPeer := func(i uint64) bool { return e[i] != 0 && e[i] != index && s.sizeOf(e[i])+16-size <= 32 }
	// The ends of a list and the root of a tree point to the container, which can be anywhere.
	isLink := func(i uint64) bool { return isPeer(i) || word(i)%8 == 0 && s.memory.AreaAt(word(i)) != nil }
	isChild := func(i uint64) bool { return word(i) == 0 || isPeer(i) }
	switch {
	case size > 32 && uint32(word(0)) <= 1 && (isPeer(1) || isPeer(2) || isPeer(3)) && isLink(1) && isChild(2) && isChild(3):
		return treeNode
	case (isPeer(0) || isPeer(1)) && isLink(0) && isLink(1):
		return listNode
	}
	return noShape
}

// checkShapes takes its shape from each class whose links do not lead back.
func (t *types) checkShapes(g *graph) {
	for id, samples := range t.samples {
		agree := 0
		for _, index := range samples {
			leadsBack := false
			g.eachEdge(index, func(out edge) {
				if out.word < uint8(len(evidence{})) && g.sizeOf(out.to) <= maxClassSize {
					g.eachEdge(out.to, func(back edge) {
						leadsBack = leadsBack || back.to == index && back.word < uint8(len(evidence{})) && (t.classes[id].shape == treeNode || out.word+back.word <= 1)
					})
				}
			})
			if leadsBack {
				agree++
			}
		}
		if 2*agree < len(samples) {
			t.classes[id].shape, t.classes[id].object = noShape, 0
		}
	}
}

// role is what the container that points to a block says of it.
type role uint8

const (
	noRole role = iota
	stringBuffer
	vectorBuffer
	hashBuckets
	hashNode
	dequeIndex
	dequeBuffer
)

func (r role) String() string {
	return [...]string{"", "std::string buffer", "std::vector buffer", "std::unordered_map buckets", "std::unordered_map node", "std::deque index", "std::deque buffer"}[r]
}

// next returns the role of a block that has none, given that of the one that points to it with a word.
func (r role) next(word uint8) role {
	switch {
	case r == hashBuckets, r == hashNode && word == 0:
		return hashNode
	case r == dequeIndex:
		return dequeBuffer
	}
	return noRole
}

// noteContainer looks whether a pointer to a block is the first of the words of a container.
func (t *types) noteContainer(s *scan, to target, words []uint64) {
	if !t.hasCXX || !to.isExact || to.isDisguised || len(words) < 3 {
		return
	}
	// fills reports whether a block is what the allocator would give for so many bytes.
	fills := func(index uint32, bytes uint64) bool {
		size := s.sizeOf(index)
		return bytes > 0 && bytes <= size && size-bytes <= 32+size/4
	}
	set := func(index uint32, r role) {
		b := &s.table.blocks.Items[index]
		b.flags = b.flags&(1<<roleShift-1) | flags(r)<<roleShift
	}
	const maxCount, leastString = 1 << 40, 16
	first := words[0]
	switch {
	// Its buckets, their number, its first node, the number of those, and the most that a bucket may have.
	case len(words) >= 5 && uint32(words[4]) == math.Float32bits(1) && words[1] < maxCount && words[3] <= words[1] && fills(to.index, 8*words[1]):
		set(to.index, hashBuckets)
		if node, ok := s.table.find(words[2]); ok && node.isExact {
			set(node.index, hashNode)
		}
	// Its start, its end and the end of its room.
	case first <= words[1] && words[1] <= words[2] && words[2]-first < maxCount && fills(to.index, words[2]-first):
		set(to.index, vectorBuffer)
	// Its characters, their number and the room for them.
	case words[1] <= words[2] && words[2] >= leastString && words[2] < maxCount && fills(to.index, words[2]+1):
		set(to.index, stringBuffer)
	// Its index and the size of that. Then its first item, the ends of that one's buffer, and where the index has the buffer.
	case len(words) >= 6 && words[1] < maxCount && words[5]-first < 8*words[1] && words[3] <= words[2] && words[2] < words[4] && fills(to.index, 8*words[1]):
		set(to.index, dequeIndex)
		if buffer, ok := s.table.find(words[3]); ok && buffer.isExact {
			set(buffer.index, dequeBuffer)
		}
		if len(words) >= 8 {
			if buffer, ok := s.table.find(words[7]); ok && buffer.isExact {
				set(buffer.index, dequeBuffer)
			}
		}
	}
}
