package e2e

import (
	"slices"
	"testing"

	pprof "github.com/google/pprof/profile"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/testutil/otlpcheck"
)

// results is a report.Sink for the valid requests of one process.
type results struct {
	*report.Recording
	// metrics has the latest value of each metric.
	metrics map[string]float64
}

func newResults() *results {
	return &results{Recording: report.NewRecording(), metrics: map[string]float64{}}
}

func (r *results) AddProfiles(data pprofile.Profiles) error {
	if err := otlpcheck.Profiles(data); err != nil {
		return err
	}
	return r.Recording.AddProfiles(data)
}

func (r *results) AddMetrics(data pmetric.Metrics) error {
	if err := otlpcheck.Metrics(data); err != nil {
		return err
	}
	for _, resource := range data.ResourceMetrics().All() {
		for _, metric := range resource.ScopeMetrics().At(0).Metrics().All() {
			point := pmetric.NewNumberDataPoint()
			if metric.Type() == pmetric.MetricTypeSum {
				point = metric.Sum().DataPoints().At(0)
			} else if metric.Type() == pmetric.MetricTypeGauge {
				point = metric.Gauge().DataPoints().At(0)
			}
			r.metrics[metric.Name()] = float64(point.IntValue()) + point.DoubleValue()
		}
	}
	return r.Recording.AddMetrics(data)
}

func (r *results) profile(t *testing.T, sampleType string) *pprof.Profile {
	p, err := r.Profile(sampleType)
	require.NoError(t, err)
	return p
}

func functionsOf(sample *pprof.Sample) []string {
	var names []string
	for _, location := range sample.Location {
		for _, line := range location.Line {
			names = append(names, line.Function.Name)
		}
	}
	return names
}

// byLeaf adds a type up by the innermost function of each stack.
func (r *results) byLeaf(t *testing.T, sampleType string) map[string]int64 {
	values := map[string]int64{}
	for _, sample := range r.profile(t, sampleType).Sample {
		values[functionsOf(sample)[0]] += sample.Value[0]
	}
	return values
}

// under adds up the stacks that have the function anywhere.
func (r *results) under(t *testing.T, sampleType, function string) (sum float64) {
	for _, sample := range r.profile(t, sampleType).Sample {
		if slices.Contains(functionsOf(sample), function) {
			sum += float64(sample.Value[0])
		}
	}
	return sum
}
