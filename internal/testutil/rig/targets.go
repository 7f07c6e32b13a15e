package rig

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// Preloaded starts a program under the preload library, with the given mean gap.
func Preloaded(t testing.TB, mean int, name string, args ...any) *workload.Program {
	t.Helper()
	cmd := workload.Command(t, name, args...)
	cmd.Env = append(os.Environ(), "LD_PRELOAD="+workload.Path(t, "libebpfprof.so"), fmt.Sprint("EBPFPROF_SAMPLE_BYTES=", mean))
	return workload.StartCommand(t, cmd)
}

// CheckEveryCUDACall runs the CUDA workload "everything" to its end, and checks its figures.
func CheckEveryCUDACall(t *testing.T, r *Recorder, program *workload.Program) {
	t.Helper()
	require.Equal(t, "held", program.Step())
	f := r.Take()
	require.NoError(t, f.Health.Trouble)
	device := map[string]int{"by_runtime": 0b111111 << 10, "by_driver": 0b11111 << 20}
	pinned := map[string]int{"by_runtime": 0b11 << 16, "by_driver": 1<<25 + 1<<33}
	copied := map[string]int64{"host_to_device": 3, "device_to_host": 4, "device_to_device": 8, "host_to_host": 16, "unknown": 32}
	assert.Equal(t, device, f.ByLeaf("cuda_alloc_space"))
	assert.Equal(t, device, f.ByLeaf("cuda_inuse_space"))
	assert.Equal(t, pinned, f.ByLeaf("cuda_host_alloc_space"))
	assert.Equal(t, pinned, f.ByLeaf("cuda_host_inuse_space"))
	assert.Equal(t, 11, f.Under("cuda_alloc_objects", "everything", "main"))
	assert.Equal(t, 4, f.Under("cuda_host_alloc_objects", "everything", "main"))
	assert.Equal(t, copied, f.Copied())
	assert.Zero(t, f.Health.Lost["unfinished_call"])

	program.Finish()
	f = r.Take()
	inUse, sent := f.Metric(profile.HeapInUse)
	assert.True(t, sent)
	assert.Zero(t, inUse)
	assert.Equal(t, copied, f.Copied())
}

// Install copies a workload to path.
func Install(t *testing.T, program, path string) {
	content, err := os.ReadFile(workload.Path(t, program))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, content, 0o755))
}

// AwaitNoBreakpoints waits for a child to be cleaned. Without uprobe_multi the kernel does that,
// but only for the breakpoints that are hit.
func AwaitNoBreakpoints(t *testing.T, r *Recorder, child int) {
	if r.Kernel().Features.UprobeMulti {
		require.Eventually(t, func() bool { return workload.Breakpoints(t, child) == 0 }, Patience, 20*time.Millisecond)
	}
}

// AwaitBreakpoints waits until each target has breakpoints, or has none.
func AwaitBreakpoints(t *testing.T, wanted bool, targets ...*workload.Program) {
	t.Helper()
	for _, target := range targets {
		require.Eventually(t, func() bool { return workload.Breakpoints(t, target.PID) > 0 == wanted }, Patience, 20*time.Millisecond)
	}
}
