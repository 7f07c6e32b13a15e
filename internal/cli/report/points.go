package report

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
)

// point is a data point of one of the receiver's sums and gauges.
type point struct {
	pmetric.NumberDataPoint
	metric, process string
	isGauge         bool
	resource        pcommon.Resource
}

func points(data pmetric.Metrics) iter.Seq[point] {
	return func(yield func(point) bool) {
		for _, resource := range data.ResourceMetrics().All() {
			p := point{resource: resource.Resource(), process: processKey(resource.Resource())}
			for _, scope := range resource.ScopeMetrics().All() {
				for _, metric := range scope.Metrics().All() {
					p.metric, p.isGauge = metric.Name(), metric.Type() == pmetric.MetricTypeGauge
					for _, p.NumberDataPoint = range numbersOf(metric).All() {
						if !yield(p) {
							return
						}
					}
				}
			}
		}
	}
}

func numbersOf(metric pmetric.Metric) pmetric.NumberDataPointSlice {
	switch ours := strings.HasPrefix(metric.Name(), "ebpfprof."); {
	case ours && metric.Type() == pmetric.MetricTypeGauge:
		return metric.Gauge().DataPoints()
	case ours && metric.Type() == pmetric.MetricTypeSum:
		return metric.Sum().DataPoints()
	}
	return pmetric.NewNumberDataPointSlice()
}

func processKey(resource pcommon.Resource) string {
	if key := text(resource.Attributes(), otlp.ProcessKey); key != "" {
		return key
	}
	return fmt.Sprint(resource.Attributes().AsRaw())
}

func text(attributes pcommon.Map, key string) string {
	if value, ok := attributes.Get(key); ok {
		return value.AsString()
	}
	return ""
}

func integer(attributes pcommon.Map, key string) int64 {
	if value, ok := attributes.Get(key); ok {
		return value.Int()
	}
	return 0
}

// callSeries is what the cumulative sums of calls are kept by.
type callSeries struct {
	process, service, group, function string
	pid, tid                          int64
	since                             pcommon.Timestamp
}

func (p point) isCall() bool { return strings.HasPrefix(p.metric, "ebpfprof.call.") }

func (p point) callSeries() callSeries {
	a := p.Attributes()
	return callSeries{
		process: p.process, service: text(p.resource.Attributes(), otlp.ServiceName), since: p.StartTimestamp(),
		group: text(a, otlp.CallGroup), function: text(a, otlp.FunctionName), pid: integer(a, otlp.ProcessPID), tid: integer(a, otlp.ThreadID),
	}
}

func compareSeries(a, b callSeries) int {
	return cmp.Or(cmp.Compare(a.pid, b.pid), cmp.Compare(a.process, b.process),
		cmp.Compare(a.group, b.group), cmp.Compare(a.function, b.function), cmp.Compare(a.tid, b.tid), cmp.Compare(a.since, b.since))
}

type callSums struct {
	count, errors, bytes int64
	seconds              float64
	// timed is false where only the beginnings of calls are seen.
	timed bool
}

func (s callSums) with(p point) callSums {
	switch value := p.DoubleValue(); {
	case p.metric == otlp.CallCount:
		s.count = p.IntValue()
	case p.metric == otlp.CallErrors:
		s.errors = p.IntValue()
	case p.metric == otlp.CallIO:
		s.bytes = p.IntValue()
	case p.metric == otlp.CallTime && value >= 0 && !math.IsInf(value, 1):
		s.seconds, s.timed = value, true
	}
	return s
}

// since returns what has been added. Sums start again when a thread id has a new owner.
func (s callSums) since(before callSums) callSums {
	if s.count >= before.count && s.seconds >= before.seconds {
		s.count, s.errors, s.bytes = s.count-before.count, s.errors-before.errors, s.bytes-before.bytes
		s.seconds = math.Round((s.seconds-before.seconds)*1e9) / 1e9
	}
	return s
}
