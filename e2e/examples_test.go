package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func write(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func glob(t *testing.T, patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		found, err := filepath.Glob(pattern)
		require.NoError(t, err)
		require.NotEmpty(t, found, pattern)
		paths = append(paths, found...)
	}
	return paths
}

// configsIn returns the collector configurations of a file: the file itself, those of
// its ConfigMaps, or its blocks of YAML.
func configsIn(t *testing.T, path string) (configs []string) {
	text := read(t, path)
	if strings.HasSuffix(path, ".md") {
		for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(block[1], "gomod:") {
				configs = append(configs, block[1])
			}
		}
		return configs
	}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document struct {
			Receivers any
			Data      map[string]string
		}
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return configs
		}
		require.NoError(t, err, path)
		if document.Receivers != nil {
			configs = append(configs, text)
		} else if document.Data != nil {
			configs = append(configs, document.Data["config.yaml"])
		}
	}
}

func TestEveryConfigurationInExamplesAndDocsIsValid(t *testing.T) {
	for name, value := range map[string]string{
		"DEMO_PID": "1", "DEMO_RECORDING": "recording.jsonl", "PYROSCOPE": "localhost:4040", "POD_IP": "127.0.0.1", "NODE_NAME": "node",
		"GRAFANA_PROFILES_ENDPOINT": "localhost:443", "GRAFANA_OTLP_ENDPOINT": "https://localhost/otlp",
		"GRAFANA_PROFILES_CREDENTIAL": "YTpi", "GRAFANA_OTLP_CREDENTIAL": "YTpi",
	} {
		t.Setenv(name, value)
	}
	count := 0
	for _, path := range glob(t, "../examples/*.yaml", "../examples/*/*.yaml", "../packaging/*.yaml", "../*.md", "../docs/*.md") {
		for i, config := range configsIn(t, path) {
			count++
			t.Run(fmt.Sprint(path, i), func(t *testing.T) {
				args := []string{"validate", profilesGate, "--config", write(t, t.TempDir(), "config.yaml", config)}
				if !strings.Contains(config, "pipelines:") {
					args = slices.Insert(args, 2, "--config", configWith("{}"))
				}
				output(t, collectorBinary, args...)
			})
		}
	}
	assert.GreaterOrEqual(t, count, 14)
}

func TestProfilesPassThroughAgentAndGatewayUnchanged(t *testing.T) {
	target, pyroscope := startProgram(t, "exact"), startBackend(t)
	between, prometheus := freeAddress(t), freeAddress(t)
	t.Setenv("GATEWAY", between)
	t.Setenv("PYROSCOPE", pyroscope.address)
	gateway := serve(t, collectorWith("../examples/gateway.yaml", fmt.Sprintf(`yaml:
receivers: {otlp: {protocols: {grpc: {endpoint: %q}}}, otlp/health: {protocols: {grpc: {endpoint: "127.0.0.1:0"}}}}
exporters: {prometheus: {endpoint: %q}, prometheus/health: {endpoint: "127.0.0.1:0"}, otlp_grpc: {sending_queue: {num_consumers: 1}}}
service::pipelines::metrics::exporters: [prometheus, otlp_grpc]`, between, prometheus)))
	copied, recording := toFile(t, receiverFor(target.Process.Pid, exactHeap, "cpu: {frequency: 997}", "off_cpu: {enabled: true}"))
	agent := serve(t, collectorWith("../examples/agent.yaml", copied,
		"yaml:service::pipelines: {profiles: {exporters: [otlp_grpc, file]}, metrics: {exporters: [otlp_grpc, file]}}",
		// With several, the test could not tell which metrics came last.
		"yaml:exporters::otlp_grpc::sending_queue::num_consumers: 1"))
	target.work(t)
	waitFor(t, "the heap to reach Prometheus", func() bool { return strings.Contains(scrape(t, prometheus), fmt.Sprintf("} %d\n", live)) })
	assert.Contains(t, scrape(t, prometheus), "ebpfprof_process_key=")
	agent.shutDown(t)
	gateway.shutDown(t)

	received := pyroscope.results(t)
	requireEqual(t, readRecording(t, recording), received)
	assert.Equal(t, liveBytes(), received.byLeaf(t, "inuse_space"))
	assert.EqualValues(t, churned+300+live, received.under(t, "alloc_space", "main"))
	assert.Equal(t, []string{"shop"}, received.profile(t, "alloc_space").Sample[0].Label["service.name"])
}
