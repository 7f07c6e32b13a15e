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
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"go.opentelemetry.io/collector/receiver/xreceiver"
)

const (
	collectorBinary = "../dist/otelcol-ebpfprof"
	toolBinary      = "../dist/ebpfprof"
	profilesGate    = "--feature-gates=service.profilesSupport"
)

func TestMain(m *testing.M) {
	// `make test` has built the binaries already, and not as root.
	if os.Getenv("MAKELEVEL") == "" {
		if output, err := exec.Command("make", "-C", "..", "build", "dist-"+runtime.GOARCH).CombinedOutput(); err != nil {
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

func startBackend(t *testing.T) *backend { return startBackendAt(t, freeAddress(t)) }

func startBackendAt(t *testing.T, address string) *backend {
	b := &backend{address: address}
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
