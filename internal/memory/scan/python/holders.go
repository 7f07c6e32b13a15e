package python

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/cpython"
)

// Program is the holder of what a program consists of, as opposed to its data.
const Program = "[modules, classes and functions]"

const (
	// The search for names ends at maxSteps from a module, or after maxObjects.
	maxSteps, maxObjects = 8, 1 << 17
	// The items of a list or a dict are looked at for their attributes if there are no more than this.
	fewItems, fewEntries = 32, 512
	// Beyond maxNames, only a container with more than fewItems gets one. Beyond twice that, none does.
	maxNames = 4096
)

// holdingAttributes are those of Python's own that do not lead back into the program.
var holdingAttributes = []string{"__defaults__", "__kwdefaults__", "__closure__", "__self__"}

// Block is what a scan knows of the block that an address lies in.
type Block struct {
	// Type is nil unless it has a living object.
	Type    *cpython.Type
	IsLarge bool
}

// search follows names: from modules to their globals, from running functions to their variables,
// and from those to their attributes. The fewest steps to an object name it.
type search struct {
	*Heap
	blockAt func(address uint64) Block
	visit   func(holder string, object uint64)
	seen    map[uint64]bool
	names   map[string]bool
	queue   []named
}

type named struct {
	object uint64
	*cpython.Type
	name  string
	steps int
	// isItem is set if the object is an item of what has the name.
	isItem bool
}

// Holders visits the objects that have a name. modules has the addresses of all modules.
func (h *Heap) Holders(modules []uint64, blockAt func(address uint64) Block, visit func(holder string, object uint64)) {
	s := &search{Heap: h, blockAt: blockAt, visit: visit, seen: map[uint64]bool{}, names: map[string]bool{}}
	for _, module := range modules {
		if t, name := blockAt(module).Type, h.ModuleName(module); t != nil && name != "" {
			s.seen[module], s.queue = true, append(s.queue, named{object: module, Type: t, name: name})
			visit(Program, module)
		}
	}
	// What several modules import is to have the same name in each scan.
	slices.SortStableFunc(s.queue, func(a, b named) int {
		return cmp.Or(cmp.Compare(strings.Count(a.name, "."), strings.Count(b.name, ".")), cmp.Compare(a.name, b.name))
	})
	s.run()
	// A variable may refer to a container only for the moment, so it names none that a module leads to.
	s.addLocals()
	s.run()
}

func (s *search) run() {
	const cost = 160
	for ; len(s.queue) > 0 && len(s.seen) < maxObjects; s.queue = s.queue[1:] {
		s.memory.Room.Take(cost)
		s.expand(s.queue[0])
	}
}

func (s *search) addLocals() {
	threads := s.Threads(s.runtime)
	for _, id := range slices.Sorted(maps.Keys(threads)) {
		for _, state := range threads[id] {
			var locals []func()
			for function, a := range s.Locals(state) {
				locals = append(locals, func() { s.addAttribute(function+".<locals>", a, 1) })
			}
			// A caller has had a value for longer than those that it has passed it to.
			for _, add := range slices.Backward(locals) {
				add()
			}
		}
	}
}

func (s *search) expand(from named) {
	if from.isItem {
		from.name += "[]"
	}
	if from.Kind != cpython.Scalar {
		for a := range s.Attributes(from.object, from.Type) {
			s.addAttribute(from.name, a, from.steps+1)
		}
	}
	if length := s.Length(from.object); !strings.Contains(from.name, "[]") && (from.Kind == cpython.List && length <= fewItems || from.Kind == cpython.Dict && length <= fewEntries) {
		for item := range s.Items(from.object, from.Kind) {
			if t := s.blockAt(item).Type; t != nil && t.Kind == cpython.Plain && !s.seen[item] {
				s.seen[item], s.queue = true, append(s.queue, named{item, t, from.name, from.steps + 1, true})
			}
		}
	}
}

// isNew reports an object that has no name yet, and is worth one.
func (s *search) isNew(object uint64) bool {
	b := s.blockAt(object)
	return b.Type != nil && (b.Type.Kind != cpython.Scalar || b.IsLarge) && !s.seen[object]
}

func (s *search) holdsAnything(object uint64, t *cpython.Type) bool {
	for range s.Attributes(object, t) {
		return true
	}
	return false
}

func (s *search) addAttribute(of string, a cpython.Attribute, steps int) {
	if !s.isNew(a.Value) {
		return
	}
	// Most are parts of the program that hold nothing, and reading their names would take most of the time.
	if t := s.blockAt(a.Value).Type; t.Kind == cpython.Wrapper || t.Kind == cpython.Function && !s.holdsAnything(a.Value, t) {
		s.seen[a.Value] = true
		s.visit(Program, a.Value)
		return
	}
	if name := s.NameOf(a); name != "" && (!strings.HasSuffix(name, "__") || slices.Contains(holdingAttributes, name)) {
		s.add(of+"."+name, a.Value, steps)
	}
}

func (s *search) add(name string, object uint64, steps int) {
	if !s.isNew(object) {
		return
	}
	b := s.blockAt(object)
	s.seen[object] = true
	kind, length, holder := b.Type.Kind, s.Length(object), Program
	switch kind {
	case cpython.Cell, cpython.Tuple:
		if kind == cpython.Tuple && length > fewItems {
			holder = name
			break
		}
		// These only pass their name on.
		for item := range s.Items(object, kind) {
			if steps < maxSteps {
				s.add(name, item, steps+1)
			}
		}
	case cpython.List, cpython.Dict:
		if length > fewItems || length > 0 && len(s.names) < maxNames {
			holder = name
		}
	case cpython.Scalar, cpython.Opaque:
		holder = name
	case cpython.Plain:
		if steps >= maxSteps {
			holder = name
		}
	}
	if len(s.names) >= 2*maxNames && !s.names[holder] {
		holder = Program
	}
	s.names[holder] = true
	s.visit(holder, object)
	if steps < maxSteps && kind != cpython.Wrapper && kind != cpython.Weak && kind != cpython.Cell {
		s.queue = append(s.queue, named{object: object, Type: b.Type, name: name, steps: steps})
	}
}
