//go:build vm

package faults_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func stepClock(t *testing.T, by time.Duration) {
	require.NotEmpty(t, os.Getenv("EBPFPROF_TEST_VM"), "this sets the clock")
	to := unix.NsecToTimespec(time.Now().Add(by).UnixNano())
	require.NoError(t, unix.ClockSettime(unix.CLOCK_REALTIME, &to))
}

func TestAStepOfTheWallClockMovesTimestampsAndNoFigure(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "hoard", 10)
	r := rig.Start(t, rig.ExactHeap, rig.BlockedTime, rig.PIDs(program), func(c *rig.Settings) { c.Leak.MinAge = config.Duration(time.Hour) })
	program.Finish()
	since := r.Take().Processes[0].Since
	for _, step := range []time.Duration{48 * time.Hour, -96 * time.Hour, 48 * time.Hour} {
		began := time.Now()
		r.Take()
		stepClock(t, step)
		snapshot, _, err := r.Collect(t.Context())
		require.NoError(t, err)
		f, elapsed := rig.Figures{Processes: snapshot.Processes}, time.Since(began)
		assert.WithinDuration(t, time.Now().Round(0), snapshot.End, rig.Patience)
		assert.WithinRange(t, snapshot.Start.Round(0), snapshot.End.Add(-elapsed).Round(0), snapshot.End.Round(0))
		assert.Equal(t, since, f.Processes[0].Since)
		assert.Equal(t, []int{240, 0}, []int{f.Under("inuse_space"), f.Under("leak_space")})
		assert.LessOrEqual(t, time.Duration(f.Under("off_cpu")), elapsed)
		allocated, _ := r.Take().Metric(profile.HeapAllocated)
		assert.EqualValues(t, 240, allocated)
	}
}

func TestAFullMapOfKernelCallsLosesTheirTimesAndCountsThat(t *testing.T) {
	program := workload.Start(t, "calls", "files", 3)
	r := rig.Start(t, rig.KernelSymbols("^vfs_write$"), rig.PIDs(program))
	fill(t, "kernel_frames")
	program.Finish()
	assert.Positive(t, r.Take().Lost()["thread_table_full"])
}
