package engine_test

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
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

const cutForTime = "[truncated: slow_target]"

func TestAFilesystemThatHangsBeforeStartHoldsBackOnlyItsOwnPrograms(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	filesystem := mountStoppable(t)
	healthy := workload.Start(t, "heap-glibc", "hoard", 10)
	spinning, confined := filesystem.start("spin", "split", 100), filesystem.start("heap-static", "hoard", 10)
	filesystem.hang()
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.BlockedTime, rig.PIDs(healthy, spinning, confined))
	t.Cleanup(filesystem.answer)
	healthy.Finish()
	spinning.Finish()
	f := r.Take()
	assert.Equal(t, 240, f.Of(healthy.PID).Under("inuse_space", "kept", "hoard", "main"))
	assert.Positive(t, f.Of(spinning.PID).Under("samples", cutForTime))
	assert.Equal(t, "spin", f.Of(spinning.PID).Processes[0].ServiceName)
	assert.Positive(t, f.Health.IncompleteStacks["slow_target"])
	assert.Zero(t, f.Health.RefusedFiles["not_elf"]+f.Health.RefusedFiles["unreachable"])
	assert.Empty(t, f.Lost())

	filesystem.answer()
	r.Until(20*time.Millisecond, func(f rig.Figures) bool {
		return f.Of(confined.PID).HasInUse() && f.Of(spinning.PID).Under("off_cpu", "main") > 0
	})
	r.Settle()
	confined.Finish()
	assert.Equal(t, 240, r.Take().Of(confined.PID).Under("inuse_space", "kept", "hoard", "main"))
}

func TestAFilesystemThatHangsLaterLosesNoFreeAndDoesNotHoldUpStop(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	filesystem := mountStoppable(t)
	healthy, slow := workload.Start(t, "heap-glibc", "hoard", 10), filesystem.start("heap-glibc", "hold_then_free", 10)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(healthy, slow))
	r.Until(20*time.Millisecond, func(f rig.Figures) bool { return f.Of(slow.PID).HasInUse() })
	filesystem.hang()
	healthy.Finish()
	slow.Step()
	f := r.Take()
	assert.Equal(t, 240, f.Of(healthy.PID).Under("inuse_space", "kept", "hoard", "main"))
	assert.Equal(t, 320, f.Of(slow.PID).Under("inuse_space", cutForTime))
	assert.Positive(t, f.Health.RefusedFiles["slow_file"])
	assert.Zero(t, f.Of(slow.PID).Under("inuse_space", "dropped"))

	filesystem.answer()
	r.Until(20*time.Millisecond, func(f rig.Figures) bool { return f.Of(slow.PID).Under("inuse_space", "dropped") == 320 })

	filesystem.hang()
	slow.Finish()
	last, _, err := r.Stop(t.Context())
	require.NoError(t, err)
	final := rig.Figures{Processes: last.Processes}.Of(slow.PID)
	assert.True(t, final.HasInUse())
	assert.Zero(t, final.Under("inuse_space"))
	filesystem.answer()
	assert.Zero(t, workload.Breakpoints(t, healthy.PID)+workload.Breakpoints(t, slow.PID))
}

//test:slow
func TestProbesThatCannotGoOnWhileAFilesystemHangsGoOnOnceItAnswers(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	filesystem := mountStoppable(t)
	healthy, slow := workload.Start(t, "heap-glibc", "hoard", 10), filesystem.start("heap-static", "hoard", 10)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(healthy, slow), func(c *rig.Settings) { c.StallPatience = time.Duration(rig.Sized(2, 5)) * time.Second })
	r.Until(20*time.Millisecond, func(f rig.Figures) bool { return f.Of(slow.PID).HasInUse() })
	r.Stalled(func() {
		rig.AwaitBreakpoints(t, false, healthy, slow)
		filesystem.hang()
	})
	r.Until(20*time.Millisecond, func(f rig.Figures) bool { return f.Of(healthy.PID).HasInUse() })
	r.Settle()
	assert.False(t, r.Take().Of(slow.PID).HasInUse())

	filesystem.answer()
	r.Until(20*time.Millisecond, func(f rig.Figures) bool { return f.Of(slow.PID).HasInUse() })
	slow.Finish()
	f := r.Take()
	assert.Equal(t, 240, f.Of(slow.PID).Under("inuse_space", "kept", "hoard", "main"))
	assert.Empty(t, f.Health.FailedAttachments)
}

func TestEventsWaitForAFilesystemThatIsMerelyLate(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	filesystem := mountStoppable(t)
	healthy, late := workload.Start(t, "heap-glibc", "hoard", 10), filesystem.start("heap-glibc", "hold_then_free", 10)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(healthy, late))
	r.Until(20*time.Millisecond, func(f rig.Figures) bool { return f.Of(late.PID).HasInUse() })
	r.Stalled(func() {
		filesystem.hang()
		late.Finish()
		assert.True(t, r.DrainAndAskIfHeld(late.PID))
		filesystem.answer()
		late.Exit()
		healthy.Finish()
	})
	require.Eventually(t, func() bool { return !r.HoldsEvents() }, rig.Patience, time.Millisecond)
	f := r.Take()
	assert.Equal(t, 240, f.Of(healthy.PID).Under("inuse_space", "kept", "hoard", "main"))
	assert.Equal(t, 320, f.Of(late.PID).Under("alloc_space", "dropped", "hold_then_free", "main"))
	assert.Zero(t, f.Of(late.PID).Under("inuse_space"))
	assert.False(t, f.Of(late.PID).Processes[0].Until.IsZero())
}

//test:slow
func TestAHungFilesystemWithALibraryAndDebugFilesDoesNotHoldUpTheWholeHost(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	filesystem := mountStoppable(t)
	cmd := workload.Command(t, "heap-glibc", "hoard", 10)
	cmd.Env = []string{"LD_PRELOAD=" + filesystem.add("libebpfprof.so"), "EBPFPROF_SAMPLE_BYTES=1"}
	slow, healthy := workload.StartCommand(t, cmd), rig.Preloaded(t, 1, "heap-glibc", "hoard", 10)
	filesystem.hang()
	r := rig.Start(t, rig.ExactHeap, func(c *rig.Settings) { c.Symbols.DebugDirectories = []string{filesystem.dir} })
	t.Cleanup(filesystem.answer)
	healthy.Finish()
	f := r.Take()
	assert.Equal(t, 240, f.Of(healthy.PID).Under("inuse_space", "kept", "main", "__libc_start_main"))
	assert.Positive(t, f.Health.RefusedFiles["slow_file"], "the C library's debug file")
	assert.Empty(t, f.Of(slow.PID).Processes)

	filesystem.answer()
	require.Eventually(t, func() bool { return workload.Breakpoints(t, slow.PID) > 0 }, rig.Patience, 50*time.Millisecond)
	r.Settle()
	slow.Finish()
	assert.Equal(t, 240, r.Take().Of(slow.PID).Under("inuse_space", "kept", "main"))
}

func TestAPerfMapInAHungRootIsReadOnceThatAnswers(t *testing.T) {
	if !rig.Isolated(t) {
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
		return rig.Functions(profile.Sample{Stack: s.PerfMap(symbolize.JIT{Root: root, PID: 7}, []uint64{0x1004})})[0]
	}
	filesystem.hang()
	assert.Equal(t, "[anonymous]", name())
	assert.Equal(t, map[string]int64{"slow_file": 1}, s.Stats().Refused)
	filesystem.answer()
	assert.Eventually(t, func() bool { return name() == "compiled" }, rig.Patience, time.Millisecond)
}
