package leak

import (
	"cmp"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const (
	// A leak is spread if at least leastSpread stacks have gained, and none of the group's
	// parts has the share dominant of it.
	leastSpread = 8
	dominant    = 0.7
	// It is reported under the frames that this share of its gain has in common.
	typical = 0.75
	// maxGroups bounds the groups of one heap.
	maxGroups = 4096
	// trafficDecay weighs the last ten or so intervals most.
	trafficDecay = 0.9
)

// groupDepths returns how many innermost frames the stacks of a group share, at each level.
func groupDepths() []int { return []int{1, 2, 3, 4, 6, 9, 14} }

// group is the stacks that share their innermost frames. Together they may grow steadily, though each
// is sampled once in an hour.
type group struct {
	trend trend
	// traffic is the bytes that its stacks have allocated lately.
	traffic float64
	// These are of the current review. parts divides members.
	members []*Stack
	parts   []part
}

// part is some of a group's members. They are a group of their own, unless group is nil.
type part struct {
	members []*Stack
	group   *group
}

// regroup returns the stacks in parts, and takes the trend of each group one step on.
func (j *Judge) regroup(stacks []*Stack, heap *reading) []part {
	before := j.groups
	j.groups = nil
	if holders(stacks) < 2 {
		return []part{{members: stacks}}
	}
	j.groups = make(map[stack.Stack]*group, len(before))
	slices.SortFunc(stacks, func(a, b *Stack) int { return cmp.Compare(a.Frames, b.Frames) })

	var divide func(members []*Stack, depths []int) []part
	divide = func(members []*Stack, depths []int) (parts []part) {
		for len(members) > 0 {
			if len(depths) == 0 {
				parts, members = append(parts, part{members: members[:1]}), members[1:]
				continue
			}
			shared, count := members[0].Frames.Innermost(depths[0]), 1
			for count < len(members) && members[count].Frames.Innermost(depths[0]) == shared {
				count++
			}
			p := part{members: members[:count]}
			if holders(p.members) >= 2 && len(j.groups) < maxGroups {
				p.group = cmp.Or(before[shared], &group{})
				j.groups[shared] = p.group
				p.group.observe(p.members, heap)
				p.group.parts = divide(p.members, depths[1:])
			}
			parts, members = append(parts, p), members[count:]
		}
		return parts
	}
	return divide(stacks, groupDepths())
}

// holders counts the stacks that have blocks which have lasted.
func holders(stacks []*Stack) (count int) {
	for _, s := range stacks {
		count += oneIf(s.Seen.Settled.Bytes > 0)
	}
	return count
}

func (g *group) observe(members []*Stack, heap *reading) {
	var seen Observation
	for _, s := range members {
		seen.Add(&s.Seen)
	}
	g.members, g.traffic = members, trafficDecay*g.traffic+seen.Allocated
	g.trend.observe(seen, heap)
}

// gainOf returns what a member has gained in a run of its own that overlaps the group's, or 0.
func (g *group) gainOf(s *Stack) float64 {
	if r := s.trend.run; r != nil && r.heapAtPeak.review >= g.trend.run.heap.review-1 {
		return max(0, s.Seen.Old.Bytes-r.base)
	}
	return 0
}

// isOneLeak reports whether the group grows, and its shared frames are the best that can be said of
// where. They are not if they are only a wrapper of the allocator, through which most that passes is healthy.
func (g *group) isOneLeak() bool {
	t := &g.trend
	// Many stacks that each fill a table once, now and then, add up to rises too.
	if !t.grows() || !t.run.leaking && (!t.keepsPace() || 2*t.run.rises < min(t.run.intervals, 6*RisesForVerdict)) {
		return false
	}
	var gainers int
	var gained, largest, traffic float64
	for _, p := range g.parts {
		var gain, own float64
		for _, s := range p.members {
			gain, own = gain+g.gainOf(s), own+s.traffic
			gainers += oneIf(g.gainOf(s) > 0)
		}
		if p.group != nil {
			own = p.group.traffic
		}
		if gain > 0 {
			gained, largest, traffic = gained+gain, max(largest, gain), traffic+own
		}
	}
	if t.run.leaking {
		// Once it is reported, it takes a clear difference to report it otherwise.
		return largest < (1+dominant)/2*gained && traffic >= g.traffic/4
	}
	return gainers >= leastSpread && largest < dominant*gained && traffic >= g.traffic/2
}

// condemn gives the group's verdict to the members that have gained.
func (g *group) condemn(scale float64) {
	gains := map[stack.Stack]float64{}
	for _, s := range g.members {
		if gain := g.gainOf(s); gain > 0 {
			gains[s.Frames] = gain
		}
	}
	shared := stack.Shared(stack.Typical(gains, typical))
	for _, s := range g.members {
		if gain := g.gainOf(s); gain > 0 {
			s.Verdict = Verdict{Share: scale * gain / s.Seen.Old.Bytes, Under: shared}
		}
	}
}
