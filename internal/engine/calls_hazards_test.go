package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestRecursiveCallsEachHaveTheirOwnTime(t *testing.T) {
	program := workload.Start(t, "calls", "recursion", sized(300, 900))
	r := start(t, pids(program), symbols("", "^(descend|nap)$"))
	own := program.StepInts()[0]
	got := r.take().calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"descend": 100, "nap": 1}, got.counts())
	assert.Equal(t, got.counts(), got.timed())
	got.took(t, "descend", own)
}

func TestFiveHundredThreadsBlockInOneCall(t *testing.T) {
	program := workload.Start(t, "calls", "crowd", 500)
	r := start(t, pids(program), groups(profile.GroupSyscalls), symbols("", "^wait_at_gate$"))
	program.Step()
	got := r.take().calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"wait_at_gate": 500}, got.counts())
	assert.Empty(t, got.timed())

	own := program.StepInts()
	after := r.take()
	assert.Equal(t, got.counts(), after.calls(profile.GroupFunctions).timed())
	assert.IsIncreasing(t, []int64{own[0], int64(after.calls(profile.GroupFunctions)["wait_at_gate"].Time), own[1]})
	assert.Equal(t, 500, after.calls(profile.GroupSyscalls).timed()["readv"])
	assert.Empty(t, after.lost())
}

func TestIFuncsVersionsAndJumpsToOtherFilesAreCountedAndTimed(t *testing.T) {
	got := record(t, workload.Start(t, "calls", "variants"), symbols("libjob", "^job_(chosen|versioned|delegate)$")).calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"job_chosen": 7, "job_versioned": 8, "job_delegate": 2}, got.counts())
	assert.Equal(t, got.counts(), got.timed())
}

func TestExceptionsCrossCountedFunctions(t *testing.T) {
	got := record(t, workload.Start(t, "exceptions"), symbols("", "^shop::")).calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"shop::price": 10, "shop::total": 10}, got.counts())
	assert.Equal(t, map[string]int{"shop::price": 5, "shop::total": 5}, got.timed())
}

func TestALongjmpLeavesNoTimeToTheNextCall(t *testing.T) {
	got := record(t, workload.Start(t, "calls", "jumps", 500), symbols("", "^may_jump$")).calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"may_jump": 2}, got.counts())
	assert.Equal(t, map[string]int{"may_jump": 1}, got.timed())
	assert.Less(t, got["may_jump"].Time, 500*time.Millisecond)
}

func TestACancelledThreadUnwindsThroughLibc(t *testing.T) {
	got := record(t, workload.Start(t, "calls", "cancel"), groups(profile.GroupLibc)).calls(profile.GroupLibc)
	assert.Equal(t, 1, got.counts()["readv"])
	assert.Zero(t, got.timed()["readv"])
}

func TestFibersSwitchWithinACountedFunction(t *testing.T) {
	got := record(t, workload.Start(t, "custom", "fibers"), symbols("", "^my_malloc$")).calls(profile.GroupFunctions)
	// The second fiber is left within its last call.
	assert.Equal(t, map[string]int{"my_malloc": 202}, got.counts())
	assert.Equal(t, map[string]int{"my_malloc": 201}, got.timed())
}

func TestAProcessUnderSeccompSurvivesCounting(t *testing.T) {
	got := record(t, workload.Start(t, "custom", "filtered"), groups(profile.GroupLibc, profile.GroupSyscalls))
	assert.Equal(t, 1, got.calls(profile.GroupLibc).timed()["malloc"])
	for name := range got.calls(profile.GroupSyscalls) {
		assert.Contains(t, []string{"read", "write", "brk", "getrandom", "prctl"}, name)
	}
}

func TestCountsAndHeapProfilesShareMalloc(t *testing.T) {
	got := record(t, workload.Start(t, "calls", "files", 10), groups(profile.GroupLibc), exactHeap)
	assert.Equal(t, 10, got.calls(profile.GroupLibc).timed()["calloc"])
	assert.Equal(t, 1000, got.under("alloc_space", "files", "main"))
	assert.Zero(t, got.under("inuse_space"))
}
