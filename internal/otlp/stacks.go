package otlp

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	unknownFunction = "[unknown]"
	cutMarker       = "[truncated]"
)

// frame is a profile.Frame that is fit to send. Equal frames of one stackSet
// are the same pointer.
type frame struct {
	kind    profile.FrameKind
	mapping *mapping
	address uint64
	lines   []profile.Line

	id int
	// key spells out the content, for ordering.
	key string
	// maxBytes is the most that the frame adds to a request.
	maxBytes int
	// countedIn is the last stack whose size includes the frame.
	countedIn *stack
}

// mapping is a profile.Mapping that is fit to send, or the zero one. Equal mappings
// of one stackSet are the same pointer.
type mapping struct {
	profile.Mapping
	// key stands for the content, for ordering.
	key [16]byte
	// maxBytes is the most that it adds to a request.
	maxBytes int
}

// stack is within the limits on depth and size, and is never empty. Equal
// stacks of one stackSet are the same pointer.
type stack struct {
	frames []*frame
	// maxBytes is the most that the stack and its frames add to a request.
	maxBytes int
}

// cost is the most that pushing f adds to the stack's size.
func (s *stack) cost(f *frame) int {
	switch {
	case f.countedIn == s:
		return indexBytes
	case len(s.frames) > 0 && s.frames[len(s.frames)-1].mapping == f.mapping:
		return indexBytes + f.maxBytes
	}
	return indexBytes + f.maxBytes + f.mapping.maxBytes
}

func (s *stack) push(f *frame) {
	s.maxBytes += s.cost(f)
	s.frames = append(s.frames, f)
	f.countedIn = s
}

func (s *stack) compare(other *stack) int {
	return slices.CompareFunc(s.frames, other.frames, func(a, b *frame) int {
		if a == b {
			return 0
		}
		return cmp.Compare(a.key, b.key)
	})
}

// stackSet repairs the stacks of one snapshot, and then finds the equal ones.
// The order matters: repair can make different stacks equal.
type stackSet struct {
	framesBySource   map[*profile.Frame]*frame
	mappingsBySource map[*profile.Mapping]*mapping
	mappings         map[profile.Mapping]*mapping
	frames           map[string]*frame
	stacks           map[string]*stack
	// key is scratch space.
	key []byte
}

func newStackSet() *stackSet {
	return &stackSet{
		framesBySource:   map[*profile.Frame]*frame{},
		mappingsBySource: map[*profile.Mapping]*mapping{},
		mappings:         map[profile.Mapping]*mapping{},
		frames:           map[string]*frame{},
		stacks:           map[string]*stack{},
	}
}

func (set *stackSet) stack(source []*profile.Frame) *stack {
	s := &stack{frames: make([]*frame, 0, len(source)), maxBytes: entryBytes}
	lines := 0
	for i, sourceFrame := range source {
		f := set.frame(sourceFrame)
		lines += len(f.lines)
		// Any frame but the root must leave a line for the marker.
		if lines+min(1, len(source)-1-i) > maxStackLines || s.maxBytes+s.cost(f) > maxStackBytes {
			s.push(set.marker(cutMarker))
			break
		}
		s.push(f)
	}
	if len(s.frames) == 0 {
		s.push(set.marker(unknownFunction))
	}

	key := set.key[:0]
	for _, f := range s.frames {
		key = binary.AppendUvarint(key, uint64(f.id))
	}
	set.key = key
	if known, ok := set.stacks[string(key)]; ok {
		return known
	}
	set.stacks[string(key)] = s
	return s
}

func (set *stackSet) marker(name string) *frame {
	return set.intern(&frame{mapping: set.mapping(nil), lines: []profile.Line{{Function: name}}})
}

func (set *stackSet) frame(source *profile.Frame) *frame {
	if f, ok := set.framesBySource[source]; ok {
		return f
	}
	f := &frame{kind: source.Kind, address: source.Address, mapping: set.mapping(source.Mapping)}
	for _, line := range source.Lines {
		f.lines = append(f.lines, profile.Line{
			Function:   clean(cmp.Or(line.Function, unknownFunction)),
			SystemName: clean(line.SystemName),
			File:       clean(line.File),
			Line:       line.Line,
		})
	}
	if len(f.lines) == 0 {
		f.lines = []profile.Line{{Function: unknownFunction}}
	}
	f = set.intern(f)
	set.framesBySource[source] = f
	return f
}

// mapping accepts nil.
func (set *stackSet) mapping(source *profile.Mapping) *mapping {
	if m, ok := set.mappingsBySource[source]; ok {
		return m
	}
	// The mapping, its path, and three attributes with their keys.
	m := &mapping{maxBytes: 8 * entryBytes}
	if source != nil {
		m.Mapping = *source
	}
	for _, text := range []*string{&m.Path, &m.GNUBuildID, &m.GoBuildID, &m.HTLHash} {
		*text = clean(*text)
		m.maxBytes += len(*text)
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", m.Mapping))
	copy(m.key[:], sum[:])
	m = cmp.Or(set.mappings[m.Mapping], m)
	set.mappings[m.Mapping], set.mappingsBySource[source] = m, m
	return m
}

func (set *stackSet) intern(f *frame) *frame {
	key := set.key[:0]
	// No valid UTF-8 has the byte that ends each text.
	add := func(text string) { key = append(append(key, text...), 0xff) }
	for _, line := range f.lines {
		add(line.Function)
		add(line.SystemName)
		add(line.File)
		key = binary.BigEndian.AppendUint64(key, uint64(line.Line))
	}
	add(string(f.kind))
	key = append(binary.BigEndian.AppendUint64(key, f.address), f.mapping.key[:]...)
	set.key = key
	if known, ok := set.frames[string(key)]; ok {
		return known
	}
	f.id, f.key = len(set.frames), string(key)
	f.maxBytes = entryBytes
	for _, line := range f.lines {
		f.maxBytes += 2*entryBytes + 3*stringBytes + len(line.Function) + len(line.SystemName) + len(line.File)
	}
	set.frames[f.key] = f
	return f
}
