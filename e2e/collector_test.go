package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/recorded"
)

const ready = "Everything is ready"

// server is a collector with any configuration.
type server struct {
	cmd *exec.Cmd
	log stream
}

// serve returns when the collector is ready.
func serve(t *testing.T, cmd *exec.Cmd) *server {
	s := &server{cmd: cmd}
	cmd.Stdout, cmd.Stderr = &s.log, &s.log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if t.Failed() {
			t.Log(&s.log)
		}
	})
	s.awaitStart(t, 1)
	return s
}

// collectorWith takes values of --config, which the collector merges. It reads "::"
// reliably only in keys at the top.
func collectorWith(configs ...string) *exec.Cmd {
	cmd := exec.Command(collectorBinary, profilesGate, "--config", "yaml:service::telemetry::metrics::level: none")
	for _, config := range configs {
		cmd.Args = append(cmd.Args, "--config", config)
	}
	return cmd
}

func (s *server) awaitStart(t *testing.T, starts int) {
	waitFor(t, "the collector to be ready", func() bool {
		text := s.log.String()
		require.False(t, strings.Contains(text, "Error: "), "the collector did not start")
		return strings.Count(text, ready) >= starts
	})
}

func (s *server) shutDown(t *testing.T) {
	require.NoError(t, s.cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, s.cmd.Wait())
}

// readRecording checks that it is valid OTLP.
func readRecording(t *testing.T, path string) *results {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	r := newResults()
	recorded.Read(t, file, r)
	return r
}

// requireEqual compares every total of two sets of requests.
func requireEqual(t *testing.T, sent, received *results) {
	require.Equal(t, sent.metrics, received.metrics)
	require.Equal(t, sent.Types(), received.Types())
	for _, name := range sent.Types() {
		require.Equal(t, sent.byLeaf(t, name), received.byLeaf(t, name), name)
	}
}

// collector profiles one program, and exports to a file, a backend and Prometheus.
type collector struct {
	*server
	backend               *backend
	recording, prometheus string
}

// receiverFor returns the YAML of a receiver's section, with a line for each setting.
func receiverFor(pid int, settings ...string) string {
	return fmt.Sprintf("\n    collection_interval: 300ms\n    include: [{pid: %d, service_name: shop}]\n    %s", pid, strings.Join(settings, "\n    "))
}

func startCollector(t *testing.T, target *program, settings ...string) *collector {
	c := &collector{backend: startBackend(t), prometheus: freeAddress(t), recording: filepath.Join(t.TempDir(), "recording.jsonl")}
	c.server = serve(t, collectorWith(fmt.Sprintf(`yaml:
receivers:
  ebpfprof: %s
exporters:
  file: {path: %q}
  otlp_grpc: {endpoint: %q, tls: {insecure: true}, sending_queue: {enabled: false}}
  prometheus: {endpoint: %q}
service:
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [file, otlp_grpc]}
    metrics: {receivers: [ebpfprof], exporters: [file, otlp_grpc, prometheus]}
`, receiverFor(target.Process.Pid, settings...), c.recording, c.backend.address, c.prometheus)))
	return c
}

// stop shuts the collector down, and runs check on what the file exporter wrote
// and on what the backend received. Every request has passed the validator.
func (c *collector) stop(t *testing.T, check func(*testing.T, *results)) {
	c.shutDown(t)
	recorded, received := readRecording(t, c.recording), c.backend.results(t)
	t.Run("file", func(t *testing.T) { check(t, recorded) })
	t.Run("otlp_grpc", func(t *testing.T) { check(t, received) })
	requireEqual(t, recorded, received)
}
