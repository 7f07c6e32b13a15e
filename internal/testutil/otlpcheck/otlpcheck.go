// Package otlpcheck verifies that OTLP messages are well formed, and that
// Pyroscope and Prometheus would store them whole and under the right labels.
//
// It shares no code or constants with the encoder, whose mistakes it is meant
// to find. docs/backends.md gives the reason for each rule.
package otlpcheck

import (
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

const (
	maxRequestBytes = 1 << 20
	maxProblems     = 20
)

type problems []error

func (p *problems) check(holds bool, format string, args ...any) {
	if !holds && len(*p) < maxProblems {
		*p = append(*p, fmt.Errorf(format, args...))
	}
}

func (p *problems) checkText(text string) {
	p.check(utf8.ValidString(text), "%q is not valid UTF-8", text)
}

func (p *problems) checkAttributes(attributes pcommon.Map) {
	for key, value := range attributes.All() {
		p.checkText(key)
		p.checkText(value.Str())
	}
}

func (p *problems) checkResource(resource pcommon.Resource) {
	p.checkAttributes(resource.Attributes())
	service, ok := resource.Attributes().Get("service.name")
	p.check(ok && service.Str() != "", "a resource has no service.name")
}

// Metrics returns the rules that a request breaks, or nil.
func Metrics(data pmetric.Metrics) error {
	var p problems
	size := (&pmetric.ProtoMarshaler{}).MetricsSize(data)
	p.check(size <= maxRequestBytes, "the request takes %d bytes", size)
	for _, resource := range data.ResourceMetrics().All() {
		p.checkResource(resource.Resource())
		for _, scope := range resource.ScopeMetrics().All() {
			for _, metric := range scope.Metrics().All() {
				p.checkMetric(metric)
			}
		}
	}
	return errors.Join(p...)
}

func (p *problems) checkMetric(metric pmetric.Metric) {
	name := metric.Name()
	p.check(metric.Unit() != "", "%s has no unit", name)
	var points pmetric.NumberDataPointSlice
	switch metric.Type() {
	case pmetric.MetricTypeGauge:
		points = metric.Gauge().DataPoints()
	case pmetric.MetricTypeSum:
		points = metric.Sum().DataPoints()
		p.check(metric.Sum().AggregationTemporality() == pmetric.AggregationTemporalityCumulative, "%s is not cumulative", name)
	case pmetric.MetricTypeExponentialHistogram:
		p.checkHistogram(name, metric.ExponentialHistogram())
		return
	default:
		p.check(false, "%s is neither a sum nor a gauge, nor an exponential histogram", name)
		return
	}
	for _, point := range points.All() {
		p.checkAttributes(point.Attributes())
		p.check(point.StartTimestamp() > 0 && point.StartTimestamp() <= point.Timestamp(), "%s has times out of order", name)
		isSigned := name == "ebpfprof.memory.change" || name == "ebpfprof.memory.growth"
		p.check(point.IntValue() >= 0 && point.DoubleValue() >= 0 || isSigned && !math.IsNaN(point.DoubleValue()), "%s is negative or not a number", name)
	}
}

func (p *problems) checkHistogram(name string, histogram pmetric.ExponentialHistogram) {
	p.check(histogram.AggregationTemporality() == pmetric.AggregationTemporalityCumulative, "%s is not cumulative", name)
	for _, point := range histogram.DataPoints().All() {
		p.checkAttributes(point.Attributes())
		p.check(point.StartTimestamp() > 0 && point.StartTimestamp() <= point.Timestamp(), "%s has times out of order", name)
		count := point.ZeroCount()
		for _, calls := range point.Positive().BucketCounts().All() {
			count += calls
		}
		p.check(count == point.Count(), "the buckets of %s do not add up to its count", name)
	}
}
