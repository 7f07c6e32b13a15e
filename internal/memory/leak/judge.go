// Package leak tells the stacks whose old blocks keep growing from those that
// merely hold old blocks. docs/heap.md explains the rule. A review has four steps:
//
//  1. trend.go: does a stack grow, by its own figures? group.go asks the same of stacks that share frames.
//  2. end.go: has what grew stopped?
//  3. period.go: has the heap as a whole grown to match, and by how much?
//  4. outlook.go: if there is no verdict, when can there be one?
package leak

import "github.com/ebpfprof/ebpfprof/internal/stack"

// Stack is the evidence for one stack. It outlives any change in how the heap is measured.
type Stack struct {
	Frames stack.Stack
	// Seen is to be set before each review, and Verdict is its result.
	Seen    Observation
	Verdict Verdict

	trend trend
	// traffic is the bytes that it has allocated lately.
	traffic float64
}

// Verdict says how much of a stack's old blocks has leaked. The zero value is none.
type Verdict struct {
	// Share is 1 for all of them. It is more where they are known to stand for more.
	Share float64
	// Under, unless it is empty, is what the stack shares with the others of one spread leak.
	Under stack.Stack
}

// IsEmpty reports whether the evidence is worth nothing more than none.
func (s *Stack) IsEmpty() bool { return s.trend.peak == 0 }

// IsSuspect reports whether the stack has a verdict, or has risen lately.
func (s *Stack) IsSuspect() bool {
	return s.Verdict.Share > 0 || s.trend.run != nil && s.trend.quiet <= extraPatience*s.trend.patience()
}

// Forget takes away blocks that are no longer followed, though they may be live. That is no fall.
func (s *Stack) Forget(old, settled Amount) { s.trend.forget(old, settled) }

// Judge gives the verdicts of one heap. Its zero value is ready for use.
type Judge struct {
	heap   readings
	groups map[stack.Stack]*group
}

// suspect is a stack that grows, or else a group.
type suspect struct {
	trend *trend
	stack *Stack
	group *group
}

// Review takes in an interval, and sets the Verdict of every stack. It may reorder them.
func (j *Judge) Review(stacks []*Stack, totals Totals) Outlook {
	now := j.heap.add(totals, stacks)
	for _, s := range stacks {
		s.Verdict, s.traffic = Verdict{}, trafficDecay*s.traffic+s.Seen.Allocated
		s.trend.observe(s.Seen, now)
		j.endIfStopped(&s.trend)
	}
	parts := j.regroup(stacks, now)
	for _, g := range j.groups {
		j.endIfStopped(&g.trend)
	}
	suspects := findSuspects(nil, parts)

	growing := make([]*trend, len(suspects))
	for i, s := range suspects {
		growing[i] = s.trend
	}
	// Runs of equal length began together, and share their sums.
	periods := map[int]*period{}
	periodOf := func(t *trend) *period {
		if periods[t.run.intervals] == nil {
			periods[t.run.intervals] = newPeriod(t.run, now, growing)
		}
		return periods[t.run.intervals]
	}
	for _, t := range growing {
		t.run.leaking = t.run.leaking || !totals.Late || periodOf(t).isReal(t)
	}
	for _, s := range suspects {
		if !s.trend.run.leaking {
			continue
		}
		scale := 1.0
		if now.unsure > s.trend.run.heap.unsure {
			scale = periodOf(s.trend).scale(s.trend)
		}
		if s.group != nil {
			s.group.condemn(scale)
		} else {
			s.stack.Verdict = Verdict{Share: scale}
		}
	}
	return j.outlook(stacks, growing)
}

func (j *Judge) endIfStopped(t *trend) {
	if t.run != nil && t.run.rises >= RisesForVerdict && t.hasEnded(&j.heap) {
		t.run = nil
	}
}

// findSuspects appends what grows, so that each stack is in one suspect at most.
func findSuspects(found []suspect, parts []part) []suspect {
	for _, p := range parts {
		switch g := p.group; {
		case g == nil:
			for _, s := range p.members {
				if s.trend.grows() {
					found = append(found, suspect{trend: &s.trend, stack: s})
				}
			}
		case g.isOneLeak():
			found = append(found, suspect{trend: &g.trend, group: g})
		default:
			found = findSuspects(found, g.parts)
		}
	}
	return found
}
