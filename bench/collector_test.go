package bench

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

type collector struct {
	*exec.Cmd
	recording string
	since     time.Time
	cpuBefore time.Duration
}

// startCollector profiles the given processes with the defaults, but for settings,
// which are lines of the receiver's YAML.
func startCollector(b *testing.B, pids []int, settings ...string) *collector {
	c := newCollector(filepath.Join(b.TempDir(), "recording.jsonl"), pids, settings...)
	c.start(b)
	return c
}

func newCollector(recording string, pids []int, settings ...string) *collector {
	var rules []string
	for _, pid := range pids {
		rules = append(rules, fmt.Sprintf("{pid: %d}", pid))
	}
	if rules != nil {
		settings = append(settings, "include: ["+strings.Join(rules, ", ")+"]")
	}
	return &collector{recording: recording, Cmd: onCPU(otherCPU, "../dist/otelcol-ebpfprof", "--feature-gates=service.profilesSupport", "--config", fmt.Sprintf(`yaml:
receivers:
  ebpfprof:
    %s
exporters:
  file: {path: %q}
service:
  telemetry: {metrics: {level: none}}
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [file]}
    metrics: {receivers: [ebpfprof], exporters: [file]}
`, strings.Join(settings, "\n    "), recording))}
}

func (c *collector) start(b *testing.B) {
	startUntil(b, c.Cmd, "Everything is ready")
	c.resetLoad()
}

func (c *collector) resetLoad() { c.since, c.cpuBefore = time.Now(), process.CPUTime(c.Process.Pid) }

// used returns the collector's CPU time since resetLoad.
func (c *collector) used() time.Duration { return process.CPUTime(c.Process.Pid) - c.cpuBefore }

// load returns that in percent of one core.
func (c *collector) load() float64 { return 100 * float64(c.used()) / float64(time.Since(c.since)) }

// finish stops the collector, and checks that it recorded a text, such as a heap source.
func (c *collector) finish(b *testing.B, text string) {
	stop(c.Cmd, syscall.SIGTERM)
	recording, err := os.ReadFile(c.recording)
	require.NoError(b, err)
	require.True(b, strings.Contains(string(recording), `"`+text+`"`), "the recording lacks %s", text)
}

// eachGauge visits every point of a gauge that a finished collector has recorded.
func (c *collector) eachGauge(b *testing.B, name string, visit func(service string, point pmetric.NumberDataPoint)) {
	recording, err := os.ReadFile(c.recording)
	require.NoError(b, err)
	for line := range bytes.Lines(recording) {
		metrics, err := (&pmetric.JSONUnmarshaler{}).UnmarshalMetrics(line)
		require.NoError(b, err)
		for _, resource := range metrics.ResourceMetrics().All() {
			service, _ := resource.Resource().Attributes().Get("service.name")
			for _, metric := range resource.ScopeMetrics().At(0).Metrics().All() {
				if metric.Name() != name {
					continue
				}
				for _, point := range metric.Gauge().DataPoints().All() {
					visit(service.Str(), point)
				}
			}
		}
	}
}

// gauge returns its values.
func (c *collector) gauge(b *testing.B, name string) (values []float64) {
	c.eachGauge(b, name, func(_ string, point pmetric.NumberDataPoint) { values = append(values, point.DoubleValue()) })
	require.NotEmpty(b, values, name)
	return values
}

// nothingFor returns a configuration that selects one process, with every probe turned off.
func nothingFor(pid int) config.Config {
	c := *config.Default()
	c.CPU.Enabled, c.Memory.Enabled, c.Heap.Enabled = false, false, false
	c.Include = []config.Rule{{PID: &pid, Children: new(false)}}
	return c
}
