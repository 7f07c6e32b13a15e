package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// sooner has a verdict come within some ten seconds.
const sooner = "collection_interval: 500ms, leak: {min_age: 1s}, heap: {sample_bytes: 64KiB, max_overhead_percent: unlimited}"

// keepGrowing has a scenario of the workload "regions" take so many KiB ten times a second, until the test ends.
func keepGrowing(t *testing.T, scenario string, kib int) (pid int) {
	program, done := workload.Start(t, "regions-glibc", scenario, kib), make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for t.Context().Err() == nil {
			program.Step()
			time.Sleep(100 * time.Millisecond)
		}
	}()
	return program.PID
}

func TestTwoAgentsBehindAGatewayStayApartAndFeedTheDashboardsAndAlerts(t *testing.T) {
	leaking, unexplained := keepGrowing(t, "large_blocks", 256), keepGrowing(t, "mappings", 128)
	ports, pyroscope := [4]string{freeAddress(t), freeAddress(t), freeAddress(t), freeAddress(t)}, startBackend(t)
	t.Setenv("PYROSCOPE", pyroscope.address)
	t.Setenv("GATEWAY", ports[0])
	t.Setenv("GATEWAY_HEALTH", ports[1])
	serve(t, collectorWith("../examples/gateway.yaml", fmt.Sprintf(`yaml:
receivers: {otlp: {protocols: {grpc: {endpoint: %q}}}, otlp/health: {protocols: {grpc: {endpoint: %q}}}}
exporters: {prometheus: {endpoint: %q}, prometheus/health: {endpoint: %q}}`, ports[0], ports[1], ports[2], ports[3])))
	agent := write(t, t.TempDir(), "agent.yaml", strings.Replace(read(t, "../examples/agent.yaml"), "interval: 15000", "interval: 500", 1))
	for _, node := range []string{"north", "south"} {
		serve(t, collectorWith(agent, fmt.Sprintf(`yaml:
service::telemetry::metrics::level: normal
receivers::ebpfprof: {%s, include: [{pid: %d, service_name: shop}, {pid: %d, service_name: maps}], kubernetes: {node_name: %s},
  memory: {stacks: never}, calls: {groups: [syscalls]}, cpu: {frequency: 499}}`, sooner, leaking, unexplained, node)))
	}
	// The alerts wait for less, and take any limit for near.
	prometheus := startPrometheus(t, ports[2], ports[3], "for: 10m", "for: 1s", "for: 30m", "for: 1s", "2^28", "2^22", "2 * 3600", "2^30")

	for alert, job := range map[string]string{"HeapLeakGrowing": "shop", "MemoryRunningOut": "shop", "MemoryGrowthUnexplained": "maps"} {
		var hosts []string
		waitFor(t, alert+" to fire for both agents", func() bool {
			hosts = nil
			for _, labels := range query(t, prometheus, fmt.Sprintf(`ALERTS{alertname=%q, alertstate="firing", job=%q}`, alert, job)) {
				hosts = append(hosts, labels["host_name"]+" "+labels["k8s_node_name"]+" "+strings.Split(labels["instance"], ".")[0])
			}
			return len(hosts) == 2
		})
		assert.ElementsMatch(t, []string{"north north north", "south south south"}, hosts)
	}
	assert.Len(t, query(t, prometheus, "count by (instance) (otelcol_ebpfprof_lost_events)"), 2)
	checkDashboard(t, prometheus, "../compat/testdata/fceb3d4/dashboard.json", 9)
	checkDashboard(t, prometheus, "../examples/grafana/dashboard.json", 12)
	waitFor(t, "the leak's growth", func() bool { return pyroscope.results(t).has("leak_growth_space") })
	assert.Len(t, pyroscope.results(t).profile(t, "leak_growth_space").Sample[0].Label["host.name"], 1)
}

func (r *results) has(sampleType string) bool {
	return strings.Contains(strings.Join(r.Types(), " "), sampleType)
}

func TestAVerdictAndItsRecordingSurviveAReloadAndARestart(t *testing.T) {
	pid, dir, metrics := keepGrowing(t, "large_blocks", 256), t.TempDir(), freeAddress(t)
	start := func() *server {
		return serve(t, collectorWith("../packaging/config.yaml", fmt.Sprintf(`yaml:
receivers::ebpfprof: {%s, include: [{pid: %d}]}
extensions::file_storage::directory: %[3]s
exporters: {file: {path: %[3]s/recording.jsonl}, prometheus: {endpoint: %q}}`, sooner, pid, dir, metrics)))
	}
	// The first figures after a start must have it.
	requireVerdictAtOnce := func() {
		var page string
		waitFor(t, "the first figures", func() bool {
			page = scrape(t, metrics)
			return strings.Contains(page, "ebpfprof_memory_resident_bytes{")
		})
		require.Regexp(t, `ebpfprof_heap_leaked_bytes\{ebpfprof_heap_kind="user".*\} [1-9]`, page)
		require.Contains(t, page, "ebpfprof_memory_growth_bytes_per_second{")
	}
	s := start()
	s.log.await(t, "A process leaks")
	assert.Regexp(t, `A process leaks.*"service": "regions-glibc".*"process_grows_by": ".*B/s".*"cause": "keep_large_block \(regions.c:\d+\)`, s.log.String())
	before := read(t, dir+"/recording.jsonl")

	require.NoError(t, s.cmd.Process.Signal(syscall.SIGHUP))
	s.awaitStart(t, 2)
	requireVerdictAtOnce()
	assert.True(t, strings.HasPrefix(read(t, dir+"/recording.jsonl"), before))
	s.shutDown(t)
	assert.Equal(t, 1, strings.Count(s.log.String(), "A process leaks"))

	s = start()
	requireVerdictAtOnce()
	s.shutDown(t)
	assert.NotContains(t, s.log.String(), "A process leaks")

	stored := glob(t, filepath.Join(dir, "receiver_ebpfprof*"))[0]
	require.NoError(t, os.WriteFile(stored, []byte(strings.ReplaceAll(read(t, stored), `{"Version":1,`, `{"Version":1;`)), 0o600))
	assert.Contains(t, start().log.String(), "The stored state cannot be used, and is set aside")
}

func TestAStorageThatIsNotThereIsAnError(t *testing.T) {
	said, err := collectorWith(configWith(fmt.Sprintf("{storage: file_storage, include: [{pid: %d}]}", os.Getpid()))).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(said), `storage: "file_storage" is not a storage extension that service.extensions lists`)
}
