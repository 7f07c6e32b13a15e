package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func (p *program) pid() string { return strconv.Itoa(p.Process.Pid) }

func TestRecordCPUUntilTheProcessEnds(t *testing.T) {
	target := startProgram(t, "cpu")
	c := startRecord(t, "--cpu", "--period", "2ms", "--stacks", "user", "--interval", "1s", "--top", "1", "--pid", target.pid())
	clock := target.work(t).Seconds()
	require.NoError(t, target.input.Close())
	require.Zero(t, c.status())

	r := c.results()
	assert.Equal(t, []string{"samples"}, r.Types())
	assert.InEpsilon(t, clock, r.under(t, "samples", "main")/500, 0.1)
	assert.InEpsilon(t, 3, r.under(t, "samples", "heavy")/r.under(t, "samples", "light"), 0.1)
	assert.Regexp(t, `\n\[[\d:]{8}\] \d+s, \d+ samples, no events lost\nsamples: .*\n.* known \(pid \d+\)\n +spin .*\n +heavy  \S+known.c:\d+\n`, c.stdout.String())
	assert.NotContains(t, c.stdout.String()+c.stderr.String(), "\x1b")
	assert.Equal(t, 1, strings.Count(summary(t, &c.stdout), "known (pid"))
}

func TestRecordListsBlocksAndEventsAndCtrlCKeepsAll(t *testing.T) {
	target := startProgram(t, "exact")
	c := startRecord(t, "--leaks", "--exact", "--every-old-block", "--min-age", "100ms", "--interval", "200ms",
		"--show-blocks", "--trace-allocations", "--pid", target.pid())
	target.work(t)
	c.stdout.await(t, "leak_space: 119 KiB (122360 bytes in 58 blocks)")
	c.interrupt()
	assert.Equal(t, liveBytes(), c.results().byLeaf(t, "leak_space"))
	assert.Regexp(t, `(?s)heap by uprobe.*leak_space.* 50050 bytes in 50 blocks  known \(pid \d+\)\n +keep  \S+known.c:54\n`, summary(t, &c.stdout))
	assert.NotContains(t, c.stdout.String(), "alloc_space")

	// Replaying the events gives the blocks.
	outstanding, allocations := map[string]string{}, 0
	for _, event := range regexp.MustCompile(`(?m)^[\d:.]{15}  (alloc|free ) (0x\w+)  (\d+) bytes  pid \d+`).FindAllStringSubmatch(c.stdout.String(), -1) {
		if event[1] == "alloc" {
			outstanding[event[2]] = event[3]
			allocations++
		} else {
			require.Equal(t, outstanding[event[2]], event[3], event[0])
			delete(outstanding, event[2])
		}
	}
	assert.Equal(t, 1059, allocations)
	blocks := map[string]string{}
	for _, block := range regexp.MustCompile(`(?m)^  (0x\w+)  (\d+) bytes  age [\d.]+s  leaked  pid \d+  (keep|grow)`).FindAllStringSubmatch(summary(t, &c.stdout), -1) {
		blocks[block[1]] = block[2]
	}
	assert.Len(t, blocks, 58)
	assert.Equal(t, outstanding, blocks)
}

func TestRecordNamesAGrowingLeakAndNotTheCache(t *testing.T) {
	shop := filepath.Join(t.TempDir(), "shop")
	output(t, "gcc", "-O2", "-g", "-o", shop, "../examples/demo/shop.c")
	c := startRecord(t, "--leaks", "--exact", "--interval", "500ms", "--min-age", "1s", "--", shop)
	c.stderr.await(t, "Most at start_session")
	// That may be a scan's finding, which can come before the verdict.
	waitFor(t, "a verdict", func() bool {
		leaks, _ := exec.CommandContext(t.Context(), toolBinary, "report", c.recording(), "--type", "leak_space").Output()
		return strings.Contains(string(leaks), "start_session")
	})
	require.NoError(t, c.Process.Signal(syscall.SIGTERM))
	assert.Equal(t, 128+int(syscall.SIGTERM), c.status())
	assert.Regexp(t, `leak_space: .*\n.*%  \d+ bytes in \d+ blocks  shop \(pid \d+\)(, lost: .*)?\n +start_session  \S+shop.c:55\n`, c.stderr.String())
	assert.NotContains(t, output(t, toolBinary, "report", c.recording(), "--type", "leak_space"), "render_page")
}

func TestRecordFiltersBlocksBySizeAndLifetime(t *testing.T) {
	target := startProgram(t, "exact")
	c := startRecord(t, "--short-lived", "--max-lifetime", "1m", "--exact", "--min-size", "101", "--max-size", "1kB", "--pid", target.pid())
	target.work(t)
	c.interrupt()
	assert.Equal(t, map[string]int64{"keep_zeroed": keptZeroed, "grow": 300}, c.results().byLeaf(t, "alloc_space"))
	assert.Contains(t, summary(t, &c.stdout), "short_lived_space: 300 B (300 bytes in 1 block)")
	assert.NotContains(t, c.stdout.String(), "inuse_space")
}

func TestRecordOffCPUAndCalls(t *testing.T) {
	target := workload.Start(t, "calls", "naps", 200)
	c := startRecord(t, "--off-cpu", "--min-duration", "150ms", "--states", "interruptible", "--stacks", "user",
		"--calls", "syscalls", "--interval", "300ms", "--pid", strconv.Itoa(target.PID))
	slept := target.StepInts()[0] + target.StepInts()[0]
	c.interrupt()
	r := c.results()
	assert.InEpsilon(t, slept, r.under(t, "off_cpu", "nap"), 0.05)
	assert.Zero(t, r.under(t, "off_cpu", "do_syscall_64"))
	assert.Regexp(t, `(?s)^\S+ \d+ stacks?,.*off_cpu: .* nap .*calls: syscalls\n.* 5 +[\d.]+s  clock_nanosleep\n`, summary(t, &c.stdout))
	assert.Contains(t, output(t, toolBinary, "report", c.recording(), "--format", "trace"), `"ph":"C","name":"clock_nanosleep","cat":"syscalls"`)
}

func TestRecordTheKernelsHeapAndCUDA(t *testing.T) {
	const pipes, pipeBytes = 16, 1 << 20
	piper, cuda := workload.Start(t, "kernel_heap", "pipes", pipes), workload.Start(t, "cuda-shared", "everything")
	c := startRecord(t, "--kernel-heap", "--cuda", "--exact", "--show-blocks", "--pid", fmt.Sprint(piper.PID, ",", cuda.PID))
	piper.Step()
	cuda.Step()
	c.interrupt()
	r := c.results()
	assert.InEpsilon(t, pipes*pipeBytes, r.under(t, "kernel_inuse_space", "fill_pipe"), 0.05)
	assert.Equal(t, map[string]int64{"by_runtime": 0b111111 << 10, "by_driver": 0b11111 << 20}, r.byLeaf(t, "cuda_inuse_space"))
	assert.NotContains(t, r.Types(), "inuse_space")
	assert.Regexp(t, `(?m)^  0x\w+  1024 bytes  age \S+  pid \d+  cuda  by_runtime`, c.stdout.String())
}

func TestEachMPIRankRecordsAllItsCalls(t *testing.T) {
	c := newTool(t, "record", "--calls", "mpi", "--", workload.Path(t, "ranks"))
	c.under(workload.MPIRun(t)...)
	c.Stdin = strings.NewReader("\n")
	require.Zero(t, c.status())
	recordings, err := filepath.Glob(filepath.Join(c.Dir, "*.jsonl"))
	require.NoError(t, err)
	require.Len(t, recordings, 2)
	both := output(t, toolBinary, append([]string{"report"}, recordings...)...)
	for function, count := range map[string]int{"Init": 2, "Comm_rank": 2, "Gather": 2, "Send": 101, "Recv": 100, "Allreduce": 50, "Finalize": 2} {
		assert.Regexp(t, fmt.Sprintf(`(?m)^ +%d .*s  MPI_%s$`, count, function), both)
	}
}

func TestRecordEverythingForADuration(t *testing.T) {
	c := newRecord(t, "--all", "--cpu", "--duration", "1s")
	// In a PID namespace of its own, everything is the tool and one shell.
	c.under("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", `sh -c 'while :; do :; done' & exec "$@"`, "sh")
	began := time.Now()
	require.Zero(t, c.status())
	assert.Greater(t, time.Since(began), time.Second)
	assert.Contains(t, summary(t, &c.stdout), "sh (pid 2)")
}

func TestRecordLaysFlagsOverAConfigurationOfAnyForm(t *testing.T) {
	const own = "cpu: {enabled: false}\nheap:\n  sample_bytes: ${env:SAMPLE}\n  max_overhead_percent: unlimited\n  min_size: 1MB\n"
	indented := func(by string) string { return by + strings.ReplaceAll(own, "\n", "\n"+by) }
	for name, text := range map[string]string{
		"the receiver's part": own,
		"saved on Windows":    "\uFEFF" + strings.ReplaceAll("ebpfprof:\n"+indented("  "), "\n", "\r\n"),
		"a collector's":       "service: {}\nreceivers:\n  otlp:\n  ebpfprof/shop:\n" + indented("    "),
	} {
		t.Run(name, func(t *testing.T) {
			c := newRecord(t, "--config", "my.yaml", "--min-size", "200", workload.Path(t, "early-shared"))
			c.Env = append(c.Env, "SAMPLE=1")
			require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "my.yaml"), []byte(text), 0o600))
			require.Equal(t, 7, c.status())
			assert.Equal(t, map[string]int64{"main": 222}, c.results().byLeaf(t, "inuse_space"))
		})
	}
}

func TestAMistakeGivesOneLineBeforeAnythingStarts(t *testing.T) {
	const missing = "2147483646"
	for want, args := range map[string][]string{
		"say what to profile":                        {},
		"only one of":                                {"--pid", missing, "touch", "started"},
		"--pid " + missing + ": no such process":     {"--pid", missing},
		"--tid " + missing + ": no such thread":      {"--tid", missing},
		"absent: command not found":                  {"--", "absent"},
		"/etc/passwd cannot be run":                  {"/etc/passwd"},
		"cannot write the recording: open nowhere/x": {"-o", "nowhere/x", "touch", "started"},
		"is a directory":                             {"-o", ".", "touch", "started"},
		"--frequency: must be from 1 to 10000":       {"--frequency", "0", "touch", "started"},
		`--min-size "big" is not a size`:             {"--min-size", "big", "touch", "started"},
		"--calls[0]: must be one of syscalls":        {"--calls", "all", "touch", "started"},
		"--states needs --off-cpu":                   {"--states", "runnable", "touch", "started"},
		"--show-blocks needs --heap":                 {"--cpu", "--show-blocks", "touch", "started"},
		"--config none.yaml":                         {"--config", "none.yaml", "touch", "started"},
		`missing unit in duration "5"`:               {"--duration", "5", "touch", "started"},
	} {
		c := newRecord(t, args...)
		require.NoError(t, os.WriteFile(c.recording(), []byte("precious"), 0o600))
		assert.NotZero(t, c.status(), want)
		assert.Regexp(t, "^ebpfprof: .*"+regexp.QuoteMeta(want)+".*\n$", c.stderr.String())
		assert.Empty(t, c.stdout.String(), want)
		assert.NoFileExists(t, filepath.Join(c.Dir, "started"), want)
		assert.Equal(t, "precious", output(t, "cat", c.recording()), want)
	}
}

func TestAFullDiskEndsTheRecordingWithItsCause(t *testing.T) {
	target := startProgram(t, "exact")
	c := newTool(t, "record", "--interval", "100ms", "-o", "/dev/full", "--pid", target.pid())
	assert.Equal(t, 1, c.status())
	assert.Contains(t, c.stderr.String(), "ebpfprof: save the recording: write /dev/full: no space left on device\n")
}
