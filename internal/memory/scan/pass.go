package scan

import (
	"cmp"
	"runtime"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
)

const (
	// redZone is how much a function may use beyond the stack pointer.
	redZone = 128
	// reportEvery is how many bytes are read between two reports of progress.
	reportEvery = 16 << 20
	// chunkHeader lies before each of glibc's blocks.
	chunkHeader = 16
)

// pass goes through all memory once, in the order of addresses. It visits the allocators' pieces and,
// unless outside is nil, all else that may hold pointers.
func (s *scan) pass(step string, piece func(walk.Piece), outside func(Span)) {
	m := s.memory
	m.Refresh()
	s.readThreads()
	s.findUnusedStacks()
	s.result.Passes++

	anonymous, shared, _ := m.Resident()
	from, reported := m.BytesRead, uint64(0)
	areas, unused, at := m.Areas, s.unused, uint64(0)
	advance := func(to uint64) {
		if s.Progress != nil && m.BytesRead >= reported {
			reported = m.BytesRead + reportEvery
			s.Progress(step, min(1, float64(m.BytesRead-from)/float64(max(1, anonymous+shared))))
		}
		// A single word between two pieces is a header.
		for outside != nil && at+8 < to && len(areas) > 0 {
			gap := Span{Start: max(at, areas[0].Start), End: min(to, areas[0].End)}
			for len(unused) > 0 && unused[0].End <= gap.Start {
				unused = unused[1:]
			}
			if len(unused) > 0 && unused[0].Holds(gap.Start) {
				gap.Start = unused[0].End
			}
			if gap.Start < gap.End {
				outside(gap)
			}
			if areas[0].End > to {
				break
			}
			areas = areas[1:]
		}
	}
	s.walker.Walk(s.modules.StorageOf(s.threads), func(p walk.Piece) {
		advance(p.Start)
		s.identify(&p)
		piece(p)
		at = p.End
	})
	advance(1<<64 - 1)
}

// findUnusedStacks leaves a stack whole unless it is sure to be one thread's alone. What lies beyond
// a thread's frames is full of old pointers.
func (s *scan) findUnusedStacks() {
	s.unused = s.unused[:0]
	users := map[uint64]int{}
	for _, t := range s.threads {
		if a := s.memory.AreaAt(t.StackPointer); a != nil {
			users[a.Start]++
		}
	}
	for _, t := range s.threads {
		a := s.memory.AreaAt(t.StackPointer)
		if a == nil || users[a.Start] > 1 || t.StackPointer < a.Start+redZone {
			continue
		}
		// The C library puts a thread's own variables above its stack, and a guard below.
		guard := s.memory.AreaAt(a.Start - 1)
		if a.Label == "[stack]" || guard != nil && !guard.IsAccessible() && t.StackPointer < t.ThreadPointer && t.ThreadPointer < a.End {
			s.unused = append(s.unused, Span{Start: a.Start, End: (t.StackPointer - redZone) &^ 7})
		}
	}
	slices.SortFunc(s.unused, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
}

// eachOutsideMemory visits the words that the kernel keeps for the process. thread is nil unless it is a register.
func (s *scan) eachOutsideMemory(visit func(thread *image.Thread, word uint64)) {
	for i := range s.threads {
		t := &s.threads[i]
		for _, word := range t.Registers {
			visit(t, word)
		}
		// A thread that is within malloc may have only the header of its block. One that sleeps seldom is.
		for _, word := range t.Registers {
			if !isInSystemCall(t) {
				visit(t, word+chunkHeader)
			}
		}
		visit(t, t.ThreadPointer)
	}
	for _, word := range s.memory.KernelRoots() {
		visit(nil, word)
	}
}

// isInSystemCall is false where the registers do not tell.
func isInSystemCall(t *image.Thread) bool {
	const callNumber = 15
	return runtime.GOARCH == "amd64" && int64(t.Registers[callNumber]) >= 0
}

// eachPointer visits the words of a span that point into the table, and returns a hash of all. words has
// that word first, and what follows it as far as that has been read.
func (s *scan) eachPointer(in Span, visit func(at uint64, to target, words []uint64)) uint16 {
	var hash uint64
	for t := s.table; ; {
		at, words := s.memory.Next(in)
		if words == nil {
			return uint16(hash * 0x9e3779b97f4a7c15 >> 48)
		}
		for i, word := range words {
			// A word of 0 adds nothing, like one that is not resident.
			hash += (word ^ word>>32) * (0xd6e8feb86659fd93 + 2*at)
			if t.mayHave(word&addressMask) && t.mayBeWanted(word&addressMask) || word>>48 == 0xffff && t.mayHave(^word) {
				if to, ok := t.decode(word); ok {
					visit(at, to, words[i:])
				}
			}
			at += 8
		}
		in.Start = at
	}
}

// eachPointerIn is eachPointer for a piece. It leaves out what keeps no block alive.
func (s *scan) eachPointerIn(p walk.Piece, visit func(at uint64, to target, words []uint64)) (hash uint16) {
	switch p.Kind {
	case walk.Free, walk.Cached, walk.Own:
		return 0
	case walk.Records:
		return s.eachPointer(p.Span, func(at uint64, to target, words []uint64) {
			if len(words) < 2 || !walk.IsExtentAddress(at, words[1]) {
				visit(at, to, words)
			}
		})
	}
	if t := s.currentType(); t != nil {
		return s.eachReference(p.Span, t, visit)
	}
	// A block in one of glibc's caches that has not been recognised has a mangled link, and then a key.
	if link := s.memory.Word(p.Start) ^ p.Start>>12; p.Allocator == walk.Glibc && link%16 == 0 && s.table.mayHave(link&addressMask) && s.memory.Ahead(p.Start+8) != 0 {
		if to, ok := s.table.find(link); ok && to.isExact {
			visit(p.Start, target{index: to.index, isDisguised: true}, nil)
		}
	}
	return s.eachPointer(p.Span, visit)
}
