package otlp

import (
	"cmp"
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
	mapping profile.Mapping
	address uint64
	lines   []profile.Line

	id int
	// key spells out the content, for ordering.
	key string
	// maxBytes is the most that the frame adds to a request, and maxMappingBytes
	// the most that its mapping does.
	maxBytes, maxMappingBytes int
	// countedIn is the last stack whose size includes the frame.
	countedIn *stack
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
	return indexBytes + f.maxBytes + f.maxMappingBytes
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
	framesBySource map[*profile.Frame]*frame
	frames         map[string]*frame
	stacks         map[string]*stack
}

func newStackSet() *stackSet {
	return &stackSet{
		framesBySource: map[*profile.Frame]*frame{},
		frames:         map[string]*frame{},
		stacks:         map[string]*stack{},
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

	var key []byte
	for _, f := range s.frames {
		key = binary.AppendUvarint(key, uint64(f.id))
	}
	if known, ok := set.stacks[string(key)]; ok {
		return known
	}
	set.stacks[string(key)] = s
	return s
}

func (set *stackSet) marker(name string) *frame {
	return set.intern(&frame{lines: []profile.Line{{Function: name}}})
}

func (set *stackSet) frame(source *profile.Frame) *frame {
	if f, ok := set.framesBySource[source]; ok {
		return f
	}
	f := &frame{kind: source.Kind, address: source.Address}
	if source.Mapping != nil {
		f.mapping = *source.Mapping
		for _, text := range []*string{&f.mapping.Path, &f.mapping.GNUBuildID, &f.mapping.GoBuildID, &f.mapping.HTLHash} {
			*text = clean(*text)
		}
	}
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

func (set *stackSet) intern(f *frame) *frame {
	var key []byte
	for _, line := range f.lines {
		key = fmt.Appendf(key, "%q%q%q%d", line.Function, line.SystemName, line.File, line.Line)
	}
	m := &f.mapping
	key = fmt.Appendf(key, " %x %s %q%q%q%q%x %x %x",
		f.address, f.kind, m.Path, m.GNUBuildID, m.GoBuildID, m.HTLHash, m.Start, m.Limit, m.Offset)
	if known, ok := set.frames[string(key)]; ok {
		return known
	}
	f.id, f.key = len(set.frames), string(key)
	f.maxBytes = entryBytes
	for _, line := range f.lines {
		f.maxBytes += 2*entryBytes + 3*stringBytes + len(line.Function) + len(line.SystemName) + len(line.File)
	}
	// The mapping, its path, and three attributes with their keys.
	f.maxMappingBytes = 8*entryBytes + len(m.Path) + len(m.GNUBuildID) + len(m.GoBuildID) + len(m.HTLHash)
	set.frames[f.key] = f
	return f
}
