package scanner

import (
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// A group gets no verdict unless it has one part in leastPart of the heap's growth. Small ones rise by chance.
const leastPart = 10

// trends has the groups of successive scans judged like the stacks of a heap, with a scan for an interval.
// That finds a leak where no probe can. The zero value has seen no scan.
type trends struct {
	// heap stays Silent, since its sites have no true stacks.
	heap   *memory.Heap
	groups map[string]*trend
	// numbered counts the groups so far, and firstBytes is what all had at the first scan.
	numbered   uint64
	firstBytes float64
	leaking    []part
}

type trend struct {
	site       *memory.Site
	firstBytes float64
}

func (t *trends) observe(heaps *memory.Heaps, target *process.Process, f *findings) {
	parts, total := map[string]part{}, 0.0
	for _, p := range slices.Concat(f.lost, f.held) {
		key := string(p.evidence.State) + "\n" + strings.Join(p.frames, "\n")
		total += p.Bytes
		p.Add(parts[key].Amount)
		parts[key] = p
	}
	if t.heap == nil {
		t.heap = heaps.Open(target, memory.Spec{Name: profile.SourceScan, NeedsGrowth: true})
		t.groups, t.firstBytes = map[string]*trend{}, total
	}
	for key, g := range t.groups {
		if _, isThere := parts[key]; !isThere {
			t.heap.DropCount(g.site)
			delete(t.groups, key)
		}
	}
	for key, p := range parts {
		if t.groups[key] == nil {
			t.numbered++
			t.groups[key] = &trend{t.heap.Site([]byte(stack.Of(stack.Call{Address: t.numbered})), stack.Thread{}), p.Bytes}
		}
		g := t.groups[key]
		t.heap.SetCount(g.site, memory.Count{InUse: p.Amount, Excused: p.Bytes-g.firstBytes < max(leastGrowth, total-t.firstBytes)/leastPart}, f.at)
	}
	t.heap.EndInterval(f.at)
	t.leaking = nil
	for key, p := range parts {
		if t.heap.HasVerdict(t.groups[key].site) {
			t.leaking = append(t.leaking, p)
		}
	}
}

// report adds the groups that have a verdict to the leak profiles, each with all its blocks.
func (t *trends) report(f *probe.Figures) {
	if len(t.leaking) == 0 {
		return
	}
	leaked, bytes := addView(f, profile.Leaked), int64(0)
	for i := range t.leaking {
		bytes += leaked.addPart(&t.leaking[i], t.leaking[i].evidence)
	}
	f.AddToMetric(profile.HeapLeaked, profile.HeapUser, bytes)
}

func (t *trends) discard(heaps *memory.Heaps) {
	if t.heap != nil {
		heaps.Discard(t.heap)
	}
}
