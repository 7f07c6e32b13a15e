package hotspot

import (
	"bytes"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
)

// counters has the addresses of those that jstat shows, by name. It is empty with -XX:-UsePerfData.
type counters map[string]uint64

// Each collector has its own subset of these.
const (
	unloadedClasses                       = "java.cls.unloadedClasses"
	eden, survivors0, survivors1          = "sun.gc.generation.0.space.0.used", "sun.gc.generation.0.space.1.used", "sun.gc.generation.0.space.2.used"
	old, metaspace                        = "sun.gc.generation.1.space.0.used", "sun.gc.metaspace.used"
	youngCollections                      = "sun.gc.collector.0.invocations"
	fullCollections, concurrentCollection = "sun.gc.collector.1.invocations", "sun.gc.collector.2.invocations"
	// lastBuffers is the words of the threads' buffers between the last two collections.
	lastBuffers = "sun.gc.tlab.alloc"
)

var wantedCounters = []string{unloadedClasses, eden, survivors0, survivors1, old, metaspace, youngCollections, fullCollections, concurrentCollection, lastBuffers}

// readCounters finds them in the JVM's memory, which has them even if it shares no hsperfdata file.
func readCounters(r *peek.Reader, t *tables) counters {
	const maxBytes = 2 << 20
	start, top := r.Word(t.static("PerfMemory::_start")), r.Word(t.static("PerfMemory::_top"))
	found := counters{}
	if start == 0 || top-start > maxBytes {
		return found
	}
	all := r.Fields(start, top-start)
	lengthAt, nameAt, dataAt := t.offset("PerfDataEntry::entry_length"), t.offset("PerfDataEntry::name_offset"), t.offset("PerfDataEntry::data_offset")
	for at := all.Half(t.offset("PerfDataPrologue::entry_offset")); all.Half(at+lengthAt) >= 16; at += all.Half(at + lengthAt) {
		text := all[min(at+all.Half(at+nameAt), uint64(len(all))):]
		if name, _, _ := bytes.Cut(text[:min(len(text), 64)], []byte{0}); slices.Contains(wantedCounters, string(name)) {
			found[string(name)] = start + at + all.Half(at+dataAt)
		}
	}
	return found
}

// Heap is the bytes in use in each generation, with their garbage.
type Heap struct {
	Eden, Survivors, Old, Metaspace int64
	// OldCollections counts those of the old generation, and YoungCollections the others.
	YoungCollections, OldCollections int64
	// LastAllocated is about what was allocated between the last two collections.
	LastAllocated int64
}

// Heap returns false if the JVM keeps no counters.
func (vm *VM) Heap(r *peek.Reader) (Heap, bool) {
	sum := func(names ...string) (sum int64) {
		for _, name := range names {
			if address := vm.counters[name]; address != 0 {
				value := r.Word(address)
				r.Require(value < 1<<48)
				sum += int64(value)
			}
		}
		return sum
	}
	h := Heap{
		sum(eden), sum(survivors0, survivors1), sum(old), sum(metaspace),
		sum(youngCollections), sum(fullCollections, concurrentCollection), 8 * sum(lastBuffers),
	}
	return h, r.Done() == nil && vm.counters[old] != 0
}
