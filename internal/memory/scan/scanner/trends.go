package scanner

import (
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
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
	site        *memory.Site
	first, last leak.Amount
}

func (t *trends) observe(heaps *memory.Heaps, target *process.Process, f *findings) {
	parts, total := map[string]part{}, 0.0
	for _, p := range slices.Concat(f.lost, f.held) {
		key := p.lineage[0]
		total, p.pooled = total+p.Bytes, p.pooled+parts[key].pooled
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
	// A leak of Python's is mostly objects of many types, under one holder.
	ofHolder := map[string]float64{}
	for key, p := range parts {
		if g := t.groups[key]; g != nil && p.pooled > 0 {
			ofHolder[p.evidence.Holder] += p.Bytes - g.first.Bytes
		}
	}
	least := max(leastGrowth, total-t.firstBytes) / leastPart
	for key, p := range parts {
		if t.groups[key] == nil {
			t.numbered++
			t.groups[key] = &trend{t.heap.Site([]byte(stack.Of(stack.Call{Address: t.numbered})), stack.Thread{}), p.Amount, p.Amount}
		}
		g := t.groups[key]
		g.last = p.Amount
		grown := p.Bytes - g.first.Bytes
		isLarge := grown >= least || grown >= least/leastPart && ofHolder[p.evidence.Holder] >= least
		t.heap.SetCount(g.site, memory.Count{InUse: p.Amount, Excused: !isLarge}, f.at)
	}
	t.heap.EndInterval(f.at)
	t.leaking = nil
	for key, p := range parts {
		if t.heap.HasVerdict(t.groups[key].site) {
			t.leaking = append(t.leaking, p)
		}
	}
}

func (t *trends) leakedBytes() (bytes float64) {
	for _, p := range t.leaking {
		bytes += p.Bytes
	}
	return bytes
}

func (t *trends) gainsBlocks(key string) bool {
	const leastGain = 16
	g := t.groups[key]
	return g != nil && g.last.Blocks >= g.first.Blocks+leastGain
}

// report adds the groups that have a verdict to the leak profiles, each with all its blocks. Those that lie mostly in
// Python's pools always count, since no probe can see them. The others do if withMalloc is set.
// hasStacks leaves out what probes may have reported already.
func (t *trends) report(f *probe.Figures, lines *lines, withMalloc, hasStacks bool) {
	var views [2]view
	for _, p := range t.leaking {
		isPooled, index := p.pooled >= p.Bytes/4, 0
		if !isPooled && !withMalloc {
			continue
		}
		if isPooled {
			index = 1
		}
		if hasStacks {
			p.Bytes = p.pooled
		}
		v := &views[index]
		if v.space == nil {
			*v = addView(f, profile.Leaked)
			v.space.IsManaged = isPooled
		}
		if line := lines.of(&p, t.gainsBlocks); line != "" {
			f.AddToMetric(profile.HeapLeaked, profile.HeapUser, v.addStack(line, p.Amount, p.evidence))
		} else {
			f.AddToMetric(profile.HeapLeaked, profile.HeapUser, v.addPart(&p, p.evidence))
		}
	}
}

func (t *trends) discard(heaps *memory.Heaps) {
	if t.heap != nil {
		heaps.Discard(t.heap)
	}
}
