package otlpcheck

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pprofile"
)

const (
	maxSamples        = 16_000
	maxFrames         = 1000
	maxAttributes     = 26
	maxAttributeBytes = 2048
	// knownTypes matches "type/unit period type/period unit".
	knownTypes = `^((resident|leak_growth)_space/bytes memory/bytes|samples/count cpu/nanoseconds|off_cpu/nanoseconds /|` +
		`((mmap_|kernel_|cuda_|cuda_host_)?(alloc|inuse|leak)|short_lived|lost|held)_(space/bytes|objects/count) memory/bytes)$`
)

// Profiles returns the rules that a request breaks, or nil.
func Profiles(data pprofile.Profiles) error {
	c := &checker{tables: data.Dictionary(), types: regexp.MustCompile(knownTypes), inline: map[string]bool{}}
	size := (&pprofile.ProtoMarshaler{}).ProfilesSize(data)
	c.check(size <= maxRequestBytes, "the request takes %d bytes", size)
	c.readTables()
	if len(c.problems) > 0 {
		// What follows relies on index 0 of every table.
		return errors.Join(c.problems...)
	}
	for _, resource := range data.ResourceProfiles().All() {
		c.checkResource(resource.Resource())
		c.checkInline(resource.Resource().Attributes())
		for _, scope := range resource.ScopeProfiles().All() {
			c.checkAttributes(scope.Scope().Attributes())
			c.checkInline(scope.Scope().Attributes())
			for _, profile := range scope.Profiles().All() {
				c.checkProfile(profile)
			}
		}
	}
	c.checkEntries()
	return errors.Join(c.problems...)
}

type checker struct {
	problems
	tables pprofile.ProfilesDictionary
	types  *regexp.Regexp
	// inline holds the text of attributes, which marshalling may also have put
	// in the string table.
	inline map[string]bool

	strings, attributes, functions, mappings, locations, stacks, links table
}

// table records which entries of a dictionary table are referred to.
type table struct {
	name string
	used []bool
}

// readTable checks the zero entry and looks for duplicates. spell gives the
// content of an entry.
func readTable[T any](c *checker, name string, entries interface {
	Len() int
	At(int) T
}, zero T, spell func(T) string,
) table {
	c.check(entries.Len() > 0 && spell(entries.At(0)) == spell(zero), "%s 0 is not the zero value", name)
	seen := map[string]bool{}
	for i := range entries.Len() {
		content := spell(entries.At(i))
		c.check(!seen[content], "%s %d is a duplicate", name, i)
		seen[content] = true
	}
	return table{name: name, used: make([]bool, entries.Len())}
}

func (c *checker) readTables() {
	c.strings = readTable(c, "string", c.tables.StringTable(), "", strings.Clone)
	c.attributes = readTable(c, "attribute", c.tables.AttributeTable(), pprofile.NewKeyValueAndUnit(), func(a pprofile.KeyValueAndUnit) string {
		return fmt.Sprintln(a.KeyStrindex(), a.UnitStrindex(), a.Value().Type(), a.Value().AsString())
	})
	c.functions = readTable(c, "function", c.tables.FunctionTable(), pprofile.NewFunction(), func(f pprofile.Function) string {
		return fmt.Sprint(f.NameStrindex(), f.SystemNameStrindex(), f.FilenameStrindex(), f.StartLine())
	})
	c.mappings = readTable(c, "mapping", c.tables.MappingTable(), pprofile.NewMapping(), func(m pprofile.Mapping) string {
		return fmt.Sprint(m.MemoryStart(), m.MemoryLimit(), m.FileOffset(), m.FilenameStrindex(), m.AttributeIndices().AsRaw())
	})
	c.locations = readTable(c, "location", c.tables.LocationTable(), pprofile.NewLocation(), func(l pprofile.Location) string {
		content := fmt.Append(nil, l.MappingIndex(), l.Address(), l.AttributeIndices().AsRaw())
		for _, line := range l.Lines().All() {
			content = fmt.Appendln(content, line.FunctionIndex(), line.Line(), line.Column())
		}
		return string(content)
	})
	c.stacks = readTable(c, "stack", c.tables.StackTable(), pprofile.NewStack(), func(s pprofile.Stack) string {
		return fmt.Sprint(s.LocationIndices().AsRaw())
	})
	c.links = readTable(c, "link", c.tables.LinkTable(), pprofile.NewLink(), func(l pprofile.Link) string {
		return fmt.Sprint(l.TraceID(), "/", l.SpanID())
	})
}

// use records a reference, and returns an index that is safe to follow.
func (c *checker) use(t table, index int32) int {
	if index < 0 || int(index) >= len(t.used) {
		c.check(false, "%s %d is out of range", t.name, index)
		return 0
	}
	t.used[index] = true
	return int(index)
}

func (c *checker) text(index int32) string {
	return c.tables.StringTable().At(c.use(c.strings, index))
}

func (c *checker) useAttributes(indices pcommon.Int32Slice) {
	for _, index := range indices.All() {
		c.use(c.attributes, index)
	}
}

func (c *checker) checkInline(attributes pcommon.Map) {
	for key, value := range attributes.All() {
		c.check(value.Type() != pcommon.ValueTypeInt, "%s is an integer on a resource or scope", key)
		c.inline[key], c.inline[value.Str()] = true, true
	}
}

func (c *checker) checkProfile(p pprofile.Profile) {
	name, periodType := c.text(p.SampleType().TypeStrindex()), c.text(p.PeriodType().TypeStrindex())
	full := fmt.Sprintf("%s/%s %s/%s", name, c.text(p.SampleType().UnitStrindex()), periodType, c.text(p.PeriodType().UnitStrindex()))
	c.check(c.types.MatchString(full), "%q is not a known type", full)
	c.check(p.Period() > 0 || name == "off_cpu", "%s has no period", name)
	c.check(p.Time() > 0 && p.DurationNano() > 0, "%s has no time or no duration", name)
	c.check(p.Samples().Len() <= maxSamples, "%s has %d samples", name, p.Samples().Len())
	c.useAttributes(p.AttributeIndices())

	seen := map[string]bool{}
	for _, sample := range p.Samples().All() {
		values := sample.Values().AsRaw()
		c.check(len(values) == 1 && values[0] > 0, "a sample of %s has the values %v, not one above zero", name, values)
		c.check(c.use(c.stacks, sample.StackIndex()) != 0, "a sample of %s has an empty stack", name)
		c.use(c.links, sample.LinkIndex())

		keys := c.checkSampleAttributes(sample)
		c.check(keys["service.name"], "a sample of %s has no service.name", name)
		c.check(keys["ebpfprof.heap.source"] || periodType != "memory" || name == "resident_space", "a sample of %s has no ebpfprof.heap.source", name)

		identity := fmt.Sprint(sample.StackIndex(), sample.LinkIndex(), slices.Sorted(slices.Values(sample.AttributeIndices().AsRaw())))
		c.check(!seen[identity], "equal samples of %s are not merged", name)
		seen[identity] = true
	}
}

// checkSampleAttributes returns the keys that the sample has.
func (c *checker) checkSampleAttributes(sample pprofile.Sample) map[string]bool {
	c.check(sample.AttributeIndices().Len() <= maxAttributes, "a sample has %d attributes", sample.AttributeIndices().Len())
	keys := map[string]bool{}
	for _, index := range sample.AttributeIndices().All() {
		attribute := c.tables.AttributeTable().At(c.use(c.attributes, index))
		key, value := c.text(attribute.KeyStrindex()), attribute.Value()
		c.check(value.Type() == pcommon.ValueTypeStr || value.Type() == pcommon.ValueTypeInt, "%s is neither a string nor an integer", key)
		c.check(len(value.Str()) <= maxAttributeBytes, "%s is %d bytes long", key, len(value.Str()))
		c.check(!keys[key], "%s is on a sample twice", key)
		keys[key] = true
	}
	return keys
}

// checkEntries follows the references between tables. Those of an unused entry
// count too, which hides nothing, because that entry is reported.
func (c *checker) checkEntries() {
	for _, stack := range c.tables.StackTable().All() {
		frames := 0
		for _, index := range stack.LocationIndices().All() {
			lines := c.tables.LocationTable().At(c.use(c.locations, index)).Lines().Len()
			c.check(lines > 0, "location %d has no line", index)
			frames += lines
		}
		c.check(frames <= maxFrames, "a stack has %d frames", frames)
	}
	for i, location := range c.tables.LocationTable().All() {
		c.use(c.mappings, location.MappingIndex())
		c.useAttributes(location.AttributeIndices())
		for _, line := range location.Lines().All() {
			function := c.tables.FunctionTable().At(c.use(c.functions, line.FunctionIndex()))
			c.check(c.text(function.NameStrindex()) != "", "location %d has an unnamed function", i)
			c.text(function.SystemNameStrindex())
			c.text(function.FilenameStrindex())
		}
	}
	for _, mapping := range c.tables.MappingTable().All() {
		c.text(mapping.FilenameStrindex())
		c.useAttributes(mapping.AttributeIndices())
	}
	for _, attribute := range c.tables.AttributeTable().All() {
		c.text(attribute.KeyStrindex())
		c.text(attribute.UnitStrindex())
		c.checkText(attribute.Value().Str())
		c.inline[attribute.Value().Str()] = true
	}
	for i, text := range c.tables.StringTable().All() {
		c.checkText(text)
		c.strings.used[i] = c.strings.used[i] || c.inline[text]
	}
	for _, t := range []table{c.strings, c.attributes, c.functions, c.mappings, c.locations, c.stacks, c.links} {
		for i := 1; i < len(t.used); i++ {
			c.check(t.used[i], "%s %d is unused", t.name, i)
		}
	}
}
