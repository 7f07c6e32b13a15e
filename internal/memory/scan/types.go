package scan

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ebpfprof/ebpfprof/internal/binary/cpython"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
)

const (
	// Blocks up to maxClassSize have a class for their size. Larger ones share largeClass, whose size is anyLarge.
	maxClassSize         = 4096
	largeClass   classID = maxClassSize/8 + 1
	anyLarge             = 1<<64 - 1
	// maxNamedSize is the largest that is named exactly.
	maxNamedSize = 1024
	// maxObjects bounds the first words that are looked up as vtables, and maxClasses what a classID can tell apart.
	maxObjects, maxClasses = 1 << 16, 1 << 16
)

type classID uint16

// class is what a block's own contents say of it.
type class struct {
	size uint64
	// object is an index of types.objects, or 0. In a container's node it is the first thing after the links.
	object uint32
	shape  shape
	// isPooled is set for a block of Python's own allocator.
	isPooled bool
}

// object is a C++ class with a vtable, or a type of Python.
type object struct {
	name   string
	module *image.Module
	python *cpython.Type
}

// types names blocks.
type types struct {
	modules *image.Modules
	room    *room.Room
	// hasCXX is set if the process has C++'s standard library. Others have lists and buffers of the same shapes.
	hasCXX bool

	classes []class
	ids     map[class]classID
	objects []object
	// byVtable also has the words that are none.
	byVtable map[uint64]uint32
	// samples has a few blocks of each class that has a shape.
	samples map[classID][]uint32
}

func classOfSize(size uint64) classID { return classID(min(size/8, uint64(largeClass))) }

func newTypes(modules *image.Modules, r *room.Room) *types {
	t := &types{
		modules: modules, room: r, objects: make([]object, 1),
		ids: map[class]classID{}, byVtable: map[uint64]uint32{}, samples: map[classID][]uint32{},
	}
	for id := range uint64(largeClass) {
		t.classes = append(t.classes, class{size: 8 * id})
	}
	t.classes = append(t.classes, class{size: anyLarge})
	t.hasCXX = slices.ContainsFunc(modules.All, func(m *image.Module) bool {
		if !m.IsProgram {
			return strings.HasPrefix(m.Name(), "libstdc++.") || strings.HasPrefix(m.Name(), "libc++.")
		}
		linkedIn, _ := m.File.Functions(func(name []byte) bool { return string(name) == "__gxx_personality_v0" })
		return len(linkedIn) > 0
	})
	return t
}

// objectOf returns the class whose vtable a word points to, or 0.
func (t *types) objectOf(word uint64) uint32 {
	if !t.hasCXX || word%8 != 0 {
		return 0
	}
	module := t.modules.At(word)
	if module == nil {
		return 0
	}
	id, known := t.byVtable[word]
	if known || len(t.byVtable) == maxObjects {
		return id
	}
	const cost = 48
	name := t.modules.ClassOf(word)
	t.room.Take(cost + int64(len(name)))
	if name != "" {
		id, t.objects = uint32(len(t.objects)), append(t.objects, object{name: name, module: module})
	}
	t.byVtable[word] = id
	return id
}

// classify refines the class of a block that has just been read.
func (t *types) classify(s *scan, index uint32, piece walk.Piece, e *evidence) {
	b, at := &s.table.blocks.Items[index], piece.Span
	word := func(i uint64) uint64 {
		if at.Start+8*i >= at.End {
			return 0
		}
		return s.memory.Ahead(at.Start + 8*i)
	}
	c := class{size: t.classes[b.class].size, object: s.objectIn(at), isPooled: piece.Allocator == walk.Pymalloc}
	if c.object == 0 {
		c.object = t.objectOf(word(0))
	}
	if c.object == 0 && c.size <= maxClassSize && !c.isPooled {
		c.shape = e.shape(s, index, word)
		for _, i := range c.shape.payload() {
			c.object = max(c.object, t.objectOf(word(i)))
		}
	}
	if c.object == 0 && c.shape == noShape && !c.isPooled {
		return
	}
	id, known := t.ids[c]
	if !known && len(t.classes) == maxClasses {
		return
	} else if !known {
		const cost = 192
		t.room.Take(cost)
		id, t.classes = classID(len(t.classes)), append(t.classes, c)
		t.ids[c] = id
	}
	if b.class = id; c.shape != noShape && len(t.samples[id]) < shapeSamples {
		t.samples[id] = append(t.samples[id], index)
	}
}

// nameOf takes a class that has its true size.
func (t *types) nameOf(c class, r role) string {
	object := t.objects[c.object].name
	container := r.String()
	if container == "" {
		container = c.shape.name(t.hasCXX)
	}
	switch {
	case container != "" && object != "" && r != hashBuckets:
		return container + " of " + object
	case container != "":
		return container
	case object != "":
		return object
	case c.size <= maxNamedSize:
		return fmt.Sprintf("%d-byte block", c.size)
	}
	least := uint64(1) << (bits.Len64(c.size) - 1)
	return fmt.Sprintf("block of %s to %s", roundSize(least), roundSize(2*least))
}

func roundSize(bytes uint64) string { return strings.Replace(humanize.IBytes(bytes), ".0 ", " ", 1) }
