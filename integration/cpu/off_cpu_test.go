package cpu_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func onlyThread(tid int) rig.Option {
	return rig.Including(config.Rule{TID: new(tid), Children: new(false)})
}

// startParked returns a program whose threads are all in a read, and the id of one
// that is not its main thread.
func startParked(t *testing.T, threads int) (*workload.Program, int) {
	program := workload.Start(t, "off_cpu", "parked", threads)
	tid := int(program.StepInts()[0])
	calls, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", program.PID))
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		calls = slices.DeleteFunc(calls, func(path string) bool {
			call, _ := os.ReadFile(path)
			return strings.HasPrefix(string(call), fmt.Sprint(syscall.SYS_READ, " "))
		})
		return len(calls) == 0
	}, rig.Patience, time.Millisecond)
	return program, tid
}

// moment is a time that is known to lie between two readings of the clock.
type moment struct{ earliest, latest time.Time }

func during(f func()) moment {
	earliest := time.Now()
	f()
	return moment{earliest, time.Now()}
}

// assertSpans checks that each of so many threads waited from one moment to another.
func assertSpans(t *testing.T, from, to moment, threads, nanoseconds int) {
	t.Helper()
	each := time.Duration(nanoseconds / threads)
	assert.GreaterOrEqual(t, each, to.earliest.Sub(from.latest))
	assert.LessOrEqual(t, each, to.latest.Sub(from.earliest))
}

// withoutStack returns the time of the waits whose tracepoint the kernel skipped, but no more than
// a tenth of the span that it is to excuse. The kernels of the virtual machines skip none.
func withoutStack(waits rig.Figures, span float64) float64 {
	return min(float64(waits.Under("off_cpu", "[no stack]")), float64(rig.Sized(int(span/10), 0)))
}

// assertWaited compares the time under some functions with the program's i-th span.
func assertWaited(t *testing.T, waits rig.Figures, own []int64, i int, chain ...string) {
	t.Helper()
	least, most := float64(own[2*i]), float64(own[2*i+1])
	measured, unplaced := float64(waits.Under("off_cpu", chain...)), withoutStack(waits, least)
	t.Logf("%s: %.4f of its time less CPU time, %.4f of its time", chain[0], measured/least, measured/most)
	assert.GreaterOrEqual(t, measured+unplaced, 0.97*least, chain)
	assert.LessOrEqual(t, measured, 1.03*most, chain)
}

//test:arm64
//test:timed
func TestOffCPUTimeFollowsTheProgramsOwnClockAcrossCPUs(t *testing.T) {
	const rounds = 20
	program := workload.Start(t, "off_cpu", "migrating", rounds)
	r := rig.Start(t, rig.BlockedTime, onlyThread(program.PID))
	own := program.StepInts()
	waits := r.Take()
	assertWaited(t, waits, own, 0, "in_sleep", "hrtimer_nanosleep", "main")
	assertWaited(t, waits, own, 1, "in_mutex", "do_futex", "main")
	assertWaited(t, waits, own, 2, "in_pipe", "vfs_read", "main")
	assert.Greater(t, own[6], int64(2*rounds), "too few waits ended on another CPU")
	assert.LessOrEqual(t, waits.Under("off_cpu", "[no stack]"), rig.Sized(waits.Under("off_cpu")/10, 0))
	cut, _ := waits.Cut("off_cpu")
	assert.Empty(t, cut)
	assert.Empty(t, waits.Lost())
	seconds, _ := waits.Metric(profile.OffCPUTime)
	assert.InEpsilon(t, waits.Under("off_cpu"), seconds*1e9, 1e-9)
}

//test:arm64
func TestOffCPUShowsAThreadThatStaysBlockedInEachInterval(t *testing.T) {
	program, tid := startParked(t, 2)
	var r *rig.Recorder
	var waits rig.Figures
	last := during(func() { r = rig.Start(t, rig.BlockedTime, onlyThread(tid), rig.ByThread) })
	total := 0
	for interval := range 4 {
		time.Sleep(100 * time.Millisecond)
		var end moment
		if interval < 3 {
			end = during(func() { waits = r.Take() })
		} else {
			end = during(program.Finish)
			waits = r.Take()
		}
		parked := waits.Under("off_cpu", "vfs_read", "in_pipe", "stay_parked")
		cut, _ := waits.Cut("off_cpu")
		assert.Empty(t, cut)
		assertSpans(t, last, end, 1, parked)
		for _, s := range waits.Samples("off_cpu") {
			assert.Equal(t, []any{tid, "parked"}, []any{s.ThreadID, s.ThreadName})
		}
		last, total = end, total+waits.Under("off_cpu")
	}
	seconds, _ := waits.Metric(profile.OffCPUTime)
	assert.InEpsilon(t, total, seconds*1e9, 1e-9)
	assert.Empty(t, r.Take().Samples("off_cpu"))
}

func TestOffCPUListsMoreBlockedThreadsThanTheRingHoldsAndCountsLostEnds(t *testing.T) {
	const threads = 1200
	program, _ := startParked(t, threads)
	r := rig.Start(t, rig.BlockedTime, rig.PIDs(program), func(c *rig.Settings) { c.Limits.RingBytes = 128 << 10 })
	r.Take()
	var waits rig.Figures
	from := during(func() { waits = r.Take() })
	assert.Equal(t, threads*int(waits.Length), waits.Under("off_cpu", "in_pipe", "stay_parked"), "%+v", waits.Health)
	assert.Empty(t, waits.Lost())

	r.Stalled(program.Finish)
	longest := time.Since(from.earliest)
	time.Sleep(100 * time.Millisecond)
	waits = r.Take()
	assert.Positive(t, waits.Lost()["off_cpu_sample"])
	assert.ErrorContains(t, waits.Health.Trouble, "off_cpu_sample")
	assert.Less(t, waits.Under("off_cpu", "stay_parked"), threads*int(longest))
	assert.Zero(t, r.Take().Under("off_cpu", "stay_parked"))
}

func TestOffCPUCountsAWaitUntilItsProcessIsKilled(t *testing.T) {
	program, _ := startParked(t, 1)
	r := rig.Start(t, rig.BlockedTime, rig.PIDs(program))
	from := during(func() { r.Take() })
	time.Sleep(100 * time.Millisecond)
	killed := during(func() {
		require.NoError(t, syscall.Kill(program.PID, syscall.SIGKILL))
		_, err := syscall.Wait4(program.PID, nil, 0, nil)
		require.NoError(t, err)
	})
	time.Sleep(100 * time.Millisecond)
	assertSpans(t, from, killed, 1, r.Take().Under("off_cpu", "stay_parked"))
	after := r.Take()
	assert.Empty(t, after.Processes)
	assert.Zero(t, after.Health.CacheBytes["stacks"])
}

func TestOffCPUFiltersByDurationAndState(t *testing.T) {
	const limit = 100 * time.Millisecond
	program := workload.Start(t, "off_cpu", "assorted", limit.Milliseconds())
	watch := func(c config.OffCPU) *rig.Recorder { return rig.Start(t, rig.OffCPU(c), onlyThread(program.PID)) }
	shortNaps := watch(config.OffCPU{MaxDuration: config.Duration(limit), States: []string{config.Interruptible}})
	longNaps := watch(config.OffCPU{MinDuration: config.Duration(limit), States: []string{config.Interruptible}})
	forks := watch(config.OffCPU{States: []string{config.Uninterruptible}})
	own := program.StepInts()

	waits := shortNaps.Take()
	assertWaited(t, waits, own, 0, "nap", "main")
	assert.Zero(t, waits.Under("off_cpu", "in_vfork"))
	waits = longNaps.Take()
	assertWaited(t, waits, own, 1, "nap", "main")
	waits = forks.Take()
	assertWaited(t, waits, own, 2, "in_vfork", "main")
	assert.Zero(t, waits.Under("off_cpu", "hrtimer_nanosleep"))
}

func TestOffCPUStacksCanBeUserOrKernelOnly(t *testing.T) {
	for _, want := range []profile.FrameKind{profile.FrameNative, profile.FrameKernel} {
		program, _ := startParked(t, 3)
		r := rig.Start(t, rig.PIDs(program), rig.OffCPU(config.OffCPU{
			States: []string{config.Interruptible}, Stacks: map[profile.FrameKind]string{profile.FrameNative: config.UserStacksOnly, profile.FrameKernel: config.KernelStacksOnly}[want],
		}))
		going := r.Take().Samples("off_cpu")
		program.Finish()
		kinds := map[profile.FrameKind]bool{}
		for _, s := range slices.Concat(going, r.Take().Samples("off_cpu")) {
			for _, frame := range s.Stack {
				kinds[frame.Kind] = true
			}
		}
		delete(kinds, "")
		assert.Equal(t, map[profile.FrameKind]bool{want: true}, kinds)
	}
}

//test:timed
func TestOffCPURunnableIsTheTimeOnTheRunQueue(t *testing.T) {
	program := workload.Start(t, "off_cpu", "crowded", 50)
	runnable := rig.Start(t, rig.OffCPU(config.OffCPU{States: []string{config.Runnable}}), onlyThread(program.PID))
	blocked := rig.Start(t, rig.BlockedTime, onlyThread(program.PID))
	own := program.StepInts()
	waits := runnable.Take()
	// The program also charges a preemption between two calls to one of them.
	slack := 0.03*float64(own[0]+own[1]) + float64(10*time.Millisecond) + withoutStack(waits, float64(own[0]+own[1]))
	assert.InDelta(t, own[0], waits.Under("off_cpu", "nap", "main"), slack)
	assert.InDelta(t, own[1], waits.Under("off_cpu", "compute", "main"), slack)
	assert.Positive(t, waits.Under("off_cpu", "hrtimer_nanosleep"))
	assert.Zero(t, blocked.Take().Under("off_cpu", "compute"))
}

//test:timed
func TestOffCPUSamplesFastSwitchesWithoutBiasAndKeepsLongWaits(t *testing.T) {
	program := workload.Start(t, "off_cpu", "busy", rig.Sized(400, 100))
	r := rig.Start(t, rig.OffCPU(config.OffCPU{States: []string{config.Interruptible, config.Uninterruptible, config.Runnable}}), onlyThread(program.PID))
	// Until the rules are cached each sample is copied, and how long that takes depends on the machine.
	program.Step()
	cold, began := r.Take().Health, time.Now()
	own := program.StepInts()
	waits := r.Take()
	// A thousand samples or more put each within 3%, as a standard deviation.
	for i, caller := range []string{"many_brief", "few_longer"} {
		measured := waits.Under("off_cpu", caller, "main")
		t.Logf("%s: %.4f of its time less CPU time", caller, float64(measured)/float64(own[2*i]))
		assert.InEpsilon(t, own[2*i], measured, 0.15, caller)
	}
	assertWaited(t, waits, own, 2, "one_long", "main")
	stacks := waits.Health.Stacks["off_cpu"] - cold.Stacks["off_cpu"]
	t.Logf("%d of %d waits were sampled", stacks, own[6])
	// However fast the machine switches, its one CPU gets an allowance, and then 2,000 a second.
	assert.Less(t, float64(stacks), 2000*(time.Since(began).Seconds()+1))
	assert.Less(t, waits.Health.CopiedStacks["off_cpu"]-cold.CopiedStacks["off_cpu"], stacks/20, "the kernel's cached rules were not used")
	assert.Empty(t, waits.Lost())
}
