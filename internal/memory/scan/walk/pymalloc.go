package walk

const (
	poolHeaderBytes = 48
	// Python gives blocks up to largestPooled from pools, in steps of poolStep.
	poolStep, largestPooled = 16, 512
)

// pymalloc is Python's allocator of small blocks. Each of its pools has a header, and blocks of one size.
// Nothing that is exported leads to the pools, so they are recognised by their headers.
type pymalloc struct {
	*Walker
	poolBytes uint64
	words     []uint64
	isFree    []bool
}

// WalkPython makes a Walker look for Python's pools, of the given size.
func (w *Walker) WalkPython(poolBytes uint64) {
	w.python = &pymalloc{w, poolBytes, make([]uint64, poolBytes/8), make([]bool, poolBytes/poolStep)}
}

// pool is a header.
type pool struct {
	// size is that of its blocks. carved counts those that have ever been given out or put on its free list.
	size, carved, inUse, firstFree uint64
}

func (p *pymalloc) parse(header []uint64) (_ pool, ok bool) {
	size, next, last := (header[4]>>32+1)*poolStep, header[5]&0xffffffff, header[5]>>32
	if size > largestPooled || last+size != p.poolBytes || next <= poolHeaderBytes || next > p.poolBytes || (next-poolHeaderBytes)%size != 0 {
		return pool{}, false
	}
	found := pool{size, (next - poolHeaderBytes) / size, header[0] & 0xffffffff, header[1]}
	return found, found.inUse <= found.carved
}

// prepare adds the runs of pools that lie between the extents so far.
func (p *pymalloc) prepare() {
	p.sortExtents()
	taken := p.extents[:len(p.extents):len(p.extents)]
	for _, a := range p.memory.Areas {
		for at := a.Start; at < a.End && a.Writable && !a.HasFile && !a.Shared; {
			for len(taken) > 0 && taken[0].End <= at {
				taken = taken[1:]
			}
			gap := Span{Start: at, End: a.End}
			if at = a.End; len(taken) > 0 && taken[0].Start < a.End {
				gap.End, at = taken[0].Start, taken[0].End
			}
			p.search(gap)
		}
	}
}

func (p *pymalloc) search(in Span) {
	var run Span
	endRun := func() {
		if found := run; found.End > found.Start {
			p.extents = append(p.extents, extent{found, func() {
				for at := found.Start; at < found.End; at += p.poolBytes {
					p.walkPool(at)
				}
			}})
		}
	}
	var header [poolHeaderBytes / 8]uint64
	for ; in.Start < in.End; in.Start += p.poolBytes {
		if in.Start = (p.memory.NextInUse(in) + p.poolBytes - 1) &^ (p.poolBytes - 1); in.Start+p.poolBytes > in.End {
			break
		}
		p.memory.PeekAll(header[:], in.Start)
		if _, ok := p.parse(header[:]); !ok {
			continue
		}
		if run.End != in.Start {
			endRun()
			run.Start = in.Start
		}
		run.End = in.Start + p.poolBytes
	}
	endRun()
}

func (p *pymalloc) walkPool(start uint64) {
	end := start + p.poolBytes
	at, words := p.memory.Next(Span{Start: start, End: end})
	if at != start || len(words) != len(p.words) {
		return // Its arena has been given back.
	}
	copy(p.words, words)
	header, ok := p.parse(p.words)
	if !ok {
		p.emit(start, end, Torn, Pymalloc)
		return
	}
	first, inUse := start+poolHeaderBytes, Live
	if !p.markFree(header, start) {
		inUse = Doubtful
	}
	p.emit(start, first, Own, Pymalloc)
	for i := range header.carved {
		kind := inUse
		if p.isFree[i] {
			kind = Free
		}
		p.emit(first+i*header.size, first+(i+1)*header.size, kind, Pymalloc)
	}
	// What has not been carved yet may have the bytes of an earlier use, or have no memory.
	p.emit(first+header.carved*header.size, end, Own, Pymalloc)
}

// markFree follows a pool's free list, and reports whether that agrees with its count.
func (p *pymalloc) markFree(header pool, start uint64) bool {
	clear(p.isFree)
	free := uint64(0)
	for at := header.firstFree; at != 0; at = p.words[(at-start)/8] {
		offset := at - start - poolHeaderBytes
		if offset >= header.carved*header.size || offset%header.size != 0 || p.isFree[offset/header.size] {
			return false
		}
		p.isFree[offset/header.size], free = true, free+1
	}
	return free+header.inUse == header.carved
}
