package scanner

import (
	"maps"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const (
	// maxSightings bounds those that wait for a scan, and maxLines the containers whose line is kept.
	maxSightings, maxLines = 512, 256
	// leastTableBytes is about that of the smallest table that bpf/containers.c looks for.
	leastTableBytes = 8 << 10
)

// lines knows which line adds to each of Python's large lists and dicts. The line that makes a small object
// cannot be seen from outside. But an object that leaks is put somewhere, and the line that does so is as good.
// The zero value knows of none.
type lines struct {
	// sightings is by the address of a list, or of a dict's table. It has those since the last scan began.
	sightings map[uint64]sighting
	// byGroup has those that a scan has confirmed, by the key of the container's group.
	byGroup map[string]stack.Stack
}

// sighting is a stack that seemed to add to a container. Length and Slots are both 0 if it has only allocated a block.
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

// take returns what the next scan is to check: the sightings so far, and the sampled blocks that may be tables.
func (l *lines) take(samples []memory.Sample) map[uint64]sighting {
	all := map[uint64]sighting{}
	for _, s := range samples {
		if s.End-s.Start >= leastTableBytes && s.Amount.Blocks > 0 && s.Stack.FromRuntime() != "" {
			all[s.Start] = sighting{stack: s.Stack.FromRuntime()}
		}
	}
	maps.Copy(all, l.sightings)
	l.sightings = nil
	return all
}

// confirm keeps the sightings whose container is still there. A short-lived one may have left its address to another.
func (l *lines) confirm(sightings map[uint64]sighting, samples []memory.Sample, r *scan.Result) {
	isLive := map[uint64]bool{}
	for _, s := range samples {
		if _, isWatched := sightings[s.Start]; isWatched {
			live, isSure := s.IsStillLive()
			isLive[s.Start] = live && isSure
		}
	}
	for _, address := range slices.Sorted(maps.Keys(r.Containers)) {
		seen, now := sightings[address], r.Containers[address]
		isSame := seen.Slots == now.Slots && seen.Length <= now.Length
		if seen.Slots == 0 && seen.Length == 0 {
			isSame = now.Slots > 0 && isLive[address]
		}
		if l.byGroup == nil {
			l.byGroup = map[string]stack.Stack{}
		}
		if key := keyOf(&r.Groups[now.Group]); isSame && (len(l.byGroup) < maxLines || l.byGroup[key] != "") {
			l.byGroup[key] = seen.stack
		}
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
