package scan

// A scan spends most of its time waiting for memory, as each pointer leads somewhere else in its tables. A CPU can
// wait for many places at once, but only in a loop that does little else. These loops read what is about to be needed,
// and keep its sum, so that the compiler does not drop them.

// warmBatch is how many blocks' pointers are followed at once.
const warmBatch = 256

// warm reads what find and sizeOf will for some words.
func (t *table) warm(words []uint64) {
	in, pages, starts, blocks := t.largest, t.pages.Items, t.starts.Items, t.blocks.Items
	found := t.warmed[:0]
	for _, word := range words {
		if in.Holds(word) {
			found = append(found, uint64(in.pageAt(word))<<pageBits|word%(1<<pageBits))
		}
	}
	var sum uint64
	for _, at := range found {
		p, next := pages[at>>pageBits], pages[min(int(at>>pageBits)+1, len(pages)-1)]
		guess := uint64(p.before) + uint64(next.before-p.before)*(at%(1<<pageBits))>>pageBits
		sum += starts[max(p.starts, 1)-1][0] + uint64(blocks[min(int(guess), len(blocks)-1)].class)
	}
	t.warmed, t.warmedSum = found, sum
}

// warm reads what following the pointers of some entries of a queue will.
func (t *tree) warm(entries []uint32) {
	marks, edges, blocks := t.graph.marks.Items, t.graph.edges.Items, t.table.blocks.Items
	var sum uint32
	for _, entry := range entries {
		if entry&switchGroup == 0 {
			at := int(marks[entry/blocksPerMark])
			sum += uint32(edges[at]) + uint32(edges[min(at+63, len(edges)-1)])
		}
	}
	targets := t.warmed[:0]
	for _, entry := range entries {
		// A large array would push the rest out of the cache again.
		if entry&switchGroup == 0 && len(targets) < 8*warmBatch {
			t.graph.eachEdge(entry, func(e edge) {
				if len(targets) < 8*warmBatch {
					targets = append(targets, e.to)
				}
			})
		}
	}
	for _, index := range targets {
		sum += uint32(blocks[index].flags)
	}
	t.warmed, t.warmedSum = targets, sum
}
