package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// toFile returns a configuration that records with the given section for the receiver.
func toFile(t *testing.T, receiver string) (config, recording string) {
	recording = filepath.Join(t.TempDir(), "recording.jsonl")
	return fmt.Sprintf(`yaml:
receivers:
  ebpfprof: %s
exporters:
  file: {path: %q, append: true}
service:
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [file]}
    metrics: {receivers: [ebpfprof], exporters: [file]}
`, receiver, recording), recording
}

func TestAKilledCollectorLeavesItsTargetsAsTheyWere(t *testing.T) {
	preloaded := workload.Command(t, "heap-glibc", "ledger", 1)
	preloaded.Env = []string{"LD_PRELOAD=" + workload.Path(t, "libebpfprof.so"), "EBPFPROF_SAMPLE_BYTES=1"}
	targets := []*workload.Program{workload.Start(t, "heap-glibc", "busy", 300), workload.StartCommand(t, preloaded)}
	config, _ := toFile(t, fmt.Sprintf("\n    include: [{pid: %d}, {pid: %d}]\n    calls: {groups: [libc]}\n    "+
		"heap: {sample_bytes: 1, max_overhead_percent: unlimited}", targets[0].PID, targets[1].PID))
	s := serve(t, collectorWith(config))
	for _, target := range targets {
		require.Positive(t, workload.Breakpoints(t, target.PID))
	}

	// One is within probed calls, and the other is blocked in one.
	targets[0].Resume()
	targets[1].Step()
	require.NoError(t, s.cmd.Process.Kill())
	require.Error(t, s.cmd.Wait())
	targets[0].Await()
	for _, target := range targets {
		waitFor(t, "the probes to go", func() bool { return workload.Breakpoints(t, target.PID) == 0 })
		target.Step()
		target.Exit()
	}
}

func TestAHundredReloadsLeaveNothingBehind(t *testing.T) {
	target := startProgram(t, "exact")
	// Not the file exporter, which with two signals leaks a descriptor and a buffer at each reload.
	b := startBackend(t)
	t.Setenv("GATEWAY", b.address)
	s := serve(t, collectorWith("../examples/agent.yaml",
		"yaml:receivers::ebpfprof: "+receiverFor(target.Process.Pid, exactHeap, "limits: {ring_bytes: 4MiB, live_blocks: 4096}")))
	collector, err := procfs.NewProc(s.cmd.Process.Pid)
	require.NoError(t, err)
	starts := 1
	reloadUntil := func(count int) (descriptors, buffers, heapBytes int) {
		for ; starts <= count; starts++ {
			require.NoError(t, s.cmd.Process.Signal(syscall.SIGHUP))
			s.awaitStart(t, starts+1)
		}
		descriptors, err := collector.FileDescriptorsLen()
		require.NoError(t, err)
		maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", collector.PID))
		require.NoError(t, err)
		status, err := collector.NewStatus()
		require.NoError(t, err)
		return descriptors, strings.Count(string(maps), "anon_inode"), int(status.RssAnon)
	}
	descriptors, buffers, heapBytes := reloadUntil(10)
	descriptorsAfter, buffersAfter, heapBytesAfter := reloadUntil(100)
	// A few are open for a moment, at the start and at each interval.
	assert.InDelta(t, descriptors, descriptorsAfter, 10)
	assert.Equal(t, buffers, buffersAfter)
	assert.Less(t, heapBytesAfter, 3*heapBytes)

	target.work(t)
	s.shutDown(t)
	assert.Equal(t, liveBytes(), b.results(t).byLeaf(t, "inuse_space"))
	assert.Zero(t, workload.Breakpoints(t, target.Process.Pid))
}

func TestTwoReceiversEachSeeAllOfOneProcess(t *testing.T) {
	target, dir := startProgram(t, "exact"), t.TempDir()
	section := receiverFor(target.Process.Pid, exactHeap, "off_cpu: {enabled: true}", "kernel_heap: {enabled: true}", "calls: {functions: [{library: libc, symbol: ^malloc$}]}")
	s := serve(t, collectorWith(fmt.Sprintf(`yaml:
receivers:
  ebpfprof/a: %[1]s
  ebpfprof/b: %[1]s
exporters:
  file/a: {path: %[2]s/a}
  file/b: {path: %[2]s/b}
service:
  pipelines:
    profiles/a: {receivers: [ebpfprof/a], exporters: [file/a]}
    profiles/b: {receivers: [ebpfprof/b], exporters: [file/b]}
    metrics/a: {receivers: [ebpfprof/a], exporters: [file/a]}
    metrics/b: {receivers: [ebpfprof/b], exporters: [file/b]}
`, section, dir)))
	target.work(t)
	s.shutDown(t)
	for _, name := range []string{"a", "b"} {
		r := readRecording(t, filepath.Join(dir, name))
		assert.Equal(t, liveBytes(), r.byLeaf(t, "inuse_space"), name)
		assert.EqualValues(t, churned+300+live, r.under(t, "alloc_space", "main"), name)
		assert.EqualValues(t, 1051, r.metrics["ebpfprof.call.count"], name)
		assert.Positive(t, r.under(t, "off_cpu", "main"), name)
	}
}

// ownMetrics is a --config value that serves the collector's own metrics.
func ownMetrics(address string) string {
	host, port, _ := strings.Cut(address, ":")
	return fmt.Sprintf("yaml:service::telemetry::metrics: {level: normal, readers: [{pull: {exporter: {prometheus: "+
		"{host: %s, port: %s, without_type_suffix: true, without_units: true}}}}]}", host, port)
}

func TestWhatABackendMissedWhileItWasDownArrivesOnce(t *testing.T) {
	for name, c := range map[string]struct {
		exporters, waitFor string
		shared             bool
	}{
		"one exporter": {"[otlp_grpc]", `otelcol_ebpfprof_cache_size\{cache="backlog".*\} [1-9]`, false},
		// The file has taken it, and would get it again.
		"two exporters": {"[otlp_grpc, file]", `otelcol_ebpfprof_lost_events\{cause="refused_request".*\} [1-9]`, true},
	} {
		t.Run(name, func(t *testing.T) {
			target, address, own := startProgram(t, "exact"), freeAddress(t), freeAddress(t)
			config, recording := toFile(t, receiverFor(target.Process.Pid, exactHeap))
			s := serve(t, collectorWith(config, ownMetrics(own), fmt.Sprintf(`yaml:
exporters::otlp_grpc: {endpoint: %q, tls: {insecure: true}, sending_queue: {enabled: false}, retry_on_failure: {enabled: false}}
service::pipelines::profiles::exporters: %s`, address, c.exporters)))
			target.work(t)
			waitFor(t, "a refusal", func() bool { return regexp.MustCompile(c.waitFor).MatchString(scrape(t, own)) })
			b := startBackendAt(t, address)
			s.log.await(t, "Profiling has recovered")
			s.shutDown(t)

			assert.Equal(t, liveBytes(), b.results(t).byLeaf(t, "inuse_space"))
			taker := b.results(t)
			if c.shared {
				taker = readRecording(t, recording)
			}
			assert.EqualValues(t, churned+300+live, taker.under(t, "alloc_space", "main"))
		})
	}
}
