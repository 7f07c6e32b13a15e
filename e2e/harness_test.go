// Package e2e tests the binaries that `make build` produces. It needs root.
package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"go.opentelemetry.io/collector/receiver/xreceiver"

	"github.com/ebpfprof/ebpfprof/internal/report"
)

const (
	collectorBinary = "../dist/otelcol-ebpfprof"
	toolBinary      = "../dist/ebpfprof"
	profilesGate    = "--feature-gates=service.profilesSupport"
)

func TestMain(m *testing.M) {
	// `make test` has built the binaries already, and not as root.
	if os.Getenv("MAKELEVEL") == "" {
		if output, err := exec.Command("make", "-C", "..", "build").CombinedOutput(); err != nil {
			fmt.Fprintf(os.Stderr, "make build: %v\n%s", err, output)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

func waitFor(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// output runs a command that must succeed, and returns all that it printed.
func output(t *testing.T, name string, args ...string) string {
	t.Helper()
	text, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	require.NoError(t, err, "%s", text)
	return string(text)
}

// get asks a server for a page of the given host.
func get(t *testing.T, address, page, host string) (status int, text string) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+page, nil)
	require.NoError(t, err)
	request.Host = host
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// program is testdata/known.c, waiting to work.
type program struct {
	*exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
}

func startProgram(t *testing.T, mode string) *program {
	binary := filepath.Join(t.TempDir(), "known")
	output(t, "gcc", "-O2", "-g", "-o", binary, "testdata/known.c")
	cmd := exec.CommandContext(t.Context(), binary, mode)
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })

	p := &program{Cmd: cmd, input: input, output: bufio.NewReader(stdout)}
	_, err = fmt.Fscanf(p.output, "ready\n")
	require.NoError(t, err)
	return p
}

// work returns the CPU time that the work took by the program's own clock.
func (p *program) work(t *testing.T) time.Duration {
	_, err := io.WriteString(p.input, "g")
	require.NoError(t, err)
	var nanoseconds int64
	_, err = fmt.Fscanln(p.output, &nanoseconds)
	require.NoError(t, err)
	return time.Duration(nanoseconds)
}

// backend is the collector project's own OTLP receiver.
type backend struct {
	address  string
	profiles consumertest.ProfilesSink
	metrics  consumertest.MetricsSink
}

func startBackend(t *testing.T) *backend {
	b := &backend{address: freeAddress(t)}
	factory := otlpreceiver.NewFactory().(xreceiver.Factory)
	cfg, settings := factory.CreateDefaultConfig(), receivertest.NewNopSettings(factory.Type())
	require.NoError(t, confmap.NewFromStringMap(map[string]any{"protocols::grpc::endpoint": b.address}).Unmarshal(cfg))
	_, err := factory.CreateProfiles(t.Context(), settings, cfg, &b.profiles)
	require.NoError(t, err)
	// The two signals share one server.
	server, err := factory.CreateMetrics(t.Context(), settings, cfg, &b.metrics)
	require.NoError(t, err)
	require.NoError(t, server.Start(t.Context(), componenttest.NewNopHost()))
	t.Cleanup(func() { _ = server.Shutdown(t.Context()) })
	return b
}

func (b *backend) results(t *testing.T) *results {
	r := newResults()
	for _, request := range b.profiles.AllProfiles() {
		require.NoError(t, r.AddProfiles(request))
	}
	for _, request := range b.metrics.AllMetrics() {
		require.NoError(t, r.AddMetrics(request))
	}
	return r
}

// collector profiles one program, and exports to a file, a backend and Prometheus.
type collector struct {
	cmd                        *exec.Cmd
	backend                    *backend
	recording, log, prometheus string
}

// startCollector returns when the collector is ready. Each setting is a line of
// the receiver's YAML.
func startCollector(t *testing.T, target *program, settings ...string) *collector {
	dir := t.TempDir()
	c := &collector{
		backend: startBackend(t), prometheus: freeAddress(t),
		recording: filepath.Join(dir, "recording.jsonl"), log: filepath.Join(dir, "log"),
	}
	config := fmt.Sprintf(`yaml:
receivers:
  ebpfprof:
    collection_interval: 300ms
    include: [{pid: %d, service_name: shop}]
    %s
exporters:
  file: {path: %q}
  otlp_grpc: {endpoint: %q, tls: {insecure: true}, sending_queue: {enabled: false}}
  prometheus: {endpoint: %q}
service:
  telemetry: {metrics: {level: none}}
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [file, otlp_grpc]}
    metrics: {receivers: [ebpfprof], exporters: [file, otlp_grpc, prometheus]}
`, target.Process.Pid, strings.Join(settings, "\n    "), c.recording, c.backend.address, c.prometheus)

	log, err := os.Create(c.log)
	require.NoError(t, err)
	defer log.Close()
	c.cmd = exec.CommandContext(t.Context(), collectorBinary, profilesGate, "--config", config)
	c.cmd.Stdout, c.cmd.Stderr = log, log
	require.NoError(t, c.cmd.Start())
	t.Cleanup(func() {
		_ = c.cmd.Wait()
		t.Log(c.logged(t))
	})
	waitFor(t, "the collector to be ready", func() bool {
		text := c.logged(t)
		require.False(t, strings.Contains(text, "Error: "), "the collector did not start")
		return strings.Contains(text, "Everything is ready")
	})
	return c
}

func (c *collector) logged(t *testing.T) string {
	text, err := os.ReadFile(c.log)
	require.NoError(t, err)
	return string(text)
}

// stop shuts the collector down, and runs check on what the file exporter wrote
// and on what the backend received. Every request has passed the validator.
func (c *collector) stop(t *testing.T, check func(*testing.T, *results)) {
	require.NoError(t, c.cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, c.cmd.Wait())

	file, err := os.Open(c.recording)
	require.NoError(t, err)
	defer file.Close()
	recorded, received := newResults(), c.backend.results(t)
	require.NoError(t, report.Scan(file, recorded))

	t.Run("file", func(t *testing.T) { check(t, recorded) })
	t.Run("otlp_grpc", func(t *testing.T) { check(t, received) })
	require.Equal(t, recorded.metrics, received.metrics)
	require.Equal(t, recorded.Types(), received.Types())
	for _, name := range recorded.Types() {
		require.Equal(t, recorded.byLeaf(t, name), received.byLeaf(t, name), name)
	}
}
