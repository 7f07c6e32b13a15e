package stack

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/symbolize"
)

// Batch is the stacks of one interval. They are added with the tracker at hand,
// and then named without it, so that slow files do not hold up events.
type Batch struct {
	tracker *process.Tracker
	groups  map[groupKey]*group
	stacks  map[*process.Process]map[Stack][]*profile.Frame
}

// groupKey names what a group of addresses is looked up in. Only anonymous code
// belongs to one process.
type groupKey struct {
	origin  uint64
	process *process.Process
}

type group struct {
	object  *process.Object
	details process.Details
	frames  map[uint64]*profile.Frame
}

// NewBatch returns an empty batch.
func NewBatch(t *process.Tracker) *Batch {
	return &Batch{tracker: t, groups: map[groupKey]*group{}, stacks: map[*process.Process]map[Stack][]*profile.Frame{}}
}

func keyOf(p *process.Process, f frame) groupKey {
	if f.origin == inAnonymous {
		return groupKey{f.origin, p}
	}
	return groupKey{origin: f.origin}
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
			g = &group{details: p.Details, frames: map[uint64]*profile.Frame{}}
			if f.origin > firstObject {
				g.object = b.tracker.Object(f.origin - firstObject)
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
		for i, f := range g.name(s, key, addresses) {
			g.frames[addresses[i]] = f
		}
	}
}

func (g *group) name(s *symbolize.Symbolizer, key groupKey, addresses []uint64) []*profile.Frame {
	d := &g.details
	switch {
	case key.origin == inKernel:
		return s.Kernel(addresses)
	case key.origin == inAnonymous:
		started := key.process.StartedAt()
		return s.PerfMap(symbolize.JIT{Root: d.Root, PID: d.OwnPID, UID: d.UID, Started: started, Executable: d.ExecutablePath}, addresses)
	case g.object != nil && g.object.ELF != nil:
		return s.Object(symbolize.Object{File: g.object.ELF, Path: g.object.Path, Root: d.Root}, addresses)
	}
	frames := make([]*profile.Frame, len(addresses))
	for i, address := range addresses {
		kind, name := profile.FrameNative, "[unreachable file]"
		if key.origin == isMarker {
			kind, name = "", marker(address).function()
		} else if g.object != nil {
			name = fmt.Sprintf("%s+%#x", path.Base(g.object.Path), address)
		}
		frames[i] = &profile.Frame{Kind: kind, Lines: []profile.Line{{Function: name}}}
	}
	return frames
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
