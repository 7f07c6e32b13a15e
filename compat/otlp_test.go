package compat

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"
)

// facts is a set of statements about what was emitted, such as "metric ebpfprof.cpu.time has unit s".
// A release's emitted.txt has one on each line.
type facts map[string]bool

func (f facts) add(format string, args ...any) { f[fmt.Sprintf(format, args...)] = true }

// missing returns those of the wanted facts that f lacks.
func (f facts) missing(wanted []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(fact string) bool { return f[fact] })
}

// addRequests adds the facts of OTLP requests, which are JSON with one on each line.
func (f facts) addRequests(t *testing.T, requests []byte) {
	for line := range bytes.Lines(requests) {
		if bytes.Contains(line, []byte(`"resourceMetrics"`)) {
			metrics, err := (&pmetric.JSONUnmarshaler{}).UnmarshalMetrics(line)
			require.NoError(t, err)
			f.addMetrics(metrics)
		} else {
			profiles, err := (&pprofile.JSONUnmarshaler{}).UnmarshalProfiles(line)
			require.NoError(t, err)
			f.addProfiles(profiles)
		}
	}
}

func (f facts) addMetrics(metrics pmetric.Metrics) {
	for _, resource := range metrics.ResourceMetrics().All() {
		f.addAttributes("the resource of metrics", resource.Resource().Attributes())
		for _, scope := range resource.ScopeMetrics().All() {
			f.add("the scope of metrics is %s", scope.Scope().Name())
			for _, m := range scope.Metrics().All() {
				f.addMetric(m)
			}
		}
	}
}

func (f facts) addMetric(m pmetric.Metric) {
	subject := "metric " + m.Name()
	f.add("%s has unit %s", subject, m.Unit())
	switch m.Type() {
	case pmetric.MetricTypeGauge:
		for _, point := range m.Gauge().DataPoints().All() {
			f.add("%s is a Gauge of %s", subject, point.ValueType())
			f.addAttributes(subject, point.Attributes())
		}
	case pmetric.MetricTypeSum:
		for _, point := range m.Sum().DataPoints().All() {
			f.add("%s is a %s Sum of %s, monotonic: %t", subject, m.Sum().AggregationTemporality(), point.ValueType(), m.Sum().IsMonotonic())
			f.addAttributes(subject, point.Attributes())
		}
	case pmetric.MetricTypeExponentialHistogram:
		for _, point := range m.ExponentialHistogram().DataPoints().All() {
			f.add("%s is a %s ExponentialHistogram", subject, m.ExponentialHistogram().AggregationTemporality())
			f.addAttributes(subject, point.Attributes())
		}
	}
}

func (f facts) addProfiles(profiles pprofile.Profiles) {
	dictionary := profiles.Dictionary()
	text := func(index int32) string { return dictionary.StringTable().At(int(index)) }
	addIndexed := func(subject string, indices pcommon.Int32Slice) {
		for _, index := range indices.All() {
			entry := dictionary.AttributeTable().At(int(index))
			f.addAttribute(subject, text(entry.KeyStrindex()), entry.Value())
		}
	}
	for _, mapping := range dictionary.MappingTable().All() {
		addIndexed("a mapping", mapping.AttributeIndices())
	}
	for _, location := range dictionary.LocationTable().All() {
		addIndexed("a location", location.AttributeIndices())
	}
	for _, resource := range profiles.ResourceProfiles().All() {
		f.addAttributes("the resource of profiles", resource.Resource().Attributes())
		for _, scope := range resource.ScopeProfiles().All() {
			f.add("the scope of profiles is %s", scope.Scope().Name())
			for _, p := range scope.Profiles().All() {
				name, unit := text(p.SampleType().TypeStrindex()), text(p.SampleType().UnitStrindex())
				period := text(p.PeriodType().TypeStrindex()) + ":" + text(p.PeriodType().UnitStrindex())
				f[profileTypeFact(name, unit, period)] = true
				for _, sample := range p.Samples().All() {
					addIndexed("profile "+name, sample.AttributeIndices())
				}
			}
		}
	}
}

// profileTypeFact takes the period as its type and unit with a colon between, as in "memory:bytes".
func profileTypeFact(name, unit, period string) string {
	return fmt.Sprintf("profile %s has unit %s and period %q", name, unit, period)
}

func (f facts) addAttributes(subject string, attributes pcommon.Map) {
	for key, value := range attributes.All() {
		f.addAttribute(subject, key, value)
	}
}

func (f facts) addAttribute(subject, key string, value pcommon.Value) {
	f[attributeFact(subject, key, value.Type())] = true
	// Queries select by these values, which come from short lists.
	if strings.HasPrefix(key, "ebpfprof.") && key != "ebpfprof.process.key" || key == "profile.frame.type" {
		f.add("attribute %s can be %s", key, value.AsString())
	}
}

func attributeFact(subject, key string, valueType pcommon.ValueType) string {
	return fmt.Sprintf("%s has attribute %s of type %s", subject, key, valueType)
}
