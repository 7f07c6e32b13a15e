package compat

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// workloads are commands of ../testdata/workloads that between them give every profile type and metric.
var workloads = [][]string{
	{"heap-glibc", "mixed", "100"}, {"mappings", "ranges"}, {"cuda-shared", "everything"},
	{"kernel_heap", "pipes", "4"}, {"spin", "split", "200"},
}

// collectorConfig turns every probe on. It also provokes what the dashboard and the alerts
// watch for: the second receiver cuts stacks short, and the otlp_http exporter's backend refuses all.
const collectorConfig = `yaml:
receivers:
  ebpfprof:
    include: [%[1]s]
    collection_interval: 300ms
    cpu: {frequency: 199}
    off_cpu: {enabled: true, min_duration: 0, states: [interruptible, uninterruptible, runnable]}
    heap: {sample_bytes: 1, max_overhead_percent: unlimited, mmap: true}
    leak: {min_age: 0, require_growth: false}
    short_lived: {enabled: true, max_lifetime: 1m}
    kernel_heap: {enabled: true, sample_bytes: 8KiB}
    cuda: {enabled: true}
    calls: {groups: [syscalls], per_thread: true}
  ebpfprof/shallow:
    include: [%[1]s]
    collection_interval: 300ms
    cpu: {frequency: 199}
    heap: {enabled: false}
    limits: {stack_depth: 1}
exporters:
  file: {path: %[2]q, flush_interval: 100ms}
  prometheus: {endpoint: "127.0.0.1:%[3]d"}
  otlp_http: {endpoint: %[5]q, retry_on_failure: {enabled: false}}
service:
  telemetry:
    metrics:
      readers:
        - pull: {exporter: {prometheus: {host: 127.0.0.1, port: %[4]d, without_type_suffix: true, without_units: true}}}
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [file, otlp_http]}
    profiles/shallow: {receivers: [ebpfprof/shallow], exporters: [otlp_http]}
    metrics: {receivers: [ebpfprof], exporters: [file, prometheus, otlp_http]}
`

// collector is today's collector, profiling the workloads.
type collector struct {
	recording string
	// The ports of the Prometheus exporter, and of the collector's own metrics.
	exporterPort, telemetryPort int
}

// startCollector returns once the probes are attached and the workloads have been told to work.
func startCollector(t *testing.T) *collector {
	folder := t.TempDir()
	programs := startWorkloads(t, folder)
	var rules []string
	for _, program := range programs {
		rules = append(rules, fmt.Sprintf("{pid: %d}", program.pid))
	}
	backend := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(backend.Close)

	c := &collector{recording: filepath.Join(folder, "recording.jsonl")}
	c.exporterPort, c.telemetryPort = freePorts(t)
	config := fmt.Sprintf(collectorConfig, strings.Join(rules, ", "), c.recording, c.exporterPort, c.telemetryPort, backend.URL)
	log, err := os.Create(filepath.Join(folder, "log"))
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.Command(collectorBinary, "--feature-gates=service.profilesSupport", "--config", config)
	cmd.Stderr = log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		assert.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, cmd.Wait())
		if t.Failed() {
			t.Logf("The collector's log begins:\n%.4000s", readFile(t, folder, "log"))
		}
	})
	require.True(t, waitFor(func() bool {
		text := readFile(t, folder, "log")
		require.NotContains(t, text, "\nError: ")
		return strings.Contains(text, "Everything is ready")
	}), "the collector did not start")

	for _, program := range programs {
		_, err := io.WriteString(program.input, "g")
		require.NoError(t, err)
	}
	return c
}

// program is a workload that starts its work when it reads a byte, and then waits again.
type program struct {
	pid   int
	input io.Writer
}

func startWorkloads(t *testing.T, folder string) (programs []program) {
	build := exec.CommandContext(t.Context(), "make", "-C", "../testdata/workloads", "-j2", "OUT="+folder)
	for _, command := range workloads {
		build.Args = append(build.Args, filepath.Join(folder, command[0]))
	}
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	for _, command := range workloads {
		cmd := exec.CommandContext(t.Context(), filepath.Join(folder, command[0]), command[1:]...)
		input, err := cmd.StdinPipe()
		require.NoError(t, err)
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		line, err := bufio.NewReader(stdout).ReadString('\n')
		require.NoError(t, err)
		require.Equal(t, "ready\n", line)
		programs = append(programs, program{cmd.Process.Pid, input})
	}
	return programs
}

// requests returns the whole lines that the file exporter has written so far.
func (c *collector) requests(t *testing.T) []byte {
	text, err := os.ReadFile(c.recording)
	require.NoError(t, err)
	return text[:bytes.LastIndexByte(text, '\n')+1]
}

// scrape returns what Prometheus would read from both of the collector's ports.
func (c *collector) scrape(t *testing.T) string {
	var pages strings.Builder
	for _, port := range []int{c.exporterPort, c.telemetryPort} {
		response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/metrics", port))
		require.NoError(t, err)
		_, err = io.Copy(&pages, response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close()))
	}
	return pages.String()
}

// freePorts holds the first port while it asks for the second, so that they differ.
func freePorts(t *testing.T) (first, second int) {
	var ports [2]int
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports[0], ports[1]
}

// waitFor reports whether the condition came true before it gave up, after a minute.
func waitFor(condition func() bool) bool {
	deadline := time.Now().Add(time.Minute)
	for !condition() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(200 * time.Millisecond)
	}
	return true
}
