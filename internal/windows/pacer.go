package windows

import (
	"cmp"

	"github.com/ebpfprof/ebpfprof/internal/ledger"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const (
	// surveyWindows with allocations show which calls are steady, and as many
	// without a hit that a pacer no longer is.
	surveyWindows = 4
	// maxRejected bounds the pacers that have failed. Then all get another chance.
	maxRejected = 64
)

// pacers picks a pacer among the calls on the stacks of allocations.
type pacers struct {
	current stack.Call
	// missed counts the windows in a row in which it did not run.
	missed   int
	rejected map[stack.Call]bool

	surveyed int
	seen     map[stack.Call]*sighting
}

type sighting struct {
	allocations, windows, lastWindow, depth int
}

func (p *pacers) chosen() bool { return p.current != stack.Call{} }

func (p *pacers) reject() {
	if len(p.rejected) >= maxRejected || p.rejected == nil {
		p.rejected = map[stack.Call]bool{}
	}
	p.rejected[p.current] = true
	p.current, p.missed = stack.Call{}, 0
}

// survey takes in the allocations of a window, and chooses when it has enough.
func (p *pacers) survey(window map[*ledger.Cell]int) {
	if p.seen == nil {
		p.seen = map[stack.Call]*sighting{}
	}
	p.surveyed++
	for cell, allocations := range window {
		for depth, call := range cell.Stack().Calls() {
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
	if p.surveyed >= surveyWindows {
		p.choose()
		p.surveyed, p.seen = 0, nil
	}
}

// choose takes the rarest call that is in most windows. Of a chain of such calls
// it takes the innermost, as an outer one may have been entered once and for all.
func (p *pacers) choose() {
	var best *sighting
	for call, s := range p.seen {
		if p.rejected[call] || 4*s.windows < 3*p.surveyed {
			continue
		}
		if best == nil || cmp.Or(s.allocations-best.allocations, s.depth-best.depth) < 0 {
			best, p.current = s, call
		}
	}
}
