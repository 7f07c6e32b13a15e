package stack

import (
	"maps"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
	"github.com/ebpfprof/ebpfprof/internal/stack/symbolize"
)

// Batch is the stacks of one interval. They are added with the tracker at hand,
// and then named without it, so that slow files do not hold up events.
type Batch struct {
	tracker   *process.Tracker
	functions *functions
	groups    map[groupKey]*group
	stacks    map[*process.Process]map[Stack][]*profile.Frame
}

// groupKey names what a group of addresses is looked up in. Only anonymous code
// belongs to one process.
type groupKey struct {
	kind    frameKind
	owner   uint64
	process *process.Process
}

// group is the frames that are named together.
type group struct {
	// process is the first that had one of them.
	process  *process.Process
	object   *process.Object
	function runtimes.Function
	details  process.Details
	frames   map[uint64]*profile.Frame
}

// NewBatch returns an empty batch.
func (r *Resolver) NewBatch(t *process.Tracker) *Batch {
	return &Batch{tracker: t, functions: &r.languages.functions, groups: map[groupKey]*group{}, stacks: map[*process.Process]map[Stack][]*profile.Frame{}}
}

func keyOf(p *process.Process, f frame) groupKey {
	if f.kind == inAnonymous {
		return groupKey{kind: f.kind, process: p}
	}
	return groupKey{kind: f.kind, owner: f.owner}
}

// Add includes a stack of p, and keeps its files open through the next sweep.
func (b *Batch) Add(p *process.Process, s Stack) {
	if b.stacks[p] == nil {
		b.stacks[p] = map[Stack][]*profile.Frame{}
	}
	if _, added := b.stacks[p][s]; added {
		return
	}
	b.stacks[p][s] = nil
	for f := range s.frames() {
		g := b.groups[keyOf(p, f)]
		if g == nil {
			g = &group{process: p, details: p.Details, frames: map[uint64]*profile.Frame{}}
			switch f.kind {
			case inFile:
				g.object = b.tracker.Object(f.owner)
			case inRuntime:
				g.function = b.functions.use(f.owner)
			}
			b.groups[keyOf(p, f)] = g
		}
		g.frames[f.address] = nil
	}
}

// Name looks up every frame.
func (b *Batch) Name(s *symbolize.Symbolizer) {
	for key, g := range b.groups {
		addresses := slices.Sorted(maps.Keys(g.frames))
		for i, f := range namerOf(key.kind)(s, g, addresses) {
			g.frames[addresses[i]] = f
		}
	}
}

// Frames returns a stack that was added, once the batch has been named.
func (b *Batch) Frames(p *process.Process, s Stack) []*profile.Frame {
	frames := b.stacks[p][s]
	if frames == nil {
		for f := range s.frames() {
			frames = append(frames, b.groups[keyOf(p, f)].frames[f.address])
		}
		b.stacks[p][s] = frames
	}
	return frames
}
