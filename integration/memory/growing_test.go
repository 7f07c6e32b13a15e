package memory_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

const leakingSite = "keep_large_block"

func whileGrowing(c *rig.Settings) {
	rig.ExactHeap(c)
	c.Leak = config.Leak{}
	rig.WatchMemory(config.StacksNever)(c)
	c.Heap.Attach = config.AttachGrowing
}

func startLeaking(t *testing.T) *workload.Program {
	return workload.Start(t, "regions-glibc", "large_blocks", stepKiB)
}

// untilVerdict lets probes that an interval has asked for come on before the next step.
func untilVerdict(t *testing.T, r *rig.Recorder, program *workload.Program) rig.Figures {
	for range 20 {
		r.Settle()
		if f := grow(r, program, 1); f.Under("leak_space", leakingSite) > 0 {
			return f
		}
	}
	require.FailNow(t, "there is no verdict")
	return rig.Figures{}
}

func TestAProcessHasProbesOnlyWhileItGrowsAndItsFindingStays(t *testing.T) {
	leaking, flat := startLeaking(t), workload.Start(t, "heap-glibc", "hoard", 10)
	r := rig.Start(t, whileGrowing, rig.PIDs(leaking, flat))
	assert.Zero(t, workload.Breakpoints(t, leaking.PID))
	untilVerdict(t, r, leaking)
	assert.Positive(t, workload.Breakpoints(t, leaking.PID))
	assert.Zero(t, workload.Breakpoints(t, flat.PID))

	grown := 0
	for range 5 {
		grown += grow(r, leaking, 1).Under("leak_growth_space", leakingSite)
	}
	assert.InEpsilon(t, 5*stepBytes, grown, 0.1)

	before := r.Take().Under("leak_space", leakingSite)
	for range 20 {
		r.Take()
	}
	rig.AwaitBreakpoints(t, false, leaking)
	f := r.Take()
	assert.GreaterOrEqual(t, f.Under("leak_space", leakingSite), before)
	assert.Zero(t, f.Under("leak_growth_space"))
	leaked, _ := f.Metric(profile.HeapLeaked)
	assert.EqualValues(t, f.Under("leak_space"), leaked)

	// What it leaks when it grows again comes on top.
	for i := 0; grow(r, leaking, 1).Under("leak_growth_space", leakingSite) == 0; i++ {
		require.Less(t, i, 30)
		r.Settle()
	}
	assert.Greater(t, r.Take().Under("leak_space", leakingSite), before)
	assert.Equal(t, []any{"keep_large_block (regions.c:47) < large_blocks (regions.c:54)"}, shortened(r.Logged("A process leaks", "cause")))
}

// shortened keeps the first two frames of each cause.
func shortened(causes []any) (short []any) {
	for _, cause := range causes {
		frames := strings.Split(cause.(string), " < ")
		short = append(short, strings.Join(frames[:2], " < "))
	}
	return short
}

func TestVerdictsAndTrendsPassToTheNextEngine(t *testing.T) {
	leaking := startLeaking(t)
	first := rig.Start(t, whileGrowing, rig.PIDs(leaking))
	before := untilVerdict(t, first, leaking).Under("leak_space", leakingSite)
	state, err := engine.ParseState(first.State())
	require.NoError(t, err)

	leaking.Step()
	second := rig.Start(t, whileGrowing, rig.PIDs(leaking), func(c *rig.Settings) { c.Earlier = state })
	f := grow(second, leaking, 1)
	assert.Equal(t, before, f.Under("leak_space", leakingSite))
	_, hasRate := f.Metric(profile.MemoryGrowth)
	assert.True(t, hasRate)
	assert.Empty(t, second.Logged("A process leaks", "cause"))
}
