package compat

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// metadata is the part of metadata.yaml that users depend on.
type metadata struct {
	Type               string
	ScopeName          string               `yaml:"scope_name"`
	ResourceAttributes map[string]attribute `yaml:"resource_attributes"`
	Attributes         map[string]attribute
	Metrics            map[string]metric
	Telemetry          struct{ Metrics map[string]metric }
}

type attribute struct {
	Enabled      bool
	Type         string
	NameOverride string `yaml:"name_override"`
}

type metric struct {
	Enabled    bool
	Unit       string
	Sum, Gauge *metricKind
	Attributes []string
}

type metricKind struct {
	ValueType   string `yaml:"value_type"`
	Monotonic   bool
	Temporality string `yaml:"aggregation_temporality"`
}

// This also covers what a healthy run does not emit, such as the count of failed attachments.
func TestMetadataStillDeclaresEveryMetricAndAttribute(t *testing.T) {
	var today metadata
	readYAML(t, "..", "metadata.yaml", &today)
	forEachRelease(t, func(t *testing.T, release string) {
		var released metadata
		readYAML(t, release, "metadata.yaml", &released)
		assert.Equal(t, released.Type, today.Type)
		assert.Equal(t, released.ScopeName, today.ScopeName)
		assertKept(t, released.ResourceAttributes, today.ResourceAttributes)
		assertKept(t, released.Attributes, today.Attributes)
		// A further attribute would split a series, so a metric must keep exactly those that it had.
		assertKept(t, sortAttributes(released.Metrics), sortAttributes(today.Metrics))
		assertKept(t, sortAttributes(released.Telemetry.Metrics), sortAttributes(today.Telemetry.Metrics))
	})
}

func sortAttributes(metrics map[string]metric) map[string]metric {
	for _, m := range metrics {
		slices.Sort(m.Attributes)
	}
	return metrics
}

// assertKept checks that today has each released entry unchanged. It may have more.
func assertKept[T any](t *testing.T, released, today map[string]T) {
	t.Helper()
	require.NotEmpty(t, released)
	for name, want := range released {
		assert.Equal(t, want, today[name], name)
	}
}
