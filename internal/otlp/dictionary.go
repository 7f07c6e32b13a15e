package otlp

import (
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Bounds on protobuf sizes, which let a request be sized while it grows.
const (
	// entryBytes covers a table entry or a line, less its text and its lists.
	entryBytes = 48
	indexBytes = 3
	// stringBytes covers the tag and the length of a string.
	stringBytes = 3
)

// attribute is a string if text is set, and otherwise an integer. One with
// neither is unknown, and is not sent.
type attribute struct {
	key, text string
	number    int64
}

type function struct{ name, systemName, file string }

// dictionary fills the tables of one request, with no duplicates.
type dictionary struct {
	tables pprofile.ProfilesDictionary
	// bytes is at least the size of the tables as protobuf.
	bytes int

	strings    map[string]int32
	attributes map[attribute]int32
	functions  map[function]int32
	mappings   map[profile.Mapping]int32
	locations  map[*frame]int32
	stacks     map[*stack]int32
}

func newDictionary(tables pprofile.ProfilesDictionary) *dictionary {
	tables.StringTable().Append("")
	tables.AttributeTable().AppendEmpty()
	tables.FunctionTable().AppendEmpty()
	tables.MappingTable().AppendEmpty()
	tables.LocationTable().AppendEmpty()
	tables.StackTable().AppendEmpty()
	tables.LinkTable().AppendEmpty()
	return &dictionary{
		tables:     tables,
		bytes:      7 * entryBytes,
		strings:    map[string]int32{"": 0},
		attributes: map[attribute]int32{{}: 0},
		functions:  map[function]int32{{}: 0},
		mappings:   map[profile.Mapping]int32{{}: 0},
		locations:  map[*frame]int32{nil: 0},
		stacks:     map[*stack]int32{nil: 0},
	}
}

// intern returns the index of key, calling add to append it to its table first
// if it is new.
func intern[K comparable](indices map[K]int32, key K, add func()) int32 {
	index, ok := indices[key]
	if !ok {
		index = int32(len(indices))
		indices[key] = index
		add()
	}
	return index
}

func (d *dictionary) text(text string) int32 {
	return intern(d.strings, text, func() {
		d.tables.StringTable().Append(text)
		d.bytes += stringBytes + len(text)
	})
}

// attributeIndices returns the indices of those attributes that are known.
func (d *dictionary) attributeIndices(attributes ...attribute) []int32 {
	var indices []int32
	for _, a := range attributes {
		if a.text == "" && a.number == 0 {
			continue
		}
		indices = append(indices, intern(d.attributes, a, func() {
			entry := d.tables.AttributeTable().AppendEmpty()
			entry.SetKeyStrindex(d.text(a.key))
			if a.text != "" {
				entry.Value().SetStr(a.text)
			} else {
				entry.Value().SetInt(a.number)
			}
			d.bytes += entryBytes + len(a.text)
		}))
	}
	return indices
}

func (d *dictionary) function(f function) int32 {
	return intern(d.functions, f, func() {
		entry := d.tables.FunctionTable().AppendEmpty()
		entry.SetNameStrindex(d.text(f.name))
		entry.SetSystemNameStrindex(d.text(f.systemName))
		entry.SetFilenameStrindex(d.text(f.file))
		d.bytes += entryBytes
	})
}

func (d *dictionary) mapping(m profile.Mapping) int32 {
	return intern(d.mappings, m, func() {
		entry := d.tables.MappingTable().AppendEmpty()
		entry.SetMemoryStart(m.Start)
		entry.SetMemoryLimit(m.Limit)
		entry.SetFileOffset(m.Offset)
		entry.SetFilenameStrindex(d.text(m.Path))
		entry.AttributeIndices().Append(d.attributeIndices(
			attribute{key: GNUBuildID, text: m.GNUBuildID},
			attribute{key: GoBuildID, text: m.GoBuildID},
			attribute{key: HTLHash, text: m.HTLHash},
		)...)
		d.bytes += entryBytes + 3*indexBytes
	})
}

func (d *dictionary) location(f *frame) int32 {
	return intern(d.locations, f, func() {
		entry := d.tables.LocationTable().AppendEmpty()
		entry.SetMappingIndex(d.mapping(f.mapping.Mapping))
		entry.SetAddress(f.address)
		entry.AttributeIndices().Append(d.attributeIndices(attribute{key: FrameType, text: string(f.kind)})...)
		for _, source := range f.lines {
			line := entry.Lines().AppendEmpty()
			line.SetFunctionIndex(d.function(function{source.Function, source.SystemName, source.File}))
			line.SetLine(int64(source.Line))
		}
		d.bytes += (1 + len(f.lines)) * entryBytes
	})
}

func (d *dictionary) stack(s *stack) int32 {
	return intern(d.stacks, s, func() {
		locations := d.tables.StackTable().AppendEmpty().LocationIndices()
		locations.EnsureCapacity(len(s.frames))
		for _, f := range s.frames {
			locations.Append(d.location(f))
		}
		d.bytes += entryBytes + len(s.frames)*indexBytes
	})
}
