package report

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	pprof "github.com/google/pprof/profile"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
)

// maxTextBytes cuts the strings of a recording. The receiver writes none above 2 KiB.
const maxTextBytes = 16 << 10

func boundedText(text string) string {
	if len(text) > maxTextBytes {
		text = strings.Clone(text[:maxTextBytes])
	}
	return Printable(text)
}

// pool holds each distinct stack of a recording once, in pprof's types. Ids
// count from 1 in order of first appearance. All its text is Printable.
type pool struct {
	functions map[pprof.Function]*pprof.Function
	mappings  map[pprof.Mapping]*pprof.Mapping
	locations map[string]*pprof.Location
	stacks    map[string]*stack
	labels    map[string]*labels
}

type stack struct {
	id        int
	locations []*pprof.Location
}

type labels struct {
	id     int
	values map[string][]string
}

func newPool() pool {
	return pool{
		functions: map[pprof.Function]*pprof.Function{},
		mappings:  map[pprof.Mapping]*pprof.Mapping{},
		locations: map[string]*pprof.Location{},
		stacks:    map[string]*stack{},
		labels:    map[string]*labels{},
	}
}

func intern[K comparable, V any](known map[K]V, key K, create func() V) V {
	value, ok := known[key]
	if !ok {
		value = create()
		known[key] = value
	}
	return value
}

// decoder moves the entries of one request's dictionary into the pool. An index
// that is out of range reads as a zero entry, and sets err.
type decoder struct {
	pool      *pool
	tables    pprofile.ProfilesDictionary
	mappings  cache[*pprof.Mapping]
	functions cache[*pprof.Function]
	locations cache[*pprof.Location]
	stacks    cache[*stack]
	labelSets map[string]*labels
	owned     map[ownedLabels]*labels
	// Many entries can refer to one string or attribute.
	texts, values cache[string]
	err           error
	// These are reused, since most stacks and locations are in the pool already.
	stackKey, locationKey []byte
	frames                []*pprof.Location
	lines                 []pprof.Line
}

func newDecoder(p *pool, tables pprofile.ProfilesDictionary) *decoder {
	return &decoder{
		pool: p, tables: tables, labelSets: map[string]*labels{}, owned: map[ownedLabels]*labels{},
		mappings: make(cache[*pprof.Mapping], tables.MappingTable().Len()), functions: make(cache[*pprof.Function], tables.FunctionTable().Len()),
		locations: make(cache[*pprof.Location], tables.LocationTable().Len()), stacks: make(cache[*stack], tables.StackTable().Len()),
		texts: make(cache[string], tables.StringTable().Len()), values: make(cache[string], tables.AttributeTable().Len()),
	}
}

// cache has what the entries of one table have been turned into so far.
type cache[T comparable] []T

func (c cache[T]) get(index int32, convert func(int32) T) (none T) {
	if index < 0 || int(index) >= len(c) {
		return convert(index)
	} else if c[index] == none {
		c[index] = convert(index)
	}
	return c[index]
}

func entry[T any](d *decoder, name string, table interface {
	Len() int
	At(int) T
}, index int32, zero func() T,
) T {
	if index >= 0 && int(index) < table.Len() {
		return table.At(int(index))
	}
	if d.err == nil {
		d.err = fmt.Errorf("the dictionary has no %s %d", name, index)
	}
	return zero()
}

func (d *decoder) text(index int32) string {
	return d.texts.get(index, func(int32) string {
		return boundedText(entry(d, "string", d.tables.StringTable(), index, func() string { return "" }))
	})
}

func (d *decoder) labels(indices pcommon.Int32Slice) *labels {
	var local []byte
	for _, index := range indices.All() {
		local = binary.AppendVarint(local, int64(index))
	}
	return intern(d.labelSets, string(local), func() *labels {
		values := map[string][]string{}
		for _, index := range indices.All() {
			attribute := entry(d, "attribute", d.tables.AttributeTable(), index, pprofile.NewKeyValueAndUnit)
			value := d.values.get(index, func(int32) string { return boundedText(attribute.Value().AsString()) })
			values[d.text(attribute.KeyStrindex())] = []string{value}
		}
		return d.pool.labelsOf(values)
	})
}

func (p *pool) labelsOf(values map[string][]string) *labels {
	return intern(p.labels, fmt.Sprintf("%q", values), func() *labels { return &labels{id: len(p.labels) + 1, values: values} })
}

type ownedLabels struct {
	*labels
	owner *process
}

// withOwner adds the service and the pid, which other producers put on the resource alone.
func (d *decoder) withOwner(l *labels, owner *process) *labels {
	return intern(d.owned, ownedLabels{l, owner}, func() *labels {
		values := map[string][]string{}
		if owner.service != "" {
			values[otlp.ServiceName] = []string{owner.service}
		}
		if owner.pid != 0 {
			values[otlp.ProcessPID] = []string{strconv.Itoa(owner.pid)}
		}
		maps.Copy(values, l.values)
		return d.pool.labelsOf(values)
	})
}

func (d *decoder) stack(index int32) *stack { return d.stacks.get(index, d.readStack) }

func (d *decoder) readStack(index int32) *stack {
	d.stackKey, d.frames = d.stackKey[:0], d.frames[:0]
	for _, i := range entry(d, "stack", d.tables.StackTable(), index, pprofile.NewStack).LocationIndices().All() {
		location := d.locations.get(i, d.location)
		d.stackKey, d.frames = binary.AppendUvarint(d.stackKey, location.ID), append(d.frames, location)
	}
	s := d.pool.stacks[string(d.stackKey)]
	if s == nil {
		s = &stack{id: len(d.pool.stacks) + 1, locations: slices.Clone(d.frames)}
		d.pool.stacks[string(d.stackKey)] = s
	}
	return s
}

func (d *decoder) location(index int32) *pprof.Location {
	source := entry(d, "location", d.tables.LocationTable(), index, pprofile.NewLocation)
	var mapping *pprof.Mapping
	var mappingID uint64
	if source.MappingIndex() != 0 {
		mapping = d.mappings.get(source.MappingIndex(), d.mapping)
		mappingID = mapping.ID
	}
	d.locationKey, d.lines = binary.AppendUvarint(binary.AppendUvarint(d.locationKey[:0], mappingID), source.Address()), d.lines[:0]
	for _, line := range source.Lines().All() {
		function := d.functions.get(line.FunctionIndex(), d.function)
		if function.Name == "" {
			function = d.pool.function(pprof.Function{Name: addressOf(mapping, source.Address()), Filename: function.Filename})
		}
		d.lines = append(d.lines, pprof.Line{Function: function, Line: line.Line()})
		d.locationKey = binary.AppendVarint(binary.AppendUvarint(d.locationKey, function.ID), line.Line())
	}
	location := d.pool.locations[string(d.locationKey)]
	if location == nil {
		if len(d.lines) == 0 {
			d.lines = append(d.lines, pprof.Line{Function: d.pool.function(pprof.Function{Name: addressOf(mapping, source.Address())})})
		}
		location = &pprof.Location{ID: uint64(len(d.pool.locations) + 1), Mapping: mapping, Address: source.Address(), Line: slices.Clone(d.lines)}
		d.pool.locations[string(d.locationKey)] = location
	}
	return location
}

// addressOf names a frame that another producer has left unnamed, by its place in its file.
func addressOf(m *pprof.Mapping, address uint64) string {
	switch {
	case m == nil || m.File == "":
		return fmt.Sprintf("%#x", address)
	case m.Start <= address && address < m.Limit:
		return fmt.Sprintf("%s+%#x", path.Base(m.File), address-m.Start+m.Offset)
	}
	return fmt.Sprintf("%s+%#x", path.Base(m.File), address)
}

func (d *decoder) function(index int32) *pprof.Function {
	source := entry(d, "function", d.tables.FunctionTable(), index, pprofile.NewFunction)
	name, systemName := d.text(source.NameStrindex()), d.text(source.SystemNameStrindex())
	return d.pool.function(pprof.Function{Name: cmp.Or(name, systemName), SystemName: systemName, Filename: d.text(source.FilenameStrindex())})
}

func (p *pool) function(function pprof.Function) *pprof.Function {
	return intern(p.functions, function, func() *pprof.Function {
		numbered := function
		numbered.ID = uint64(len(p.functions) + 1)
		return &numbered
	})
}

func (d *decoder) mapping(index int32) *pprof.Mapping {
	source := entry(d, "mapping", d.tables.MappingTable(), index, pprofile.NewMapping)
	mapping := pprof.Mapping{
		Start: source.MemoryStart(), Limit: source.MemoryLimit(), Offset: source.FileOffset(), File: d.text(source.FilenameStrindex()),
		// These keep pprof from naming the frames again, from whatever file has that path now.
		HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true,
	}
	if id := d.labels(source.AttributeIndices()).values[otlp.GNUBuildID]; id != nil {
		mapping.BuildID = id[0]
	}
	return intern(d.pool.mappings, mapping, func() *pprof.Mapping {
		numbered := mapping
		numbered.ID = uint64(len(d.pool.mappings) + 1)
		return &numbered
	})
}
