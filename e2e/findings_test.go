package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func compile(t *testing.T, source string) string {
	program := filepath.Join(t.TempDir(), strings.TrimSuffix(filepath.Base(source), ".c"))
	output(t, "gcc", "-O2", "-g", "-o", program, source)
	return program
}

func TestTheGateCountsWhatACommandHasLost(t *testing.T) {
	job := compile(t, "testdata/job.c")
	for mode, status := range map[string]int{"leaks": 3, "fixed": 0, "table": 0, "fails": 9} {
		c := newRecord(t, "--fail-on-leak", "0", job, mode)
		require.Equal(t, status, c.status(), mode)
		if mode == "leaks" {
			assert.Regexp(t, `job \(pid \d+\) had leaked 1?0?\d\d+ KiB by its end(?s:.*)at   main  \S+job.c:16\n +16 \| last = malloc\(1024\);`, c.stderr.String())
			assert.Equal(t, 3, newTool(t, "report", c.recording(), "--fail-on-leak", "900KiB").status())
			assert.Zero(t, newTool(t, "report", c.recording(), "--fail-on-leak", "2MiB").status())
		}
	}
	assert.Zero(t, newRecord(t, "--fail-on-leak", "0", "true").status(), "it has no heap")
	assert.Zero(t, newRecord(t, job).status(), "without the flag")
	assert.Equal(t, 4, newRecord(t, "--fail-on-leak", "0", "sh", "-c", job+"; true").status(), "a child is not scanned")
}

func TestOnATerminalFindingsAreRedrawnAndEndUpOnTheLastScreen(t *testing.T) {
	shop, socket := compile(t, "../examples/demo/shop.c"), filepath.Join(t.TempDir(), "tmux")
	tmux := func(args ...string) string {
		return output(t, "tmux", append([]string{"-f", "/dev/null", "-u", "-S", socket}, args...)...)
	}
	c := newRecord(t, "--interval", "500ms", "--min-age", "500ms", "--sample-bytes", "8KiB", "--max-overhead", "unlimited", shop)
	tmux("new-session", "-d", "-x", "80", "-y", "24", "-c", c.Dir, fmt.Sprintf("trap : INT; SUDO_UID= %s; echo ended; read -r _",
		strings.Join(c.Args, " ")))
	t.Cleanup(func() { _ = exec.Command("tmux", "-S", socket, "kill-server").Run() })
	const bothLeaks = `(?s)lost: nothing.*start_session  \S+shop.c:55\n +55 \| current_session = malloc.*held by open_orders.*take_order  \S+shop.c:\d+`
	waitFor(t, "both leaks", func() bool { return strings.Contains(tmux("capture-pane", "-p"), "held by open_orders") })
	assert.Equal(t, 1, strings.Count(tmux("capture-pane", "-p", "-S", "-"), "has leaked"), "nothing has scrolled")

	tmux("send-keys", "C-c")
	waitFor(t, "the end", func() bool { return strings.Contains(tmux("capture-pane", "-p"), "\nended") })
	assert.Regexp(t, bothLeaks, tmux("capture-pane", "-p"))
	assert.Equal(t, 1, strings.Count(tmux("capture-pane", "-p", "-S", "-"), "start_session"))
	assert.Regexp(t, bothLeaks, strings.Join(strings.Split(output(t, toolBinary, "report", c.recording()), "\n")[:15], "\n"))

	server := newTool(t, "report", c.recording(), "--http", ":0")
	require.NoError(t, server.Start())
	server.stderr.await(t, "until Ctrl-C")
	address := strings.Split(server.stderr.String(), "/")[2]
	_, page := get(t, address, "/flamegraph", address)
	assert.Contains(t, page, "Type: leak_space")
	server.interrupt()
}

func TestReportReadsEveryFormOfTheFileExporter(t *testing.T) {
	target, dir := startProgram(t, "exact"), t.TempDir()
	forms := map[string]string{"proto": "format: proto", "zstd": "compression: zstd", "both": "format: proto, compression: zstd"}
	var exporters, names []string
	for name, keys := range forms {
		exporters, names = append(exporters, fmt.Sprintf("file/%s: {path: %s/%[1]s, %[3]s}", name, dir, keys)), append(names, "file/"+name)
	}
	config, recording := toFile(t, receiverFor(target.Process.Pid, "heap: {sample_bytes: 1, max_overhead_percent: unlimited}"))
	serving := serve(t, collectorWith(config, fmt.Sprintf("yaml:{exporters: {%s}, service::pipelines: {profiles: {exporters: [file, %s]}, metrics: {exporters: [file, %[2]s]}}}",
		strings.Join(exporters, ", "), strings.Join(names, ", "))))
	target.work(t)
	serving.shutDown(t)
	want := output(t, toolBinary, "report", recording)
	require.Contains(t, want, "inuse_space: 119 KiB")
	for name := range forms {
		assert.Equal(t, want, output(t, toolBinary, "report", filepath.Join(dir, name)), name)
	}
}
