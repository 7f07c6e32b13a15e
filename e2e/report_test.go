package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// pprofTotal returns the total as go tool pprof reads it, in the given unit.
func pprofTotal(t *testing.T, pprof, unit string, args ...string) string {
	file := filepath.Join(t.TempDir(), "profile.pb.gz")
	output(t, toolBinary, append([]string{"report", "--format", "pprof", "-o", file}, args...)...)
	total := regexp.MustCompile(`Showing nodes accounting for (\S+),`).FindStringSubmatch(output(t, pprof, "-top", "-nodefraction=0", "-unit="+unit, file))
	require.NotNil(t, total, args)
	return total[1]
}

func TestGoToolPprofReadsEveryReport(t *testing.T) {
	target, cuda := startProgram(t, "exact"), workload.Start(t, "cuda-shared", "everything")
	c := startRecord(t, "--cpu", "--frequency", "5000", "--off-cpu", "--heap", "--short-lived", "--max-lifetime", "1m", "--kernel-heap", "--cuda",
		"--exact", "--every-old-block", "--min-age", "0s", "--pid", fmt.Sprint(target.pid(), ",", cuda.PID))
	target.work(t)
	cuda.Step()
	c.interrupt()

	r, pprof := c.results(), strings.TrimSpace(output(t, "go", "tool", "-n", "pprof"))
	assert.Subset(t, r.Types(), []string{"samples", "off_cpu", "leak_space", "short_lived_objects", "cuda_host_inuse_space"})
	for _, name := range report.KnownTypes() {
		var total int64
		for _, value := range r.byLeaf(t, name) {
			total += value
		}
		unit, suffix := "minimum", ""
		if name == "off_cpu" {
			unit, suffix = "ns", "ns"
		} else if strings.HasSuffix(name, "_space") {
			unit, suffix = "B", "B"
		}
		if total == 0 {
			suffix = ""
		}
		assert.Equal(t, strconv.FormatInt(total, 10)+suffix, pprofTotal(t, pprof, unit, c.recording(), "--type", name), name)
	}
	assert.Equal(t, fmt.Sprint(live, "B"), pprofTotal(t, pprof, "B", c.recording(), "--type", "leak_space", "--service", "known"))
	assert.Equal(t, "0", pprofTotal(t, pprof, "B", c.recording(), "--type", "leak_space", "--base", c.recording()))
}

func TestHostileNamesStayTextEverywhere(t *testing.T) {
	const name = "a;b\x1b[2J\n<img src=x onerror=alert(1)><!--"
	hostile := filepath.Join(t.TempDir(), name)
	output(t, "objcopy", "--strip-debug", "--redefine-sym", "in_constructor=</script>"+name, workload.Path(t, "early-static"), hostile)
	c := newRecord(t, "--heap", "--exact", "--show-blocks", "--trace-allocations", hostile)
	require.Equal(t, 7, c.status())

	const shown = `a;b\x1b[2J\n<img src=x onerror=alert(1)><!--`
	for _, text := range []string{c.stderr.String(), output(t, toolBinary, "report", c.recording())} {
		assert.Contains(t, text, "</script>"+shown)
		assert.Contains(t, text, shown+" (pid")
		assert.NotContains(t, text, "\x1b")
	}
	escaped := regexp.QuoteMeta(strings.ReplaceAll(shown, ";", `\x3b`))
	assert.Regexp(t, `(?m)^`+escaped+`;_start;.*;</script>`+escaped+` 111$`,
		output(t, toolBinary, "report", c.recording(), "--type", "inuse_space", "--format", "folded"))

	server := newTool(t, "report", c.recording(), "--http", ":0")
	server.Env = append(server.Env, "XDG_CONFIG_HOME="+t.TempDir())
	require.NoError(t, server.Start())
	server.stderr.await(t, "until Ctrl-C")
	address := regexp.MustCompile(`http://(127\.0\.0\.1:\d+)/`).FindStringSubmatch(server.stderr.String())
	require.NotNil(t, address)
	for _, page := range []string{"/", "/ui/flamegraph?si=inuse_objects", "/top?si=inuse_space", "/peek?si=inuse_space&f=script"} {
		status, text := get(t, address[1], page, address[1])
		assert.Equal(t, http.StatusOK, status, page)
		assert.Contains(t, text, "onerror", page)
		assert.NotContains(t, text, "<img", page)
	}
	status, _ := get(t, address[1], "/top", "elsewhere.example")
	assert.Equal(t, http.StatusForbidden, status)
	require.NoError(t, server.Process.Signal(os.Interrupt))
	assert.Zero(t, server.status())
}
