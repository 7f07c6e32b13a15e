package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/symbolize"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

const cutForTime = "[truncated: slow_target]"

func TestAFilesystemThatHangsBeforeStartHoldsBackOnlyItsOwnPrograms(t *testing.T) {
	if !isolated(t) {
		return
	}
	filesystem := mountStoppable(t)
	healthy := workload.Start(t, "heap-glibc", "hoard", 10)
	spinning, confined := filesystem.start("spin", "split", 100), filesystem.start("heap-static", "hoard", 10)
	filesystem.hang()
	r := start(t, exactHeap, withCPU, blockedTime, pids(healthy, spinning, confined))
	t.Cleanup(filesystem.answer)
	healthy.Finish()
	spinning.Finish()
	f := r.take()
	assert.Equal(t, 240, f.of(healthy.PID).under("inuse_space", "kept", "hoard", "main"))
	assert.Positive(t, f.of(spinning.PID).under("samples", cutForTime))
	assert.Equal(t, "spin", f.of(spinning.PID).processes[0].ServiceName)
	assert.Positive(t, f.health.IncompleteStacks["slow_target"])
	assert.Zero(t, f.health.RefusedFiles["not_elf"]+f.health.RefusedFiles["unreachable"])
	assert.Empty(t, f.lost())

	filesystem.answer()
	r.until(20*time.Millisecond, func(f figures) bool {
		return f.of(confined.PID).hasInUse() && f.of(spinning.PID).under("off_cpu", "main") > 0
	})
	r.settle()
	confined.Finish()
	assert.Equal(t, 240, r.take().of(confined.PID).under("inuse_space", "kept", "hoard", "main"))
}

func TestAFilesystemThatHangsLaterLosesNoFreeAndDoesNotHoldUpStop(t *testing.T) {
	if !isolated(t) {
		return
	}
	filesystem := mountStoppable(t)
	healthy, slow := workload.Start(t, "heap-glibc", "hoard", 10), filesystem.start("heap-glibc", "hold_then_free", 10)
	r := start(t, exactHeap, pids(healthy, slow))
	r.until(20*time.Millisecond, func(f figures) bool { return f.of(slow.PID).hasInUse() })
	filesystem.hang()
	healthy.Finish()
	slow.Step()
	f := r.take()
	assert.Equal(t, 240, f.of(healthy.PID).under("inuse_space", "kept", "hoard", "main"))
	assert.Equal(t, 320, f.of(slow.PID).under("inuse_space", cutForTime))
	assert.Positive(t, f.health.RefusedFiles["slow_file"])
	assert.Zero(t, f.of(slow.PID).under("inuse_space", "dropped"))

	filesystem.answer()
	r.until(20*time.Millisecond, func(f figures) bool { return f.of(slow.PID).under("inuse_space", "dropped") == 320 })

	filesystem.hang()
	slow.Finish()
	last, _, err := r.Stop(t.Context())
	require.NoError(t, err)
	final := figures{processes: last.Processes}.of(slow.PID)
	assert.True(t, final.hasInUse())
	assert.Zero(t, final.under("inuse_space"))
	filesystem.answer()
	assert.Zero(t, workload.Breakpoints(t, healthy.PID)+workload.Breakpoints(t, slow.PID))
}

func TestProbesThatCannotGoOnWhileAFilesystemHangsGoOnOnceItAnswers(t *testing.T) {
	if !isolated(t) {
		return
	}
	filesystem := mountStoppable(t)
	healthy, slow := workload.Start(t, "heap-glibc", "hoard", 10), filesystem.start("heap-static", "hoard", 10)
	r := start(t, exactHeap, pids(healthy, slow), func(c *settings) { c.StallPatience = time.Duration(sized(2, 5)) * time.Second })
	r.until(20*time.Millisecond, func(f figures) bool { return f.of(slow.PID).hasInUse() })
	r.stalled(func() {
		awaitBreakpoints(t, false, healthy, slow)
		filesystem.hang()
	})
	r.until(20*time.Millisecond, func(f figures) bool { return f.of(healthy.PID).hasInUse() })
	r.settle()
	assert.False(t, r.take().of(slow.PID).hasInUse())

	filesystem.answer()
	r.until(20*time.Millisecond, func(f figures) bool { return f.of(slow.PID).hasInUse() })
	slow.Finish()
	f := r.take()
	assert.Equal(t, 240, f.of(slow.PID).under("inuse_space", "kept", "hoard", "main"))
	assert.Empty(t, f.health.FailedAttachments)
}

func TestEventsWaitForAFilesystemThatIsMerelyLate(t *testing.T) {
	if !isolated(t) {
		return
	}
	filesystem := mountStoppable(t)
	healthy, late := workload.Start(t, "heap-glibc", "hoard", 10), filesystem.start("heap-glibc", "hold_then_free", 10)
	r := start(t, exactHeap, pids(healthy, late))
	r.until(20*time.Millisecond, func(f figures) bool { return f.of(late.PID).hasInUse() })
	r.stalled(func() {
		filesystem.hang()
		late.Finish()
		assert.True(t, r.DrainAndAskIfHeld(late.PID))
		filesystem.answer()
		late.Exit()
		healthy.Finish()
	})
	require.Eventually(t, func() bool { return !r.HoldsEvents() }, patience, time.Millisecond)
	f := r.take()
	assert.Equal(t, 240, f.of(healthy.PID).under("inuse_space", "kept", "hoard", "main"))
	assert.Equal(t, 320, f.of(late.PID).under("alloc_space", "dropped", "hold_then_free", "main"))
	assert.Zero(t, f.of(late.PID).under("inuse_space"))
	assert.False(t, f.of(late.PID).processes[0].Until.IsZero())
}

func TestAHungFilesystemWithALibraryAndDebugFilesDoesNotHoldUpTheWholeHost(t *testing.T) {
	if !isolated(t) {
		return
	}
	filesystem := mountStoppable(t)
	cmd := workload.Command(t, "heap-glibc", "hoard", 10)
	cmd.Env = []string{"LD_PRELOAD=" + filesystem.add("libebpfprof.so"), "EBPFPROF_SAMPLE_BYTES=1"}
	slow, healthy := workload.StartCommand(t, cmd), preloaded(t, 1, "heap-glibc", "hoard", 10)
	filesystem.hang()
	r := start(t, exactHeap, func(c *settings) { c.Symbols.DebugDirectories = []string{filesystem.dir} })
	t.Cleanup(filesystem.answer)
	healthy.Finish()
	f := r.take()
	assert.Equal(t, 240, f.of(healthy.PID).under("inuse_space", "kept", "main", "__libc_start_main"))
	assert.Positive(t, f.health.RefusedFiles["slow_file"], "the C library's debug file")
	assert.Empty(t, f.of(slow.PID).processes)

	filesystem.answer()
	require.Eventually(t, func() bool { return workload.Breakpoints(t, slow.PID) > 0 }, patience, 50*time.Millisecond)
	r.settle()
	slow.Finish()
	assert.Equal(t, 240, r.take().of(slow.PID).under("inuse_space", "kept", "main"))
}

func TestAPerfMapInAHungRootIsReadOnceThatAnswers(t *testing.T) {
	if !isolated(t) {
		return
	}
	filesystem := mountStoppable(t)
	require.NoError(t, os.Mkdir(filepath.Join(filesystem.backing, "tmp"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(filesystem.backing, "tmp/perf-7.map"), fmt.Appendln(nil, "1000 10 compiled"), 0o644))
	root, err := rootfs.Open(filesystem.dir)
	require.NoError(t, err)
	defer root.Close()
	s := symbolize.New(symbolize.Options{})
	defer s.Close()
	name := func() string {
		defer s.EndInterval()
		return functions(profile.Sample{Stack: s.PerfMap(symbolize.JIT{Root: root, PID: 7}, []uint64{0x1004})})[0]
	}
	filesystem.hang()
	assert.Equal(t, "[anonymous]", name())
	assert.Equal(t, map[string]int64{"slow_file": 1}, s.Stats().Refused)
	filesystem.answer()
	assert.Eventually(t, func() bool { return name() == "compiled" }, patience, time.Millisecond)
}
