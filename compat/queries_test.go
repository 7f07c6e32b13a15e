package compat

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// These pick names out of PromQL, legends and alert texts. They know only the forms that
// the released dashboards and alerts use.
var (
	metricName = regexp.MustCompile(`\b(?:ebpfprof|otelcol)_\w+`)
	// A quoted string or a grouping, in which a name is not that of a metric.
	withoutMetrics = regexp.MustCompile(`"[^"]*"|\bby \([^)]*\)`)
	matcher        = regexp.MustCompile(`(\w+)(?:=~|!~|!=|=)"([^"]*)"`)
	grouping       = regexp.MustCompile(`\bby \(([^)]*)\)`)
	placeholder    = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)

	seriesLine    = regexp.MustCompile(`(?m)^(\w+)\{(.*)\} `)
	histogramLine = regexp.MustCompile(`(?m)^# TYPE (\w+) histogram$`)
)

// addScrape adds the names and labels of the series in Prometheus's text format.
func (f facts) addScrape(page string) {
	// Queries read an exponential histogram under its bare name. The text format has its count.
	for _, histogram := range histogramLine.FindAllStringSubmatch(page, -1) {
		page = strings.ReplaceAll(page, "\n"+histogram[1]+"_count{", "\n"+histogram[1]+"{")
	}
	for _, series := range seriesLine.FindAllStringSubmatch(page, -1) {
		f[seriesFact(series[1])] = true
		for _, label := range matcher.FindAllStringSubmatch(series[2], -1) {
			f[labelFact(series[1], label[1])] = true
			f[labelValueFact(series[1], label[1], label[2])] = true
		}
	}
}

func seriesFact(name string) string                   { return "Prometheus gets " + name }
func labelFact(name, label string) string             { return seriesFact(name) + " with label " + label }
func labelValueFact(name, label, value string) string { return labelFact(name, label) + "=" + value }

// dashboardNeeds returns the facts that the queries of a release's dashboard depend on.
func dashboardNeeds(t *testing.T, release string) (needs []string) {
	var dashboard struct {
		Panels []struct {
			Targets []struct {
				Expr          string
				LegendFormat  string `yaml:"legendFormat"`
				ProfileTypeID string `yaml:"profileTypeId"`
				LabelSelector string `yaml:"labelSelector"`
			}
		}
	}
	readYAML(t, release, "dashboard.json", &dashboard)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			if target.ProfileTypeID != "" {
				needs = append(needs, pyroscopeNeeds(t, target.ProfileTypeID, target.LabelSelector)...)
			} else {
				needs = append(needs, prometheusNeeds(t, target.Expr, target.LegendFormat)...)
			}
		}
	}
	require.NotEmpty(t, needs)
	return needs
}

// alertNeeds returns the facts that a release's alerts depend on.
func alertNeeds(t *testing.T, release string) (needs []string) {
	var alerts struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary string }
			}
		}
	}
	readYAML(t, release, "alerts.yml", &alerts)
	for _, group := range alerts.Groups {
		for _, rule := range group.Rules {
			needs = append(needs, prometheusNeeds(t, rule.Expr, rule.Annotations.Summary)...)
		}
	}
	require.NotEmpty(t, needs)
	return needs
}

// prometheusNeeds asks for each metric of a query, with each label that the query or its caption names.
func prometheusNeeds(t *testing.T, query, caption string) (needs []string) {
	var labels []string
	for _, found := range slices.Concat(grouping.FindAllStringSubmatch(query, -1), placeholder.FindAllStringSubmatch(caption, -1)) {
		labels = append(labels, strings.Split(found[1], ", ")...)
	}
	// Prometheus adds this one itself.
	labels = slices.DeleteFunc(labels, func(label string) bool { return label == "instance" })

	names := metricName.FindAllString(withoutMetrics.ReplaceAllString(query, ""), -1)
	require.NotEmpty(t, names, query)
	for _, name := range names {
		needs = append(needs, seriesFact(name))
		for _, label := range labels {
			needs = append(needs, labelFact(name, label))
		}
		for _, found := range matcher.FindAllStringSubmatch(query, -1) {
			label, values := found[1], found[2]
			needs = append(needs, labelFact(name, label))
			// A $ begins a variable of the dashboard.
			if !strings.HasPrefix(values, "$") {
				for value := range strings.SplitSeq(values, "|") {
					needs = append(needs, labelValueFact(name, label, value))
				}
			}
		}
	}
	return needs
}

// pyroscopeNeeds takes Pyroscope's name of a profile type, as in memory:leak_space:bytes:memory:bytes.
func pyroscopeNeeds(t *testing.T, id, selector string) []string {
	parts := strings.SplitN(id, ":", 4)
	require.Len(t, parts, 4, id)
	name, unit, period := parts[1], parts[2], parts[3]
	// Pyroscope turns counts of CPU samples into time.
	if parts[0] == "process_cpu" {
		name, unit = "samples", "count"
	}
	needs := []string{profileTypeFact(name, unit, period)}
	for _, found := range matcher.FindAllStringSubmatch(selector, -1) {
		// It also turns the attribute service.name into the label service_name.
		needs = append(needs, attributeFact("profile "+name, strings.ReplaceAll(found[1], "_", "."), pcommon.ValueTypeStr))
	}
	return needs
}
