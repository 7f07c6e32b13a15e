package scan

import "github.com/ebpfprof/ebpfprof/internal/memory/scan/room"

// A list that grows at its head has a new head by the time that pointers are followed, and the table lacks that block.
// So what the variables point to is noted before the table is made.

// maxEarly bounds those pointers, and maxEarlyBytes what is read for them of one area.
const maxEarly, maxEarlyBytes = 1 << 16, 1 << 20

// readEarly returns the address and the value of each word, in the data of files or in the area after that, which may point to a block.
func (s *scan) readEarly() *room.Array[uint64] {
	early, m := room.NewArray[uint64](s.room), s.memory
	// Python's variables are very many, and its lists do not grow at the head.
	for i := 0; i < len(m.Areas) && s.python == nil; i++ {
		a := &m.Areas[i]
		if !a.Writable || !a.HasFile && (i == 0 || !m.Areas[i-1].HasFile || m.Areas[i-1].End != a.Start) {
			continue
		}
		for in := (Span{Start: a.Start, End: min(a.End, a.Start+maxEarlyBytes)}); len(early.Items) < 2*maxEarly; {
			at, words := m.Next(in)
			if words == nil {
				break
			}
			for j, word := range words {
				if to := m.AreaAt(word); word%8 == 0 && to != nil && !to.HasFile {
					early.Append(at + 8*uint64(j))
					early.Append(word)
				}
			}
			in.Start = at + 8*uint64(len(words))
		}
	}
	return early
}

// addEarly takes the result of readEarly, once pointers have been followed.
func (r *roots) addEarly(early *room.Array[uint64]) {
	defer early.Release()
	for i := 0; i < len(early.Items); i += 2 {
		at := early.Items[i]
		// glibc's main arena is a variable too, and points to the last word of blocks.
		if to, ok := r.table.find(early.Items[i+1]); ok && to.isExact {
			if h, _ := r.holderAt(at); h.tier == variables {
				r.addAt(at, to)
			}
		}
	}
}
