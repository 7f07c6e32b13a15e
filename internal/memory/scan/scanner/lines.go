package scanner

import (
	"maps"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// maxSightings bounds those that wait for a scan, and maxLines the containers whose line is kept.
const maxSightings, maxLines = 512, 256

// lines knows which line adds to each of Python's large lists and dicts. The line that makes a small object
// cannot be seen from outside. But an object that leaks is put somewhere, and the line that does so is as good.
// The zero value knows of none.
type lines struct {
	// since is when the process was first seen to grow. What filled a container before then may not be what adds to it now.
	since kernel.Time
	// sightings is by the address of a list, or of a dict's table. It has those since the last scan began.
	sightings map[uint64]sighting
	// byGroup has those that a scan has confirmed, by the key of the container's group.
	byGroup map[string]stack.Stack
}

// sighting is a stack that seemed to add to a container.
type sighting struct {
	bpf.SharedContainer
	stack stack.Stack
}

func (l *lines) add(c bpf.SharedContainer, s stack.Stack) {
	if l.sightings == nil || len(l.sightings) >= maxSightings {
		l.sightings = map[uint64]sighting{}
	}
	if s = s.FromRuntime(); s != "" {
		l.sightings[c.Address] = sighting{c, s}
	}
}

// take returns what the next scan is to check.
func (l *lines) take() map[uint64]sighting {
	taken := l.sightings
	l.sightings = nil
	return taken
}

// confirm keeps the sightings whose container is still there. A short-lived one may have left its address to another.
// The stack that has allocated more room for a container counts too.
func (l *lines) confirm(sightings map[uint64]sighting, samples []memory.Sample, r *scan.Result) {
	// A holder's own dict is in the same group as the one that it holds.
	const maxContainers = 2
	for _, s := range samples {
		fate, found := r.Fates[s.Start]
		if live, isSure := s.IsStillLive(); found && live && isSure && l.since != 0 && s.Born() > l.since {
			if g := &r.Groups[fate.Group]; g.PooledBytes > 0 && g.Blocks <= maxContainers {
				l.set(g, s.Stack.FromRuntime())
			}
		}
	}
	for _, address := range slices.Sorted(maps.Keys(r.Containers)) {
		if seen, now := sightings[address], r.Containers[address]; seen.Slots == now.Slots && seen.Length <= now.Length {
			l.set(&r.Groups[now.Group], seen.stack)
		}
	}
}

func (l *lines) set(g *scan.Group, s stack.Stack) {
	if l.byGroup == nil {
		l.byGroup = map[string]stack.Stack{}
	}
	if key := keyOf(g); s != "" && (len(l.byGroup) < maxLines || l.byGroup[key] != "") {
		l.byGroup[key] = s
	}
}

// of returns the stack that adds to the outermost container above a leaking group that gains items, or "".
// One that has stopped growing says nothing of what grows beneath it.
func (l *lines) of(leaking *part, gainsBlocks func(key string) bool) (found stack.Stack) {
	for i, key := range leaking.lineage {
		if s := l.byGroup[key]; s != "" && (i == 0 || gainsBlocks(key) || gainsBlocks(leaking.lineage[i-1])) {
			found = s
		}
	}
	return found
}
