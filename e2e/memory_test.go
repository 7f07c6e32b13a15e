package e2e

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// recordSteps has a program take a step in each of so many intervals.
func recordSteps(t *testing.T, program *workload.Program, steps int, args ...string) *tool {
	c := startRecord(t, append(args, "--interval", "200ms", "--min-age", "100ms", "--pid", strconv.Itoa(program.PID))...)
	for range steps {
		program.Step()
		seen := strings.Count(c.stdout.String(), "\n[")
		waitFor(t, "an interval", func() bool { return strings.Count(c.stdout.String(), "\n[") > seen })
	}
	c.interrupt()
	return c
}

func TestRecordNamesLeakingMappingsAndReportGivesThemAsJSON(t *testing.T) {
	c := recordSteps(t, workload.Start(t, "regions-glibc", "mappings", 2048), 10, "--leaks")
	assert.Regexp(t, `(?s)mmap_leak_space: .*keep_mapping  \S*regions.c:\d+.*regions-glibc \(pid \d+\) .* leaked.*Memory: 20 MiB resident, \+20 MiB.* mapped \+20 MiB`, summary(t, &c.stdout))

	var document struct {
		Processes []struct {
			Growth      float64 `json:"growth_bytes"`
			Unexplained float64 `json:"unexplained_bytes"`
			Leaks       []struct {
				Bytes  float64
				Region string
				Frames []struct{ Function string }
			}
		}
	}
	require.NoError(t, json.Unmarshal([]byte(output(t, toolBinary, "report", c.recording(), "--format", "json")), &document))
	p := document.Processes[0]
	assert.InEpsilon(t, 20<<20, p.Growth, 0.02)
	assert.Less(t, p.Unexplained, p.Growth/50)
	require.Len(t, p.Leaks, 1)
	assert.InEpsilon(t, 19<<20, p.Leaks[0].Bytes, 0.06)
	assert.Equal(t, []string{"mapped", "keep_mapping"}, []string{p.Leaks[0].Region, p.Leaks[0].Frames[0].Function})
}

func TestNoLeakIsNotTheWholeAnswerForAProcessThatGrows(t *testing.T) {
	c := recordSteps(t, workload.Start(t, "regions-glibc", "global_array", 8192), 3, "--leaks")
	assert.Regexp(t, `(?s)None found.*The data region grew by 24 MiB`, summary(t, &c.stdout))
	assert.Regexp(t, `(?s)None found.*The data region grew by 24 MiB`, output(t, toolBinary, "report", c.recording(), "--type", "leak_space"))
}

func TestWhatWindowsCannotTellIsNotKnownRatherThanZero(t *testing.T) {
	busy := workload.Command(t, "hot-glibc", 600, 100)
	require.NoError(t, busy.Start())
	defer func() { _, _ = busy.Process.Kill(), busy.Wait() }()
	c := startRecord(t, "--leaks", "--interval", "200ms", "--pid", strconv.Itoa(busy.Process.Pid))
	c.stdout.await(t, "heap by windows,")
	c.interrupt()
	for _, more := range [][]string{nil, {"--base", c.recording()}} {
		text := output(t, toolBinary, append([]string{"report", c.recording(), "--type", "inuse_space"}, more...)...)
		assert.Regexp(t, `^inuse_space: not known\n  Not known for hot-glibc \(pid \d+\): .*sampling windows`, text)
	}
}

func TestAKernelHeapWithoutALeakSaysSo(t *testing.T) {
	c := recordSteps(t, workload.Start(t, "kernel_heap", "pipes", 4), 1, "--leaks", "--kernel-heap")
	assert.Contains(t, summary(t, &c.stdout), "None found")
	report := newTool(t, "report", c.recording(), "--type", "kernel_leak_space")
	require.Zero(t, report.status())
	assert.Contains(t, report.stdout.String(), "None found")
	assert.Empty(t, report.stderr.String())
}
