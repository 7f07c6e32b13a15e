package watch

import (
	"maps"

	"github.com/ebpfprof/ebpfprof/internal/binary/hotspot"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

// managed follows the heaps of Java or V8 in one process. It needs the event lock.
type managed struct {
	// java is nil until it has been read.
	java *javaHeap
	// v8 is by the address of each heap.
	v8 map[uint64]*v8Heap
}

// readManaged is the part of a round that asks the runtimes. It is called without the event lock.
func (p *Probe) readManaged(round []*subject) {
	var reads []func()
	p.env.Do(func() {
		for _, s := range round {
			if s.detail == nil || s.process.Ended != 0 {
				continue
			}
			runtime, thread, pages := p.env.Stacks.CollectedHeapsOf(s.process), s.process.LiveThread(), s.detail.layout.V8Pages
			if runtime == nil {
				continue
			}
			reads = append(reads, func() {
				heaps, err := process.WithMemory(thread, func(read process.ReadFunc) runtimes.Heaps { return runtime.ReadHeaps(read, pages) })
				if err == nil {
					p.env.Do(func() { s.detail.managed.observe(heaps, s.detail.regions(s.now)[region.Managed], s.now.bytes()) })
				}
			})
		}
	})
	for _, read := range reads {
		read()
	}
}

// observe takes a reading. resident is the memory of the managed region, and total that of the process.
func (m *managed) observe(heaps runtimes.Heaps, resident, total int64) {
	if heaps.Java != nil {
		if m.java == nil {
			m.java = &javaHeap{last: *heaps.Java}
		}
		m.java.observe(*heaps.Java)
	}
	// Other memory can look like a page of V8's, and then leads to something that is no heap.
	maps.DeleteFunc(heaps.V8, func(_ uint64, kept int64) bool { return kept > 2*total })
	if len(heaps.V8) == 0 {
		return
	} else if m.v8 == nil {
		m.v8 = map[uint64]*v8Heap{}
	}
	// Only some pages are looked at, so a small heap may be missed for a while.
	const maxMissed = 4
	maps.DeleteFunc(m.v8, func(_ uint64, h *v8Heap) bool { h.missed++; return h.missed > maxMissed })
	for address, kept := range heaps.V8 {
		if m.v8[address] == nil {
			m.v8[address] = &v8Heap{}
		}
		h := m.v8[address]
		h.missed = 0
		if h.Read(resident); kept != h.Kept() && kept != 0 {
			h.Add(kept, true)
		}
	}
}

type v8Heap struct {
	leak.Collected
	missed int
}

// javaHeap is judged by the collections of its old generation. A large heap can go for hours without one. So the young
// collections count too, if they keep a large part of all that is allocated, until an old one shows that to be garbage.
type javaHeap struct {
	last       hotspot.Heap
	old, young leak.Collected
	// sinceOld counts the readings since the last old collection.
	sinceOld int
	// Of allocated, the young collections have kept promoted. Both fade.
	allocated, promoted float64
	promotesGarbage     bool
}

func (h *javaHeap) observe(now hotspot.Heap) {
	const fading, least = 0.8, 4 << 20
	last, size := h.last, now.Old+now.Survivors
	h.last = now
	h.old.Read(now.Old)
	h.young.Read(size)
	// G1 frees the old generation bit by bit after its cycle, so its lowest size counts.
	if h.sinceOld++; now.OldCollections != last.OldCollections {
		h.sinceOld = 0
		h.old.Add(now.Old, false)
	} else {
		h.old.Amend(now.Old, h.sinceOld >= 2)
	}
	if now.Old < last.Old-max(least, last.Old/10) {
		h.promotesGarbage = true
	}
	if collections := now.YoungCollections - last.YoungCollections; collections > 0 {
		h.allocated = fading*h.allocated + float64(collections*max(now.LastAllocated, last.Eden))
		h.promoted = fading*h.promoted + float64(size-last.Old-last.Survivors)
		h.young.Add(size, false)
	}
}

func (h *javaHeap) judge() int64 {
	const leastShare = 0.1
	leaked, unproven := h.old.Judge(), h.young.Judge()
	if !h.promotesGarbage && (leaked > 0 || h.promoted >= leastShare*h.allocated) {
		return max(leaked, unproven)
	}
	return leaked
}

// report adds the heaps' sizes and, if wanted, their verdicts. A leak has no stack: a line that allocates much need not be one that keeps.
func (m *managed) report(f *probe.Figures, wantsVerdicts bool) {
	add := func(name profile.MetricName, part string, bytes int64) {
		if bytes > 0 {
			f.Metrics = append(f.Metrics, profile.Metric{Name: name, Part: part, Int: bytes})
		}
	}
	addLeak := func(part, source, frame string, bytes int64) {
		if bytes == 0 || !wantsVerdicts {
			return
		}
		p := f.AddProfile(profile.HeapUser.Space(profile.Leaked), 1, source)
		p.IsManaged, p.Samples = true, []profile.Sample{{Value: bytes, Stack: []*profile.Frame{{Lines: []profile.Line{{Function: frame}}}}}}
		f.AddToMetric(profile.HeapLeaked, profile.HeapUser, bytes)
		add(profile.ManagedLeaked, part, bytes)
	}
	if h := m.java; h != nil {
		add(profile.ManagedUsed, profile.JavaYoung, h.last.Eden+h.last.Survivors)
		add(profile.ManagedUsed, profile.JavaOld, h.last.Old)
		add(profile.ManagedUsed, profile.JavaMetaspace, h.last.Metaspace)
		add(profile.ManagedKept, profile.JavaOld, h.old.Kept())
		addLeak(profile.JavaOld, profile.SourceJVM, profile.JavaHeapFrame, h.judge())
	}
	var kept, leaked int64
	for _, h := range m.v8 {
		kept, leaked = kept+h.Kept(), leaked+h.Judge()
	}
	add(profile.ManagedKept, profile.V8Old, kept)
	addLeak(profile.V8Old, profile.SourceV8, profile.V8HeapFrame, leaked)
}
