package window

import (
	"cmp"

	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const (
	// surveyWindows is how many windows with allocations it takes to see which calls are steady.
	// A reference call is given up after maxMisses windows in a row without a hit.
	surveyWindows = 3
	maxMisses     = 5
	// A survey starts afresh after surveyMemory windows, as programs change what they do.
	surveyMemory = 8
	// A call is rare if at most one allocation in rareShare is made within it.
	rareShare = 12
	// maxRejected bounds the reference calls that are remembered to have failed.
	maxRejected = 64
)

// references picks a reference call among the calls on the stacks of allocations.
type references struct {
	current stack.Call
	// missed counts the windows in a row in which it did not run.
	missed   int
	rejected map[stack.Call]bool

	surveyed, allocations int
	seen                  map[stack.Call]*sighting
}

type sighting struct {
	allocations, windows, lastWindow, depth int
}

func (p *references) chosen() bool { return p.current != stack.Call{} }

func (p *references) reject() {
	if len(p.rejected) >= maxRejected || p.rejected == nil {
		p.rejected = map[stack.Call]bool{}
	}
	p.rejected[p.current] = true
	p.current, p.missed = stack.Call{}, 0
}

// survey takes in the allocations of a window, and chooses a reference call if one is needed.
func (p *references) survey(window map[*memory.Site]int) {
	if p.seen == nil || p.surveyed >= surveyMemory {
		p.seen, p.surveyed, p.allocations = map[stack.Call]*sighting{}, 0, 0
	}
	p.surveyed++
	for site, allocations := range window {
		p.allocations += allocations
		for depth, call := range site.Stack().Calls() {
			s := p.seen[call]
			if s == nil {
				s = &sighting{depth: depth}
				p.seen[call] = s
			}
			if s.lastWindow != p.surveyed {
				s.windows, s.lastWindow = s.windows+1, p.surveyed
			}
			s.allocations, s.depth = s.allocations+allocations, min(s.depth, depth)
		}
	}
	if p.surveyed >= surveyWindows && !p.chosen() {
		p.choose()
	}
}

// choose takes a call that is in most windows. An outer call may be on every stack
// and yet have been made only once, so among rare ones the innermost is best.
func (p *references) choose() {
	rank := func(s *sighting) int { return max(s.allocations, p.allocations/rareShare) }
	var best *sighting
	for call, s := range p.seen {
		if p.rejected[call] || 2*s.windows <= p.surveyed {
			continue
		}
		if best == nil || cmp.Or(rank(s)-rank(best), s.depth-best.depth, s.allocations-best.allocations) < 0 {
			best, p.current = s, call
		}
	}
	// A good reference call can fail by chance, so all get another when none is left.
	if best == nil {
		clear(p.rejected)
	}
}
