package calls_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestRecursiveCallsEachHaveTheirOwnTime(t *testing.T) {
	program := workload.Start(t, "calls", "recursion", rig.Sized(300, 900))
	r := rig.Start(t, rig.PIDs(program), rig.Symbols("", "^(descend|nap)$"))
	own := program.StepInts()[0]
	got := r.Take().Calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"descend": 100, "nap": 1}, got.Counts())
	assert.Equal(t, got.Counts(), got.Timed())
	got.Took(t, "descend", own)
}

func TestFiveHundredThreadsBlockInOneCall(t *testing.T) {
	program := workload.Start(t, "calls", "crowd", 500)
	r := rig.Start(t, rig.PIDs(program), rig.Groups(profile.GroupSyscalls), rig.Symbols("", "^wait_at_gate$"))
	program.Step()
	got := r.Take().Calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"wait_at_gate": 500}, got.Counts())
	assert.Empty(t, got.Timed())

	own := program.StepInts()
	after := r.Take()
	assert.Equal(t, got.Counts(), after.Calls(profile.GroupFunctions).Timed())
	assert.IsIncreasing(t, []int64{own[0], int64(after.Calls(profile.GroupFunctions)["wait_at_gate"].Time), own[1]})
	assert.Equal(t, 500, after.Calls(profile.GroupSyscalls).Timed()["readv"])
	assert.Empty(t, after.Lost())
}

//test:arm64
func TestIFuncsVersionsAndJumpsToOtherFilesAreCountedAndTimed(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "calls", "variants"), rig.Symbols("libjob", "^job_(chosen|versioned|delegate)$")).Calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"job_chosen": 7, "job_versioned": 8, "job_delegate": 2}, got.Counts())
	assert.Equal(t, got.Counts(), got.Timed())
}

func TestExceptionsCrossCountedFunctions(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "exceptions"), rig.Symbols("", "^shop::")).Calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"shop::price": 10, "shop::total": 10}, got.Counts())
	assert.Equal(t, map[string]int{"shop::price": 5, "shop::total": 5}, got.Timed())
}

//test:arm64
func TestALongjmpLeavesNoTimeToTheNextCall(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "calls", "jumps", 500), rig.Symbols("", "^may_jump$")).Calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"may_jump": 2}, got.Counts())
	assert.Equal(t, map[string]int{"may_jump": 1}, got.Timed())
	assert.Less(t, got["may_jump"].Time, 500*time.Millisecond)
}

func TestACancelledThreadUnwindsThroughLibc(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "calls", "cancel"), rig.Groups(profile.GroupLibc)).Calls(profile.GroupLibc)
	assert.Equal(t, 1, got.Counts()["readv"])
	assert.Zero(t, got.Timed()["readv"])
}

func TestFibersSwitchWithinACountedFunction(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "custom", "fibers"), rig.Symbols("", "^my_malloc$")).Calls(profile.GroupFunctions)
	// The second fiber is left within its last call.
	assert.Equal(t, map[string]int{"my_malloc": 202}, got.Counts())
	assert.Equal(t, map[string]int{"my_malloc": 201}, got.Timed())
}

func TestAProcessUnderSeccompSurvivesCounting(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "custom", "filtered"), rig.Groups(profile.GroupLibc, profile.GroupSyscalls))
	assert.Equal(t, 1, got.Calls(profile.GroupLibc).Timed()["malloc"])
	for name := range got.Calls(profile.GroupSyscalls) {
		assert.Contains(t, []string{"read", "write", "brk", "getrandom", "prctl"}, name)
	}
}

func TestCountsAndHeapProfilesShareMalloc(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "calls", "files", 10), rig.Groups(profile.GroupLibc), rig.ExactHeap)
	assert.Equal(t, 10, got.Calls(profile.GroupLibc).Timed()["calloc"])
	assert.Equal(t, 1000, got.Under("alloc_space", "files", "main"))
	assert.Zero(t, got.Under("inuse_space"))
}
