package region

import (
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/process"
)

const (
	// arenaBytes is the size and the alignment of a heap of glibc's for threads, and of one of Go's arenas.
	arenaBytes = 64 << 20
	// v8PageBytes is the alignment of every page of V8's heap.
	v8PageBytes = 256 << 10
	// compressedReach is how far the JVM's compressed pointers reach. It keeps its heap below that if it fits.
	compressedReach = 32 << 30
	// leastJavaHeap is more than the launcher's own data, which may lie as low.
	leastJavaHeap = 4 << 20
	// leastArena is the least that jemalloc or mimalloc maps at once.
	leastArena = 512 << 10
)

func isAnonymous(a *process.Area) bool { return !a.HasFile && !a.Shared }

// byLabel returns the kind of an area that the kernel or its owner has named.
func byLabel(label string) (Kind, bool) {
	has := func(part string) bool { return strings.Contains(label, part) }
	switch {
	case label == "[heap]", has("malloc arena"), has("mimalloc"), has("jemalloc"), has("tcmalloc"):
		return Arenas, true
	case label == "[stack]", has("pthread stack"):
		return Stacks, true
	case label == "[anon: Go: heap]":
		return Managed, true
	}
	return Other, false
}

// runs returns the stretches of anonymous areas that follow each other without a gap.
func runs(areas []process.Area) (found []Span) {
	for i := range areas {
		switch a := &areas[i]; {
		case !isAnonymous(a):
		case len(found) > 0 && found[len(found)-1].End == a.Start:
			found[len(found)-1].End = a.End
		default:
			found = append(found, Span{a.Start, a.End})
		}
	}
	return found
}

// runtimeHeaps returns the addresses that Go and the JVM have reserved for their heaps.
func runtimeHeaps(areas []process.Area, t Traits) (heaps []Span) {
	if t&(Go|JVM) == 0 {
		return nil
	}
	stretches := runs(areas)
	for _, run := range stretches {
		// Go asks for addresses far from all else, so its arenas have no neighbours.
		if t&Go != 0 && run.Start%arenaBytes == 0 && run.End%arenaBytes == 0 {
			heaps = append(heaps, run)
		}
	}
	if t&JVM != 0 {
		heaps = append(heaps, javaHeap(areas, stretches))
	}
	return heaps
}

// javaHeap is the largest reservation within the reach of compressed pointers, or one too large for
// them. If they are turned off it lies among the other mappings, and its largest writable part stands for it.
func javaHeap(areas []process.Area, stretches []Span) (heap Span) {
	for _, run := range stretches {
		if run.size() > heap.size() && (run.Start < compressedReach || run.size() >= compressedReach*7/8) {
			heap = run
		}
	}
	if heap.size() >= leastJavaHeap {
		return heap
	}
	for i := range areas {
		if a := &areas[i]; isAnonymous(a) && a.Writable && int64(a.End-a.Start) > heap.size() {
			heap = Span{a.Start, a.End}
		}
	}
	return heap
}

// mayBeArena reports whether it is worth asking how an area was mapped.
func mayBeArena(a *process.Area) bool {
	return isAnonymous(a) && a.Writable && a.Label == "" && a.End-a.Start >= leastArena
}
