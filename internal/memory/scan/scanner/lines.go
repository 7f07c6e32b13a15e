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

// maxSightings bounds those that wait for a scan, maxGroups the groups whose lines are kept, and maxAdders the lines of each.
const maxSightings, maxGroups, maxAdders = 512, 256, 4

// lines knows which line adds to each of Python's large lists and dicts. The line that makes a small object
// cannot be seen from outside. But an object that leaks is put somewhere, and the line that does so is as good.
// The zero value knows of none.
type lines struct {
	// since is when the process was first seen to grow. What filled a container before then may not be what adds to it now.
	since kernel.Time
	// sightings is by the address of a list, or of a dict's table. It has those since the last scan began.
	sightings map[uint64]sighting
	// byGroup has those that a scan has confirmed, by the key of the container's group.
	byGroup map[string]*adders
}

// adders is the stacks that have added to the containers of one group, the latest last.
type adders struct {
	list []adder
	// hasSeveral is set if the group has more than one container. It is not known which of them holds a leak.
	hasSeveral bool
}

type adder struct {
	// sighting has its container as the last scan found it, if that is a list. Each scan looks at it again.
	sighting
	// hasShrunk is set once that list was found shorter than before. Such a stack fills a buffer.
	hasShrunk bool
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
	taken := map[uint64]sighting{}
	for _, group := range l.byGroup {
		for _, a := range group.list {
			if a.Address != 0 && !a.hasShrunk {
				taken[a.Address] = a.sighting
			}
		}
	}
	maps.Copy(taken, l.sightings)
	l.sightings = nil
	return taken
}

// confirm keeps the sightings whose container is still there. A short-lived one may have left its address to another.
// The stack that has allocated more room for a container counts too.
func (l *lines) confirm(sightings map[uint64]sighting, samples []memory.Sample, r *scan.Result) {
	for _, group := range l.byGroup {
		for i := range group.list {
			a := &group.list[i]
			// A scan of a running process can miss a block, so only a list that it has found counts.
			if now, found := r.Containers[a.Address]; found && now.Length < a.Length {
				a.hasShrunk = true
			}
		}
	}
	// A holder's own dict is in the same group as the one that it holds.
	const maxContainers = 2
	for _, s := range samples {
		fate, found := r.Fates[s.Start]
		if live, isSure := s.IsStillLive(); found && live && isSure && l.since != 0 && s.Born() > l.since {
			if g := &r.Groups[fate.Group]; g.PooledBytes > 0 && g.Blocks <= maxContainers {
				l.set(g, adder{sighting: sighting{stack: s.Stack.FromRuntime()}})
			}
		}
	}
	for _, address := range slices.Sorted(maps.Keys(r.Containers)) {
		seen, now := sightings[address], r.Containers[address]
		if seen.Slots != now.Slots {
			continue
		}
		a := adder{hasShrunk: now.Length < seen.Length, sighting: sighting{stack: seen.stack}}
		if now.Slots == 0 {
			a.Address, a.Length = address, now.Length
		}
		l.set(&r.Groups[now.Group], a)
	}
}

func (l *lines) set(g *scan.Group, a adder) {
	if l.byGroup == nil {
		l.byGroup = map[string]*adders{}
	}
	group := l.byGroup[keyOf(g)]
	if a.stack == "" || group == nil && len(l.byGroup) == maxGroups {
		return
	} else if group == nil {
		group = &adders{}
		l.byGroup[keyOf(g)] = group
	}
	group.hasSeveral = g.Blocks > 1
	if i := slices.IndexFunc(group.list, func(old adder) bool { return old.stack == a.stack }); i >= 0 {
		if a.hasShrunk = a.hasShrunk || group.list[i].hasShrunk; a.Address == 0 {
			a.sighting = group.list[i].sighting
		}
		group.list = slices.Delete(group.list, i, i+1)
	}
	group.list = append(group.list[max(0, len(group.list)+1-maxAdders):], a)
}

// line returns "" if none is known, or if different lines add to different containers.
func (group *adders) line() (found stack.Stack) {
	if group == nil {
		return ""
	}
	var container uint64
	for _, a := range group.list {
		if a.hasShrunk {
			continue
		}
		if found != "" && group.hasSeveral && (a.Address == 0 || a.Address != container) && a.stack.Innermost(1) != found.Innermost(1) {
			return ""
		}
		found, container = a.stack, a.Address
	}
	return found
}

// of returns the stack that adds to the outermost container above a leaking group that gains items, or "".
// One that has stopped growing says nothing of what grows beneath it.
func (l *lines) of(leaking *part, gainsBlocks func(key string) bool) (found stack.Stack) {
	for i, key := range leaking.lineage {
		if s := l.byGroup[key].line(); s != "" && (i == 0 || gainsBlocks(key) || gainsBlocks(leaking.lineage[i-1])) {
			found = s
		}
	}
	return found
}
