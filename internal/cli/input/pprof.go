package input

import (
	"maps"
	"path"
	"slices"

	pprof "github.com/google/pprof/profile"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
)

// converter fills the dictionary of one request. Entry 0 of each table stands for none.
type converter struct {
	pprofile.ProfilesDictionary
	strings    map[string]int32
	attributes map[[2]string]int32
	mappings   map[*pprof.Mapping]int32
	functions  map[*pprof.Function]int32
	locations  map[*pprof.Location]int32
}

// fromPprof returns a request with a profile for each sample type, of a process that is named after its first mapping.
func fromPprof(p *pprof.Profile) pprofile.Profiles {
	data := pprofile.NewProfiles()
	c := &converter{
		data.Dictionary(), map[string]int32{}, map[[2]string]int32{},
		map[*pprof.Mapping]int32{}, map[*pprof.Function]int32{}, map[*pprof.Location]int32{},
	}
	c.text("")
	c.MappingTable().AppendEmpty()
	c.addCode(p)
	resource := data.ResourceProfiles().AppendEmpty()
	if len(p.Mapping) > 0 && p.Mapping[0].File != "" {
		resource.Resource().Attributes().PutStr(otlp.ExecutableName, path.Base(p.Mapping[0].File))
	}
	profiles := resource.ScopeProfiles().AppendEmpty().Profiles()
	for _, t := range p.SampleType {
		out := profiles.AppendEmpty()
		c.setType(out.SampleType(), t)
		if p.PeriodType != nil {
			c.setType(out.PeriodType(), p.PeriodType)
		}
		out.SetPeriod(p.Period)
		out.SetTime(pcommon.Timestamp(p.TimeNanos))
		out.SetDurationNano(uint64(max(0, p.DurationNanos)))
	}
	for _, sample := range p.Sample {
		c.addSample(profiles, sample)
	}
	return data
}

func (c *converter) text(text string) int32 {
	if _, known := c.strings[text]; !known {
		c.strings[text] = int32(c.StringTable().Len())
		c.StringTable().Append(text)
	}
	return c.strings[text]
}

func (c *converter) attribute(key, value string) int32 {
	pair := [2]string{key, value}
	if _, known := c.attributes[pair]; !known {
		c.attributes[pair] = int32(c.AttributeTable().Len())
		out := c.AttributeTable().AppendEmpty()
		out.SetKeyStrindex(c.text(key))
		out.Value().SetStr(value)
	}
	return c.attributes[pair]
}

func (c *converter) setType(out pprofile.ValueType, t *pprof.ValueType) {
	out.SetTypeStrindex(c.text(t.Type))
	out.SetUnitStrindex(c.text(t.Unit))
}

func (c *converter) addCode(p *pprof.Profile) {
	for _, m := range p.Mapping {
		c.mappings[m] = int32(c.MappingTable().Len())
		out := c.MappingTable().AppendEmpty()
		out.SetMemoryStart(m.Start)
		out.SetMemoryLimit(m.Limit)
		out.SetFileOffset(m.Offset)
		out.SetFilenameStrindex(c.text(m.File))
		out.AttributeIndices().Append(c.attribute(otlp.GNUBuildID, m.BuildID))
	}
	c.FunctionTable().AppendEmpty()
	for _, f := range p.Function {
		c.functions[f] = int32(c.FunctionTable().Len())
		out := c.FunctionTable().AppendEmpty()
		out.SetNameStrindex(c.text(f.Name))
		out.SetSystemNameStrindex(c.text(f.SystemName))
		out.SetFilenameStrindex(c.text(f.Filename))
	}
	for _, l := range p.Location {
		c.locations[l] = int32(c.LocationTable().Len())
		out := c.LocationTable().AppendEmpty()
		out.SetAddress(l.Address)
		out.SetMappingIndex(c.mappings[l.Mapping])
		for _, line := range l.Line {
			to := out.Lines().AppendEmpty()
			to.SetFunctionIndex(c.functions[line.Function])
			to.SetLine(line.Line)
		}
	}
}

func (c *converter) addSample(profiles pprofile.ProfilesSlice, sample *pprof.Sample) {
	stack := c.StackTable().AppendEmpty()
	for _, l := range sample.Location {
		stack.LocationIndices().Append(c.locations[l])
	}
	var attributes []int32
	for _, key := range slices.Sorted(maps.Keys(sample.Label)) {
		for _, value := range sample.Label[key] {
			attributes = append(attributes, c.attribute(key, value))
		}
	}
	for column, value := range sample.Value {
		if value != 0 {
			out := profiles.At(column).Samples().AppendEmpty()
			out.SetStackIndex(int32(c.StackTable().Len() - 1))
			out.Values().Append(value)
			out.AttributeIndices().Append(attributes...)
		}
	}
}
