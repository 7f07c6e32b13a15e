package source

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

const (
	// maxTurns is how many processes have probes at once. With the budget of each, that bounds what all cost.
	maxTurns = 8
	// Probes come off after so many intervals without growth.
	calmIntervals = 3
	// leastGrowth is by how much the regions that probes can explain must have grown.
	leastGrowth = 1 << 20
)

// turns decides which of the growing processes have probes, for heap.attach: growing. P stands for a process.
type turns[P comparable] struct {
	// length is how many intervals a turn lasts if another process waits. It is ample for a verdict.
	length  int
	growers map[P]*grower
}

// growth is what an interval says of a process.
type growth struct {
	// program is the same for the workers of one.
	program string
	metrics profile.Metrics
	// canBeProbed is false if another source measures all its heaps. isJava is set if its objects can be.
	canBeProbed, isJava bool
}

type grower struct {
	growth
	hasTurn bool
	// held counts the intervals of its turn, and taken its turns so far.
	held, taken, calm int
}

func newTurns[P comparable](intervalsOfMinAge int) *turns[P] {
	return &turns[P]{length: intervalsOfMinAge + 4*leak.RisesForVerdict, growers: map[P]*grower{}}
}

func (t *turns[P]) has(p P) bool { return t.growers[p] != nil && t.growers[p].hasTurn }

func (g *growth) needsProbes() bool {
	var grown float64
	for _, region := range []profile.Region{profile.RegionMalloc, profile.RegionMapped, profile.RegionOther, profile.RegionManaged} {
		if change, _ := g.metrics.Part(profile.MemoryChange, string(region)); region != profile.RegionManaged || g.isJava {
			grown += change
		}
	}
	return g.canBeProbed && advice.Grows(g.metrics) && grown >= leastGrowth
}

// byUrgency puts those first that have had fewer turns, then those that are nearer their limit, and then the faster.
func byUrgency(a, b *grower) int {
	rateA, _ := a.metrics.Sum(profile.MemoryGrowth)
	rateB, _ := b.metrics.Sum(profile.MemoryGrowth)
	return cmp.Or(cmp.Compare(a.taken, b.taken), cmp.Compare(a.metrics.TimeLeft(), b.metrics.TimeLeft()), cmp.Compare(rateB, rateA))
}

// next takes in an interval, with the living processes that have figures. It returns those whose turn has begun or ended.
func (t *turns[P]) next(interval map[P]growth) (changed []P) {
	maps.DeleteFunc(t.growers, func(p P, _ *grower) bool { _, lives := interval[p]; return !lives })
	var waiting []P
	running := map[string]P{}
	for p, now := range interval {
		g := t.growers[p]
		if g == nil && !now.needsProbes() {
			continue
		} else if g == nil {
			g = &grower{}
			t.growers[p] = g
		}
		if g.growth, g.calm, g.held = now, g.calm+1, g.held+1; now.needsProbes() {
			g.calm = 0
		}
		switch {
		case g.hasTurn && g.calm >= calmIntervals:
			g.hasTurn, changed = false, append(changed, p)
		case g.hasTurn:
			running[g.program] = p
		case g.calm == 0:
			waiting = append(waiting, p)
		}
	}
	slices.SortFunc(waiting, func(a, b P) int { return byUrgency(t.growers[a], t.growers[b]) })
	for _, p := range waiting {
		g := t.growers[p]
		other, isTaken := running[g.program]
		if !isTaken && len(running) == maxTurns {
			other, isTaken = slices.MaxFunc(slices.Collect(maps.Values(running)), func(a, b P) int { return t.growers[a].held - t.growers[b].held }), true
		}
		if isTaken && t.growers[other].held < t.length {
			continue
		} else if isTaken {
			t.growers[other].hasTurn, changed = false, append(changed, other)
			delete(running, t.growers[other].program)
		}
		g.hasTurn, g.held, g.taken, running[g.program], changed = true, 0, g.taken+1, p, append(changed, p)
	}
	return changed
}
