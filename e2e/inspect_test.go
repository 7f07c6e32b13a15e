package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestInspectPrintsRegionsThenLostBlocksThenHolders(t *testing.T) {
	program := workload.Start(t, "lost-glibc", "states")
	program.Step()
	pid := strconv.Itoa(program.PID)
	assert.Regexp(t, `(?s)^Memory of pid \d+: .* malloc\n.*\nLost: 1.1 MiB in 602 blocks.* 100 × 168-byte block, under 136-byte block\n.*\nHeld: .*  reachable\n`,
		output(t, toolBinary, "inspect", "--pid", pid))

	type group struct {
		Type, State, Holder string
		Blocks, Bytes       int
	}
	var document struct {
		Version, PID int
		Regions      []struct{ Kind string }
		Groups       []group
	}
	require.NoError(t, json.Unmarshal([]byte(output(t, toolBinary, "inspect", "--pid", pid, "--format", "json")), &document))
	assert.Equal(t, []any{1, program.PID, "malloc"}, []any{document.Version, document.PID, document.Regions[0].Kind})
	assert.Contains(t, document.Groups, group{"104-byte block", "lost", "", 100, 10400})
	assert.Contains(t, document.Groups, group{"456-byte block", "held", "reachable", 100, 45600})
}

func TestInspectShowsNothingOfWhatAHeapOrItsCoreHolds(t *testing.T) {
	program := workload.Start(t, "ledger-glibc", 1000)
	blocks, pid, core := program.StepInts()[0], strconv.Itoa(program.PID), filepath.Join(t.TempDir(), "core")
	output(t, "gcore", "-o", core, pid)
	for _, target := range [][]string{{"--pid", pid}, {"--core", core + "." + pid}} {
		for _, format := range []string{"text", "json"} {
			text := output(t, toolBinary, append([]string{"inspect", "--top", "0", "--format", format}, target...)...)
			assert.Contains(t, text, "kept")
			assert.NotContains(t, text, "s3cret", "%d blocks have it", blocks)
		}
	}
}

func TestInspectNamesWhatIsWrongWithItsArguments(t *testing.T) {
	for cause, args := range map[string][]string{
		"one of --pid N and --core FILE": nil,
		"no regular file":                {"--core", "."},
		"no such file":                   {"--core", "absent"},
		"not a core file":                {"--core", "/bin/sh"},
		"that is no size":                {"--core", "core", "--scan-bytes", "much"},
		"writes text, json or html":      {"--core", "core", "--format", "yaml"},
	} {
		c := newTool(t, append([]string{"inspect"}, args...)...)
		assert.NotZero(t, c.status())
		assert.Contains(t, c.stderr.String(), cause)
	}
}

// stoppedInspect returns the tool, stopped within a scan that takes many passes.
func stoppedInspect(t *testing.T) *tool {
	c := newTool(t, "inspect", "--pid", strconv.Itoa(workload.Start(t, "moving-glibc").PID))
	require.NoError(t, c.Start())
	waitFor(t, "the scan to begin", func() bool {
		p, _ := procfs.NewProc(c.Process.Pid)
		files, _ := p.FileDescriptorTargets()
		return slices.ContainsFunc(files, func(path string) bool { return strings.HasSuffix(path, "/pagemap") })
	})
	require.NoError(t, c.Process.Signal(syscall.SIGSTOP))
	return c
}

func TestInspectShowsProgressOnceItHasTakenTwoSeconds(t *testing.T) {
	c := stoppedInspect(t)
	time.Sleep(2 * time.Second)
	require.NoError(t, c.Process.Signal(syscall.SIGCONT))
	assert.Zero(t, c.status())
	assert.Regexp(t, `^ebpfprof: (Starting|.*: \d+%)\n`, c.stderr.String())
}

func TestInspectCanBeInterrupted(t *testing.T) {
	c := stoppedInspect(t)
	require.NoError(t, c.Process.Signal(os.Interrupt))
	require.NoError(t, c.Process.Signal(syscall.SIGCONT))
	assert.Equal(t, 130, c.status())
	assert.Empty(t, c.stdout.String())
}

func TestARecordedCommandIsScannedAsItExits(t *testing.T) {
	for scenario, want := range map[string]struct {
		status int
		text   string
	}{
		"states": {0, `lost_space: 1.1 MiB \(\d+ bytes in 602 blocks\).*\n.*\n +make .*\n +lose_a_large_block `},
		"vfork":  {7, `lost_space: 1.1 MiB \(\d+ bytes in 602 blocks\)`},
		"crash":  {137, `Lost blocks of lost-glibc \(pid \d+\): could not tell: a signal ended it`},
	} {
		t.Run(scenario, func(t *testing.T) {
			c := newRecord(t, "--leaks", "--", workload.Path(t, "lost-glibc"), scenario)
			c.Stdin = strings.NewReader("\n\n")
			assert.Equal(t, want.status, c.status())
			assert.Regexp(t, want.text, summary(t, &c.stderr))

			var document struct {
				Processes []struct {
					Lost  *int `json:"lost_bytes"`
					Leaks []struct{ Evidence string }
				}
			}
			require.NoError(t, json.Unmarshal([]byte(output(t, toolBinary, "report", c.recording(), "--format", "json")), &document))
			p := document.Processes[0]
			if assert.Equal(t, scenario == "crash", p.Lost == nil) && p.Lost != nil {
				assert.Equal(t, "lost", p.Leaks[0].Evidence)
			}
		})
	}
}
