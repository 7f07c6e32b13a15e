package scanner

import (
	"math"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// maxParts bounds the lost and the held groups that are told apart in profiles.
const maxParts = 200

// findings is a scan's result, joined with the stacks that the heaps know.
type findings struct {
	at        kernel.Time
	knowsLost bool
	// byStack has what each stack's sampled blocks stand for, by what was found of them. Of those that are
	// lost, lostByStack has the part that the scan has counted.
	byStack, lostByStack map[stack.Stack]map[profile.Evidence]leak.Amount
	// counted has the bytes from malloc of each group in which a stack has sampled blocks, by the group's index.
	counted map[stack.Stack]map[int]int64
	// lost is the rest of the lost blocks, and held all that are held. The largest come first.
	lost, held []part
}

// part is a group of a scan.
type part struct {
	leak.Amount
	evidence profile.Evidence
	// frames has its type, and then its path back to the root.
	frames []string
	// pooled is the part of its bytes that lies in Python's pools.
	pooled float64
	// lineage has its key, and then those of the groups above it.
	lineage []string
}

// keyOf returns what tells a group from the others, in every scan.
func keyOf(g *scan.Group) string {
	return string(g.State) + "\n" + strings.Join(g.Path, "\n") + "\n" + g.Type
}

func partOf(r *scan.Result, g *scan.Group) part {
	p := part{
		Amount: leak.Amount{Bytes: float64(g.Bytes), Blocks: float64(g.Blocks)}, pooled: float64(g.PooledBytes),
		evidence: evidenceOf(g), frames: append(slices.Clone(g.Path), g.Type), lineage: []string{keyOf(g)},
	}
	slices.Reverse(p.frames)
	for ; g.Parent > 0; g = &r.Groups[g.Parent-1] {
		p.lineage = append(p.lineage, keyOf(&r.Groups[g.Parent-1]))
	}
	return p
}

func evidenceOf(g *scan.Group) profile.Evidence {
	return profile.Evidence{State: profile.HeapView(g.State), Type: g.Type, Holder: g.Holder}
}

func addTo(sums map[stack.Stack]map[profile.Evidence]leak.Amount, s stack.Stack, e profile.Evidence, amount leak.Amount) {
	if sums[s] == nil {
		sums[s] = map[profile.Evidence]leak.Amount{}
	}
	amount.Add(sums[s][e])
	sums[s][e] = amount
}

// newFindings needs the event lock. It takes the samples from before the scan, and those that there are now.
func newFindings(r *scan.Result, samples, now []memory.Sample) *findings {
	f := &findings{
		at: kernel.Now(), knowsLost: r.KnowsLost || hasNoHeap(r), counted: map[stack.Stack]map[int]int64{},
		byStack: map[stack.Stack]map[profile.Evidence]leak.Amount{}, lostByStack: map[stack.Stack]map[profile.Evidence]leak.Amount{},
	}
	// newer has the blocks that each stack has allocated during the scan, and still has.
	inLost, newer := map[int][]memory.Sample{}, map[stack.Stack]float64{}
	for _, s := range now {
		newer[s.Stack] += s.Amount.Blocks
	}
	for _, s := range samples {
		fate, found := r.Fates[s.Start]
		live, isSure := s.IsStillLive()
		if live {
			newer[s.Stack] -= s.Amount.Blocks
		}
		// Nothing points to a block that has been freed, and only a walk tells that from a lost one.
		if !found || !live || !fate.IsCounted && !isSure || r.Groups[fate.Group].State == scan.Unknown {
			continue
		}
		g := &r.Groups[fate.Group]
		addTo(f.byStack, s.Stack, evidenceOf(g), leak.Amount{Bytes: max(s.Amount.Bytes, float64(s.End-s.Start))})
		if fate.IsCounted {
			if f.counted[s.Stack] == nil {
				f.counted[s.Stack] = map[int]int64{}
			}
			f.counted[s.Stack][fate.Group] = g.Bytes - g.PooledBytes
		}
		if g.State == scan.Lost && fate.IsCounted {
			inLost[fate.Group] = append(inLost[fate.Group], s)
		} else if g.State == scan.Lost {
			addTo(f.lostByStack, s.Stack, evidenceOf(g), s.Amount)
		}
	}
	for i := range r.Groups {
		g := &r.Groups[i]
		switch p := partOf(r, g); g.State {
		case scan.Lost:
			p.Amount = p.Times(1 - f.attribute(g, inLost[i], newer))
			p.pooled = min(p.pooled, p.Bytes)
			f.lost = withPart(f.lost, p)
		case scan.Held:
			f.held = withPart(f.held, p)
		}
	}
	return f
}

// attribute gives a lost group to the stacks of its sampled blocks, as far as those stand for it. It returns that share.
func (f *findings) attribute(g *scan.Group, samples []memory.Sample, newer map[stack.Stack]float64) float64 {
	var blocks, variance, late float64
	seen := map[stack.Stack]bool{}
	for _, s := range samples {
		blocks, variance = blocks+s.Amount.Blocks, variance+s.Amount.Blocks*(s.Amount.Blocks-1)
		if !seen[s.Stack] {
			seen[s.Stack], late = true, late+max(0, newer[s.Stack])
		}
	}
	if blocks == 0 {
		return 0
	}
	// A rest is no sign of blocks from before the probes if these stacks have just allocated it, or it is within the error of sampling.
	const sigmas = 2
	scale := 1.0
	if float64(g.Blocks)-blocks-late <= sigmas*math.Sqrt(max(0, variance)) {
		scale = float64(g.Blocks) / blocks
	}
	for _, s := range samples {
		addTo(f.lostByStack, s.Stack, evidenceOf(g), s.Amount.Times(scale))
	}
	return min(1, scale*blocks/float64(g.Blocks))
}

func withPart(parts []part, p part) []part {
	const others = "[smaller groups]"
	switch {
	case p.Blocks < 0.5:
	case len(parts) < maxParts:
		parts = append(parts, p)
	case len(parts) == maxParts:
		parts = append(parts, part{
			Amount: p.Amount, evidence: profile.Evidence{State: p.evidence.State, Type: others},
			frames: []string{others}, lineage: []string{string(p.evidence.State) + others},
		})
	default:
		parts[maxParts].Add(p.Amount)
	}
	return parts
}

func (p *part) sample(value float64) profile.Sample {
	s := profile.Sample{Value: int64(math.Round(value))}
	for _, name := range p.frames {
		s.Stack = append(s.Stack, &profile.Frame{Lines: []profile.Line{{Function: name}}})
	}
	return s
}

// hasNoHeap reports a program that has never allocated, and so cannot have lost anything.
func hasNoHeap(r *scan.Result) bool {
	const little = 256 << 10
	return r.Regions.Total() > 0 && r.Regions.Total() < little && r.Regions[region.Arenas]+r.Regions[region.LargeBlocks] == 0
}
