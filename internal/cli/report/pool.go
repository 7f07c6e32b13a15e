package report

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"path"
	"strconv"

	pprof "github.com/google/pprof/profile"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
)

// maxTextBytes cuts the strings of a recording. The receiver writes none above 2 KiB.
const maxTextBytes = 16 << 10

func boundedText(text string) string { return Printable(text[:min(len(text), maxTextBytes)]) }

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
	mappings  map[int32]*pprof.Mapping
	functions map[int32]*pprof.Function
	locations map[int32]*pprof.Location
	stacks    map[int32]*stack
	labelSets map[string]*labels
	owned     map[ownedLabels]*labels
	// Many entries can refer to one string or attribute.
	texts, values map[int32]string
	err           error
}

func newDecoder(p *pool, tables pprofile.ProfilesDictionary) *decoder {
	return &decoder{
		pool: p, tables: tables, mappings: map[int32]*pprof.Mapping{}, functions: map[int32]*pprof.Function{},
		locations: map[int32]*pprof.Location{}, stacks: map[int32]*stack{}, labelSets: map[string]*labels{},
		texts: map[int32]string{}, values: map[int32]string{}, owned: map[ownedLabels]*labels{},
	}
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
	return intern(d.texts, index, func() string {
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
			value := intern(d.values, index, func() string { return boundedText(attribute.Value().AsString()) })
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

func (d *decoder) stack(index int32) *stack {
	return intern(d.stacks, index, func() *stack {
		var key []byte
		var locations []*pprof.Location
		for _, i := range entry(d, "stack", d.tables.StackTable(), index, pprofile.NewStack).LocationIndices().All() {
			location := intern(d.locations, i, func() *pprof.Location { return d.location(i) })
			locations = append(locations, location)
			key = binary.AppendUvarint(key, location.ID)
		}
		return intern(d.pool.stacks, string(key), func() *stack {
			return &stack{id: len(d.pool.stacks) + 1, locations: locations}
		})
	})
}

func (d *decoder) location(index int32) *pprof.Location {
	source := entry(d, "location", d.tables.LocationTable(), index, pprofile.NewLocation)
	location := &pprof.Location{ID: uint64(len(d.pool.locations) + 1), Address: source.Address()}
	mappingID := uint64(0)
	if source.MappingIndex() != 0 {
		location.Mapping = intern(d.mappings, source.MappingIndex(), func() *pprof.Mapping { return d.mapping(source.MappingIndex()) })
		mappingID = location.Mapping.ID
	}
	key := binary.AppendUvarint(binary.AppendUvarint(nil, mappingID), location.Address)
	for _, line := range source.Lines().All() {
		function := intern(d.functions, line.FunctionIndex(), func() *pprof.Function { return d.function(line.FunctionIndex()) })
		if function.Name == "" {
			function = d.pool.function(pprof.Function{Name: addressOf(location), Filename: function.Filename})
		}
		location.Line = append(location.Line, pprof.Line{Function: function, Line: line.Line()})
		key = binary.AppendVarint(binary.AppendUvarint(key, function.ID), line.Line())
	}
	if location.Line == nil {
		location.Line = []pprof.Line{{Function: d.pool.function(pprof.Function{Name: addressOf(location)})}}
	}
	return intern(d.pool.locations, string(key), func() *pprof.Location { return location })
}

// addressOf names a frame that another producer has left unnamed, by its place in its file.
func addressOf(l *pprof.Location) string {
	m := l.Mapping
	switch {
	case m == nil || m.File == "":
		return fmt.Sprintf("%#x", l.Address)
	case m.Start <= l.Address && l.Address < m.Limit:
		return fmt.Sprintf("%s+%#x", path.Base(m.File), l.Address-m.Start+m.Offset)
	}
	return fmt.Sprintf("%s+%#x", path.Base(m.File), l.Address)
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
