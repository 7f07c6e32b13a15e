package calls_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func perThread(c *rig.Settings) { rig.CallsOption(func(c *config.Calls) { c.PerThread = true })(c) }

//test:arm64
func TestSyscallsAndLibcHaveExactCountsErrorsAndBytes(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "calls", "files", 10), rig.Groups(profile.GroupSyscalls, profile.GroupLibc))

	syscalls := got.Calls(profile.GroupSyscalls).WorkOnly()
	delete(syscalls, "brk") // These two start the allocator.
	delete(syscalls, "getrandom")
	assert.Equal(t, map[string]int{
		"memfd_create": 10, "pwrite64": 10, "writev": 10, "pread64": 20, "lseek": 10, "fsync": 10, "fcntl": 10,
		"mmap": 20, "munmap": 10, "close": 10, "openat": 10,
	}, syscalls.Counts())
	assert.Equal(t, syscalls.Counts(), syscalls.Timed())
	assert.Equal(t, map[string]int{"pread64": 10, "mmap": 10, "openat": 10}, syscalls.Errors())
	assert.Equal(t, map[string]int{"pwrite64": 10000, "writev": 500, "pread64": 7000}, syscalls.Bytes())

	libc := got.Calls(profile.GroupLibc).WorkOnly()
	assert.Equal(t, map[string]int{
		"memfd_create": 10, "pwrite": 10, "writev": 10, "pread": 20, "lseek": 10, "fsync": 10, "fcntl": 10,
		"mmap": 20, "munmap": 10, "close": 10, "open": 10, "calloc": 10, "free": 10,
	}, libc.Counts())
	assert.Equal(t, libc.Counts(), libc.Timed())
	assert.Equal(t, map[string]int{"pread": 10, "mmap": 10, "open": 10}, libc.Errors())
	assert.Equal(t, map[string]int{"pwrite": 10000, "writev": 500, "pread": 7000}, libc.Bytes())
	assert.Empty(t, got.Lost())
}

func TestSyscallsThatDoNotExistAreCounted(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "calls", "unusual_syscalls"), rig.Groups(profile.GroupSyscalls))
	assert.Equal(t, map[string]int{"syscall_1000": 1, "unknown": 1}, got.Calls(profile.GroupSyscalls).Errors())
}

//test:timed
func TestCallTimesFollowTheProgramsOwnClock(t *testing.T) {
	// Just above a power of two seconds, which leaves room for a late wake-up.
	milliseconds, bucket := rig.Sized(260, 520), rig.Sized(-2, -1)-profile.FirstBucket
	program := workload.Start(t, "calls", "naps", milliseconds)
	r := rig.Start(t, rig.PIDs(program), rig.Groups(profile.GroupSyscalls), rig.Symbols("", "^nap$"), rig.Symbols("libc", "^nanosleep$"))
	program.Step()
	before, own, after := r.Take(), program.StepInts()[0], r.Take()
	for name, group := range map[string]string{"clock_nanosleep": profile.GroupSyscalls, "nap": profile.GroupFunctions, "nanosleep": profile.GroupFunctions} {
		got := after.Calls(group)
		got[name].Time -= before.Calls(group)[name].Time
		got.Took(t, name, own)
		assert.Equal(t, bucket, slices.IndexFunc(got[name].Durations[:], func(calls uint64) bool { return calls > 0 }), name)
	}
}

func TestCallsAreKeptApartByThreadAndSeriesEnd(t *testing.T) {
	program := workload.Start(t, "calls", "two_threads")
	second := int(program.StepInts()[0])
	r := rig.Start(t, rig.PIDs(program), perThread, rig.Groups(profile.GroupSyscalls), rig.Symbols("libjob", "^job_step$"))
	by := func(f rig.Figures, thread int) map[string]int {
		return f.CallsWhere(func(s profile.CallSeries) bool {
			return s.ThreadID == thread && (s.Function == "getppid" || s.Function == "job_step")
		}).Counts()
	}
	program.Step()
	got := r.Take()
	assert.Equal(t, map[string]int{"getppid": 20, "job_step": 20}, by(got, program.PID))
	assert.Equal(t, map[string]int{"getppid": 30, "job_step": 30}, by(got, second))

	program.Finish()
	assert.Equal(t, by(got, second), by(r.Take(), second), "the thread's last figures")
	after := r.Take()
	assert.Empty(t, after.CallsWhere(func(s profile.CallSeries) bool { return s.ThreadID == second }))
	assert.Equal(t, by(got, program.PID), by(after, program.PID), "sums are cumulative")

	program.Exit()
	assert.Equal(t, by(got, program.PID), by(r.Take(), program.PID), "the process's last figures")
	assert.Empty(t, r.Take().Processes)
}

func TestARuleSelectsTheCallsOfOneThread(t *testing.T) {
	program := workload.Start(t, "calls", "two_threads")
	second := int(program.StepInts()[0])
	r := rig.Start(t, rig.Including(config.Rule{TID: new(second), Children: new(false)}), rig.Groups(profile.GroupSyscalls), rig.Symbols("libjob", "^job_step$"))
	program.Step()
	got := r.Take()
	assert.Equal(t, 30, got.Calls(profile.GroupSyscalls).Counts()["getppid"])
	assert.Equal(t, map[string]int{"job_step": 30}, got.Calls(profile.GroupFunctions).Counts())
}

func TestCallsCountOnlyBetweenTheStartAndStopFunctions(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "calls", "phases"), rig.Groups(profile.GroupSyscalls), rig.Symbols("libjob", "^job_step$"),
		rig.CallsOption(func(c *config.Calls) {
			c.Between = &config.Between{Library: "libjob", Start: "job_begin", Stop: "job_end"}
		}))
	assert.Equal(t, map[string]int{"getppid": 14}, got.Calls(profile.GroupSyscalls).Counts())
	assert.Equal(t, map[string]int{"job_step": 14}, got.Calls(profile.GroupFunctions).Counts())
}

func TestAForkedChildsCallsAreItsOwn(t *testing.T) {
	program := workload.Start(t, "calls", "forking")
	r := rig.Start(t, rig.PIDs(program), rig.Groups(profile.GroupSyscalls), rig.Symbols("libjob", "^job_step$"))
	child := int(program.StepInts()[0])
	r.Settle()
	program.Finish()
	got := r.Take()
	for pid, count := range map[int]int{program.PID: 4, child: 9} {
		assert.Equal(t, count, got.Of(pid).Calls(profile.GroupSyscalls).Counts()["getppid"])
		assert.Equal(t, map[string]int{"job_step": count}, got.Of(pid).Calls(profile.GroupFunctions).Counts())
	}
}

func TestCallSeriesAreBoundedAndThoseOfEndedProcessesMakeRoom(t *testing.T) {
	first, second := workload.Start(t, "calls", "files", 3), workload.Start(t, "calls", "phases")
	r := rig.Start(t, rig.PIDs(first, second), rig.Groups(profile.GroupSyscalls), func(c *rig.Settings) { c.Limits.CallSeries = 4 })
	first.Finish()
	first.Exit()
	got := r.Take()
	assert.Equal(t, map[string]int{"memfd_create": 3, "pwrite64": 3, "writev": 3, "pread64": 6}, got.Calls(profile.GroupSyscalls).Counts())
	assert.GreaterOrEqual(t, got.Lost()["call_series_full"], int64(3*8))
	require.ErrorContains(t, got.Health.Trouble, "call_series_full")

	second.Finish()
	assert.Equal(t, 314, r.Take().Calls(profile.GroupSyscalls).Counts()["getppid"])
}

func TestCostlyCallsAreWarnedOfOnceByName(t *testing.T) {
	const warning = "slows a process by more than 10%"
	calm, busy := workload.Start(t, "calls", "naps", 1), workload.Start(t, "calls", "hot_steps", 300)
	r := rig.Start(t, rig.PIDs(calm, busy), rig.Symbols("libjob", "^job_(step|end)$"), rig.Symbols("", "^nap$"))
	calm.Finish()
	r.Take()
	assert.Empty(t, r.Logged(warning, "functions"))

	busy.Resume()
	for deadline := time.Now().Add(rig.Patience); r.Take().Calls(profile.GroupFunctions)["job_end"] == nil; time.Sleep(50 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline))
	}
	warned := r.Logged(warning, "functions")
	require.Len(t, warned, 1)
	assert.Contains(t, warned[0], "job_step")
}

func TestAPatternThatMatchesNothingNamesItself(t *testing.T) {
	program := workload.Start(t, "calls", "naps", 1)
	r := rig.Start(t, rig.PIDs(program), rig.Groups(profile.GroupMPI), rig.KernelSymbols("^no_such_thing$"),
		rig.Symbols("libjob", "^job_rest$"), rig.Symbols("libabsent", "."), rig.Symbols("", "^nap$"))
	program.Finish()
	assert.Equal(t, map[string]int{"nap": 5}, r.Take().Calls(profile.GroupFunctions).Counts())
	assert.ElementsMatch(t, []any{
		"the group mpi", "{kernel: ^no_such_thing$}", "{library: libjob, symbol: ^job_rest$}", "{library: libabsent, symbol: .}",
	}, r.Logged("matches no function", "pattern"))
}

func TestAPatternThatMatchesTooMuchIsRefused(t *testing.T) {
	program := workload.Start(t, "calls", "files", 1)
	r := rig.Start(t, rig.PIDs(program), rig.Symbols("libc", "."))
	program.Finish()
	got := r.Take()
	require.ErrorContains(t, got.Health.Trouble, "{library: libc, symbol: .} is refused")
	assert.Empty(t, got.Calls(profile.GroupFunctions))
}
