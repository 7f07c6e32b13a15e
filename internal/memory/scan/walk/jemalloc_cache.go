package walk

import "sort"

// Each thread has an array of bins among its own variables, one for each size class, of three words. Their
// lists lie one after another. A list keeps the addresses that it has given out, so it must not be scanned.
const (
	binWords = 3
	// leastBins in a row are taken for such an array. There are 36 or more.
	leastBins = 30
	// maxListBytes bounds one list, and leastStacks is less than all of a thread's take.
	maxListBytes, leastStacks = 1 << 15, 8 * leastBins
)

// bin is the room of one list, and the part of it that is filled.
type bin struct{ room, filled Span }

// binOf53 reads one of jemalloc 5.3: its top, a counter, and the low 16 bits of a mark and of both ends.
func binOf53(words []uint64, previous uint64) (b bin, ok bool) {
	top, full, empty := words[0], uint16(words[2]>>16), uint16(words[2]>>32)
	end := top + uint64(empty-uint16(top))
	b = bin{Span{Start: end - uint64(empty-full), End: end}, Span{Start: top, End: end}}
	return b, empty != full && b.room.Start <= top && (previous == 0 || b.room.Start == previous)
}

// binOf52 reads one of 5.0 to 5.2: a mark and a count, a counter, and its end.
func binOf52(words []uint64, previous uint64) (b bin, ok bool) {
	mark, count, end := int32(words[0]), int32(words[0]>>32), words[2]
	b.filled = Span{Start: end - 8*uint64(count), End: end}
	b.room = Span{Start: previous, End: end}
	if previous == 0 {
		b.room.Start = b.filled.Start - 8
	}
	return b, count >= 0 && mark >= -1 && mark <= count && b.room.Start <= b.filled.Start && b.room.Start < end
}

// addCached finds the bins in one thread's storage.
func (j *jemalloc) addCached(storage Span) {
	words := make([]uint64, (storage.End-storage.Start)/8)
	j.memory.PeekAll(words, storage.Start)
	for i := range words {
		for _, read := range []func([]uint64, uint64) (bin, bool){binOf53, binOf52} {
			if bins := j.binsAt(words[i:], read); bins != nil {
				j.stacks = append(j.stacks, Span{Start: bins[0].room.Start, End: bins[len(bins)-1].room.End})
				for _, b := range bins {
					for at := b.filled.Start; at < b.filled.End && j.cached.Len() < maxCached; at += 8 {
						j.cached.Append(j.memory.Peek(at) &^ 1)
					}
				}
				return
			}
		}
	}
}

// binsAt returns nil unless the words begin with an array of bins.
func (j *jemalloc) binsAt(words []uint64, read func([]uint64, uint64) (bin, bool)) (bins []bin) {
	// Until 5.3, some other fields lie between the bins of small and of large blocks.
	const maxBetween = 32
	var previous uint64
	for skipped := 0; len(words) >= binWords && skipped < maxBetween; {
		b, ok := read(words, previous)
		switch {
		case ok && b.room.End%8 == 0 && b.filled.Start%8 == 0 && b.room.End-b.room.Start <= maxListBytes &&
			(previous != 0 || j.extentAt(b.room.End) != nil || j.isWritable(b.room) && j.bases.add(b.room.End)):
			bins, previous, words, skipped = append(bins, b), b.room.End, words[binWords:], 0
		case len(bins) < leastBins:
			return nil
		default:
			words, skipped = words[1:], skipped+1
		}
	}
	if len(bins) < leastBins {
		return nil
	}
	return bins
}

// stacksIn returns those of the threads' lists that begin in a span.
func (j *jemalloc) stacksIn(s Span) []Span {
	from := sort.Search(len(j.stacks), func(i int) bool { return j.stacks[i].Start >= s.Start })
	to := sort.Search(len(j.stacks), func(i int) bool { return j.stacks[i].Start >= s.End })
	return j.stacks[from:to]
}
