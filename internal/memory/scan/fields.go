package scan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/fields"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
)

const (
	// A library's DWARF is read if its variables and classes lead to one part in leastPart of the heap.
	leastPart = 50
	// maxFieldCost is some 85 MB of DWARF, and takes several seconds.
	maxFieldCost = 256 << 20
)

// readFieldsOfLibraries adds to a tree the DWARF of those that matter in it, and reports whether there was any.
func (s *scan) readFieldsOfLibraries(ctx context.Context, t *tree) bool {
	beneath, weights := make([]int64, len(t.groups)), map[*image.Module]int64{}
	for id, g := range slices.Backward(t.groups) {
		if id > 0 {
			beneath[g.parent] += beneath[id] + g.bytes
		}
		if g.module != nil {
			weights[g.module] += beneath[id] + g.bytes
		}
	}
	before := len(t.fields)
	for _, m := range slices.SortedFunc(maps.Keys(weights), func(a, b *image.Module) int { return cmp.Compare(weights[b], weights[a]) }) {
		if weights[m] >= beneath[0]/leastPart && !m.IsProgram {
			s.readFields(ctx, m, t.fields)
		}
	}
	return len(t.fields) > before
}

func (s *scan) readFields(ctx context.Context, m *image.Module, into map[*image.Module]*fields.Types) {
	cost := fields.Cost(m.DebugFile())
	if cost > min(maxFieldCost, s.room.Left()/2) {
		s.result.Notes = append(s.result.Notes, fmt.Sprintf("The fields of %s are not named, because its DWARF is too large.", m.Name()))
	} else if cost > 0 {
		s.room.Take(cost)
		// Without fields, the holders are still right.
		if types, err := fields.Open(ctx, m.DebugFile()); err == nil {
			into[m] = types
		}
		s.room.Check()
	}
}

// declare gives a group what DWARF says of the step that leads to it.
func (t *tree) declare(g, parent *group, c class, s step) {
	if parent.declared != 0 {
		g.field, g.declared = parent.types.Follow(parent.declared, uint64(s.offset))
		// Only in an array of pointers is it of no matter how far a pointer lies.
		if _, size := parent.types.Describe(parent.declared); parent.depth > 0 && s.offset == 8*farWord && size > 8 ||
			parent.depth == 0 && s.offset == maxOffset && g.field != "" {
			g.field, g.declared = "", 0
		}
	}
	if g.declared != 0 {
		g.types = parent.types
	}
	if c.object != 0 && c.shape == noShape {
		object := t.types.objects[c.object]
		g.python = object.python
		g.module, g.types, g.declared = object.module, t.fields[object.module], 0
		if g.types != nil {
			g.declared = g.types.OfClass(object.name)
		}
	} else if g.declared != 0 && s.role == noRole {
		// A pointer may have been cast, or lead to a struct within the block.
		if name, size := g.types.Describe(g.declared); size > 0 && size <= c.size && c.size-size <= 32+size/4 {
			g.name = name
		}
	}
}
