//go:build vm

// Package packaging has the test of an archive on an architecture that the host is not.
package packaging

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestTheArchivesCollectorLibraryAndToolWorkTogether(t *testing.T) {
	archives, _ := filepath.Glob("/ebpfprof_*_" + runtime.GOARCH + ".tar.gz")
	require.Len(t, archives, 1, "give it in VM_FILES")
	dir := t.TempDir()
	t.Chdir(dir)
	run := func(name string, args ...string) string {
		said, err := exec.Command(name, args...).CombinedOutput()
		require.NoError(t, err, "%s", said)
		return string(said)
	}
	run("tar", "-xzf", archives[0], "--strip-components=1")

	cmd := workload.Command(t, "heap-glibc", "hoard", 10)
	cmd.Env = []string{"LD_PRELOAD=" + dir + "/libebpfprof.so", "EBPFPROF_SAMPLE_BYTES=1"}
	program := workload.StartCommand(t, cmd)
	collector := exec.Command("./otelcol-ebpfprof", "--feature-gates=service.profilesSupport", "--config=examples/file.yaml",
		"--config=yaml:service::telemetry::metrics::level: none",
		fmt.Sprintf("--config=yaml:receivers::ebpfprof::include: [{pid: %d}]", program.PID))
	log, err := os.Create("log")
	require.NoError(t, err)
	defer log.Close()
	collector.Stderr = log
	require.NoError(t, collector.Start())
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		said, _ := os.ReadFile("log")
		assert.Contains(t, string(said), "Everything is ready")
	}, 2*time.Minute, 100*time.Millisecond)
	program.Finish()
	require.NoError(t, collector.Process.Signal(syscall.SIGTERM))
	require.NoError(t, collector.Wait())

	stacks := run("./ebpfprof", "report", "recording.jsonl", "--type", "inuse_space", "--format", "folded")
	assert.True(t, strings.HasSuffix(stacks, ";main;hoard;kept 240\n"), stacks)
}
