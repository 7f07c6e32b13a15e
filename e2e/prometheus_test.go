package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type dashboard struct {
	Panels []struct {
		Title   string
		Targets []struct{ Expr, ProfileTypeID string }
	}
}

func readDashboard(t *testing.T, path string) (d dashboard) {
	require.NoError(t, json.Unmarshal([]byte(read(t, path)), &d))
	return d
}

// startPrometheus runs Debian's with the Compose example's configuration, sped up. changes has pairs of texts to replace in the alerts.
func startPrometheus(t *testing.T, profiled, own string, changes ...string) (address string) {
	dir, address := t.TempDir(), freeAddress(t)
	write(t, dir, "alerts.yml", strings.NewReplacer(changes...).Replace(read(t, "../examples/grafana/alerts.yml")))
	config := strings.NewReplacer("15s", "1s", "collector:9464", profiled, "collector:8888", own).Replace(read(t, "../examples/compose/prometheus.yml"))
	cmd := exec.CommandContext(t.Context(), "prometheus", "--config.file", write(t, dir, "prometheus.yml", config),
		"--storage.tsdb.path", dir, "--web.listen-address", address, "--enable-feature=native-histograms")
	var log stream
	cmd.Stderr = &log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	log.await(t, "Server is ready")
	return address
}

// query returns the labels of each series whose value is a number.
func query(t *testing.T, address, expression string) (series []map[string]string) {
	status, body := get(t, address, "/api/v1/query?query="+url.QueryEscape(expression), address)
	require.Equal(t, http.StatusOK, status, body)
	var answer struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]any
			}
		}
	}
	require.NoError(t, json.Unmarshal([]byte(body), &answer))
	for _, result := range answer.Data.Result {
		if result.Value[1] != "NaN" {
			series = append(series, result.Metric)
		}
	}
	return series
}

func TestPrometheusAlertsOnTheDemosLeakAndOnLostData(t *testing.T) {
	shop := filepath.Join(t.TempDir(), "shop")
	output(t, "cc", "-O2", "-g", "-o", shop, "../examples/demo/shop.c")
	var pids []string
	for range 2 {
		cmd := exec.CommandContext(t.Context(), shop)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		pids = append(pids, strconv.Itoa(cmd.Process.Pid))
	}
	profiled, own := freeAddress(t), freeAddress(t)
	serve(t, collectorWith("../examples/compose/collector.yaml", ownMetrics(own), fmt.Sprintf(`yaml:
receivers:
  ebpfprof: {collection_interval: 1s, include: [{pid: %s}, {pid: %s}], heap: %[5]s, leak: {min_age: 2s}}
  ebpfprof/starved: {collection_interval: 1s, include: [{pid: %[1]s, service_name: starved}], heap: %[5]s, limits: {live_blocks: 100}}
exporters: {prometheus: {endpoint: %[3]q}, otlp_grpc: {endpoint: %[4]q}}
service::pipelines::profiles::receivers: [ebpfprof, ebpfprof/starved]`,
		pids[0], pids[1], profiled, startBackend(t).address, "{attach: included, sample_bytes: 1, max_overhead_percent: unlimited}")))
	prometheus := startPrometheus(t, profiled, own)

	var firing []string
	waitFor(t, "the leak alert to fire for both processes", func() bool {
		firing = nil
		for _, labels := range query(t, prometheus, `ALERTS{alertname="HeapLeakGrowing", alertstate="firing", job="shop"}`) {
			firing = append(firing, labels["process_pid"])
		}
		return len(firing) == 2
	})
	assert.ElementsMatch(t, pids, firing)
	waitFor(t, "the alert on lost data", func() bool {
		return len(query(t, prometheus, `ALERTS{alertname="ProfilerLosingData", alertstate="firing", cause="live_blocks_full"}`)) > 0
	})
	assert.Empty(t, query(t, prometheus, `ALERTS{receiver="ebpfprof"} or ALERTS{alertname="ProfilerCannotExport"}`))
}

// checkDashboard waits for each of so many queries to return data for the service "shop".
func checkDashboard(t *testing.T, prometheus, path string, count int) {
	variables, queries := strings.NewReplacer("$service", "shop", "$__rate_interval", "1m"), 0
	for _, panel := range readDashboard(t, path).Panels {
		for _, target := range panel.Targets {
			if target.Expr != "" {
				queries++
				waitFor(t, panel.Title, func() bool { return len(query(t, prometheus, variables.Replace(target.Expr))) > 0 })
			}
		}
	}
	assert.Equal(t, count, queries)
}

func TestAlertRulesPassTheirUnitTests(t *testing.T) {
	output(t, "promtool", "test", "rules", "testdata/alerts_test.yml")
}
