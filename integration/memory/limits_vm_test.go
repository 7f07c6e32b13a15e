//go:build vm

package memory_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/cli"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel/cgroup"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

const limitBytes = 96 << 20

// hierarchy is where the memory controller is mounted, and what it calls a limit.
type hierarchy struct{ top, limitFile string }

func write(t *testing.T, directory, file string, value any) {
	require.NoError(t, os.WriteFile(filepath.Join(directory, file), fmt.Append(nil, value), 0))
}

// confine puts programs in a cgroup whose parent has the limit.
func (h hierarchy) confine(t *testing.T, programs ...*workload.Program) {
	outer := filepath.Join(h.top, "limited")
	inner := filepath.Join(outer, "service")
	require.NoError(t, os.MkdirAll(inner, 0o755))
	write(t, outer, h.limitFile, limitBytes)
	for _, p := range programs {
		write(t, inner, "cgroup.procs", strconv.Itoa(p.PID))
	}
	t.Cleanup(func() {
		for _, p := range programs {
			_ = unix.Kill(p.PID, unix.SIGKILL)
		}
		require.Eventually(t, func() bool { return os.Remove(inner) == nil }, rig.Patience, 10*time.Millisecond)
		require.NoError(t, os.Remove(outer))
	})
}

// mountController gives the memory controller to version 1 on Linux 6.1, and to version 2 on later
// kernels. Once it has been used, it cannot be moved to the other.
func mountController(t *testing.T) hierarchy {
	const unified, own = "/sys/fs/cgroup", "/tmp/memory-controller"
	if release, _ := os.ReadFile("/proc/sys/kernel/osrelease"); !strings.HasPrefix(string(release), "6.1.") {
		write(t, unified, "cgroup.subtree_control", "+memory")
		return hierarchy{unified, "memory.max"}
	}
	require.NoError(t, os.Mkdir(own, 0o755))
	require.NoError(t, unix.Mount("memory", own, "cgroup", 0, "memory"))
	return hierarchy{own, "memory.limit_in_bytes"}
}

func TestTheLimitOfACgroupIsForeseenAndItsKillIsReported(t *testing.T) {
	h := mountController(t)
	t.Run("time to the limit", func(t *testing.T) { checkTimeToLimit(t, h) })
	t.Run("kill", func(t *testing.T) { checkKill(t, h) })
	t.Run("record", func(t *testing.T) { checkRecord(t, h) })
}

// A neighbour that is not profiled takes twice as much, and cache that can be reclaimed takes nothing.
func checkTimeToLimit(t *testing.T, h hierarchy) {
	program, neighbour := workload.Start(t, "regions-glibc", "mappings", stepKiB), workload.Start(t, "regions-glibc", "tmpfs_file", 2*stepKiB)
	h.confine(t, program, neighbour)
	cached := "/disk/cached"
	defer os.Remove(cached)
	require.NoError(t, exec.Command("sh", "-c", "echo $$ >$0/limited/service/cgroup.procs; dd if=/dev/zero of=$1 bs=1M count=24; sync", h.top, cached).Run())

	r := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program))
	var f rig.Figures
	for step := 1; step <= 8; step++ {
		time.Sleep(300 * time.Millisecond)
		neighbour.Step()
		program.Step()
		awaitTmpfs(t, program, step*2*stepBytes)
		f = r.Take().Of(program.PID)
	}
	rate, _ := f.Metric(profile.MemoryGrowth)
	seconds, _ := f.Metric(profile.MemoryTimeToLimit)
	assert.InEpsilon(t, limitBytes-8*3*stepBytes, 3*rate*seconds, 0.2)
	tmpfs, _ := f.Metrics().Part(profile.CgroupMemory, profile.UseTmpfs)
	assert.InEpsilon(t, 8*2*stepBytes, tmpfs, 0.05)
}

// awaitTmpfs waits until the figures of a program's cgroup have nearly so many bytes of tmpfs.
// The kernel can be two seconds late in adding them up.
func awaitTmpfs(t *testing.T, program *workload.Program, bytes int) {
	groups, err := cgroup.Of(program.PID)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		usage, _ := groups[0].Read(cgroup.Usage{})
		return usage.Tmpfs > int64(bytes-stepBytes/2)
	}, rig.Patience, 10*time.Millisecond)
}

func checkKill(t *testing.T, h hierarchy) {
	program := workload.Start(t, "regions-glibc", "mappings", 4096)
	h.confine(t, program)
	r := rig.Start(t, rig.WatchMemory(config.StacksIfIncluded), rig.PIDs(program))
	// No interval ends in its life, so only an early collection can tell how large it got.
	for range 21 {
		program.Step()
	}
	select {
	case <-r.Early():
	case <-time.After(rig.Patience):
		require.Fail(t, "no early collection was asked for")
	}
	_, _, err := r.CollectEarly(t.Context())
	require.NoError(t, err)
	for range 4 {
		program.Resume()
	}
	require.Eventually(t, func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", program.PID))
		return strings.Contains(string(stat), ") Z ")
	}, rig.Patience, 10*time.Millisecond)

	f := r.Take()
	assert.Equal(t, profile.EndOOMKill, f.Metrics().End())
	assert.InEpsilon(t, 84<<20, f.Under("resident_space", "keep_mapping", "[mapped]"), 0.25)
	assert.Contains(t, f.Advice(), "OOM kill")
	assert.Regexp(t, `^\[\[\d+ MiB in keep_mapping \(regions.c:\d+\) < mappings`, fmt.Sprint(r.Logged("OOM kill", "largest_stacks")))
	assert.Regexp(t, `^\[\[mapped \d+ MiB`, fmt.Sprint(r.Logged("OOM kill", "largest_regions")))
}

// The program is killed within the first interval.
func checkRecord(t *testing.T, h hierarchy) {
	program := workload.Start(t, "regions-glibc", "runaway", 256)
	h.confine(t, program)
	recording := filepath.Join(t.TempDir(), "recording.jsonl")
	messages, toMessages := io.Pipe()
	var reports strings.Builder
	status := make(chan int, 1)
	go func() {
		status <- cli.Run([]string{"record", "--memory", "--interval", "10m", "-o", recording, "--pid", strconv.Itoa(program.PID)}, nil, &reports, toMessages)
		_ = toMessages.Close()
	}()
	var log string
	for lines := bufio.NewScanner(messages); lines.Scan(); log += lines.Text() + "\n" {
		if strings.Contains(lines.Text(), "Recording to") {
			program.Resume()
		}
	}
	require.Zero(t, <-status, log)
	assert.Contains(t, log, "OOM kill")
	assert.Regexp(t, `(?s)In all: .* [789]\d MiB resident.*The kernel killed it for lack of memory`, reports.String())

	var document strings.Builder
	require.Zero(t, cli.Run([]string{"report", recording, "--format", "json"}, nil, &document, io.Discard))
	assert.Contains(t, document.String(), `"end": "oom_kill"`)
}
