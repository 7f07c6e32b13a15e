package engine

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func callsOption(change func(*config.Calls)) option {
	return func(c *settings) {
		change(&c.Calls)
	}
}

func groups(names ...string) option { return callsOption(func(c *config.Calls) { c.Groups = names }) }

// symbols has no library for the executable.
func symbols(library, pattern string) option {
	return callsOption(func(c *config.Calls) {
		c.Functions = append(c.Functions, config.FunctionPattern{Library: library, Symbol: pattern})
	})
}

func kernelSymbols(pattern string) option {
	return callsOption(func(c *config.Calls) {
		c.Functions = append(c.Functions, config.FunctionPattern{Kernel: pattern})
	})
}

func perThread(c *settings) { callsOption(func(c *config.Calls) { c.PerThread = true })(c) }

// callSums has the calls of a group, by function.
type callSums map[string]*profile.Call

func (f figures) callsWhere(keep func(profile.CallSeries) bool) callSums {
	sums := callSums{}
	for _, p := range f.processes {
		for _, c := range p.Calls {
			if !keep(c.CallSeries) {
				continue
			}
			if sums[c.Function] == nil {
				sums[c.Function] = &c
			} else {
				sums[c.Function].Add(&c)
			}
		}
	}
	return sums
}

func (f figures) calls(group string) callSums {
	return f.callsWhere(func(s profile.CallSeries) bool { return s.Group == group })
}

func (s callSums) each(value func(*profile.Call) int64) map[string]int {
	values := map[string]int{}
	for name, c := range s {
		if value(c) != 0 {
			values[name] = int(value(c))
		}
	}
	return values
}

func (s callSums) counts() map[string]int {
	return s.each(func(c *profile.Call) int64 { return c.Count })
}

func (s callSums) errors() map[string]int {
	return s.each(func(c *profile.Call) int64 { return c.Errors })
}

func (s callSums) bytes() map[string]int {
	return s.each(func(c *profile.Call) int64 { return c.Bytes })
}

func (s callSums) timed() map[string]int {
	return s.each(func(c *profile.Call) int64 { return int64(c.Timed()) })
}

// workOnly leaves out the read and the write of checkpoints.
func (s callSums) workOnly() callSums {
	delete(s, "read")
	delete(s, "write")
	return s
}

func (s callSums) took(t *testing.T, function string, nanoseconds int64) {
	t.Helper()
	require.Contains(t, s, function)
	t.Logf("%s: %.4f of the program's own time", function, float64(s[function].Time)/float64(nanoseconds))
	assert.InEpsilon(t, nanoseconds, int64(s[function].Time), 0.03, function)
}

func (r *recorder) logged(message, key string) (values []any) {
	for _, entry := range r.logs.FilterMessageSnippet(message).All() {
		values = append(values, entry.ContextMap()[key])
	}
	return values
}

func TestSyscallsAndLibcHaveExactCountsErrorsAndBytes(t *testing.T) {
	got := record(t, workload.Start(t, "calls", "files", 10), groups(profile.GroupSyscalls, profile.GroupLibc))

	syscalls := got.calls(profile.GroupSyscalls).workOnly()
	delete(syscalls, "brk") // These two start the allocator.
	delete(syscalls, "getrandom")
	assert.Equal(t, map[string]int{
		"memfd_create": 10, "pwrite64": 10, "writev": 10, "pread64": 20, "lseek": 10, "fsync": 10, "fcntl": 10,
		"mmap": 20, "munmap": 10, "close": 10, "openat": 10,
	}, syscalls.counts())
	assert.Equal(t, syscalls.counts(), syscalls.timed())
	assert.Equal(t, map[string]int{"pread64": 10, "mmap": 10, "openat": 10}, syscalls.errors())
	assert.Equal(t, map[string]int{"pwrite64": 10000, "writev": 500, "pread64": 7000}, syscalls.bytes())

	libc := got.calls(profile.GroupLibc).workOnly()
	assert.Equal(t, map[string]int{
		"memfd_create": 10, "pwrite": 10, "writev": 10, "pread": 20, "lseek": 10, "fsync": 10, "fcntl": 10,
		"mmap": 20, "munmap": 10, "close": 10, "open": 10, "calloc": 10, "free": 10,
	}, libc.counts())
	assert.Equal(t, libc.counts(), libc.timed())
	assert.Equal(t, map[string]int{"pread": 10, "mmap": 10, "open": 10}, libc.errors())
	assert.Equal(t, map[string]int{"pwrite": 10000, "writev": 500, "pread": 7000}, libc.bytes())
	assert.Empty(t, got.lost())
}

func TestSyscallsThatDoNotExistAreCounted(t *testing.T) {
	got := record(t, workload.Start(t, "calls", "unusual_syscalls"), groups(profile.GroupSyscalls))
	assert.Equal(t, map[string]int{"syscall_1000": 1, "unknown": 1}, got.calls(profile.GroupSyscalls).errors())
}

func TestCallTimesFollowTheProgramsOwnClock(t *testing.T) {
	// Just above a power of two seconds, which leaves room for a late wake-up.
	milliseconds, bucket := sized(260, 520), sized(-2, -1)-profile.FirstBucket
	program := workload.Start(t, "calls", "naps", milliseconds)
	r := start(t, pids(program), groups(profile.GroupSyscalls), symbols("", "^nap$"), symbols("libc", "^nanosleep$"))
	program.Step()
	before, own, after := r.take(), program.StepInts()[0], r.take()
	for name, group := range map[string]string{"clock_nanosleep": profile.GroupSyscalls, "nap": profile.GroupFunctions, "nanosleep": profile.GroupFunctions} {
		got := after.calls(group)
		got[name].Time -= before.calls(group)[name].Time
		got.took(t, name, own)
		assert.Equal(t, bucket, slices.IndexFunc(got[name].Durations[:], func(calls uint64) bool { return calls > 0 }), name)
	}
}

func TestCallsAreKeptApartByThreadAndSeriesEnd(t *testing.T) {
	program := workload.Start(t, "calls", "two_threads")
	second := int(program.StepInts()[0])
	r := start(t, pids(program), perThread, groups(profile.GroupSyscalls), symbols("libjob", "^job_step$"))
	by := func(f figures, thread int) map[string]int {
		return f.callsWhere(func(s profile.CallSeries) bool {
			return s.ThreadID == thread && (s.Function == "getppid" || s.Function == "job_step")
		}).counts()
	}
	program.Step()
	got := r.take()
	assert.Equal(t, map[string]int{"getppid": 20, "job_step": 20}, by(got, program.PID))
	assert.Equal(t, map[string]int{"getppid": 30, "job_step": 30}, by(got, second))

	program.Finish()
	assert.Equal(t, by(got, second), by(r.take(), second), "the thread's last figures")
	after := r.take()
	assert.Empty(t, after.callsWhere(func(s profile.CallSeries) bool { return s.ThreadID == second }))
	assert.Equal(t, by(got, program.PID), by(after, program.PID), "sums are cumulative")

	program.Exit()
	assert.Equal(t, by(got, program.PID), by(r.take(), program.PID), "the process's last figures")
	assert.Empty(t, r.take().processes)
}

func TestARuleSelectsTheCallsOfOneThread(t *testing.T) {
	program := workload.Start(t, "calls", "two_threads")
	second := int(program.StepInts()[0])
	r := start(t, including(config.Rule{TID: new(second), Children: new(false)}), groups(profile.GroupSyscalls), symbols("libjob", "^job_step$"))
	program.Step()
	got := r.take()
	assert.Equal(t, 30, got.calls(profile.GroupSyscalls).counts()["getppid"])
	assert.Equal(t, map[string]int{"job_step": 30}, got.calls(profile.GroupFunctions).counts())
}

func TestCallsCountOnlyBetweenTheStartAndStopFunctions(t *testing.T) {
	got := record(t, workload.Start(t, "calls", "phases"), groups(profile.GroupSyscalls), symbols("libjob", "^job_step$"),
		callsOption(func(c *config.Calls) {
			c.Between = &config.Between{Library: "libjob", Start: "job_begin", Stop: "job_end"}
		}))
	assert.Equal(t, map[string]int{"getppid": 14}, got.calls(profile.GroupSyscalls).counts())
	assert.Equal(t, map[string]int{"job_step": 14}, got.calls(profile.GroupFunctions).counts())
}

func TestAForkedChildsCallsAreItsOwn(t *testing.T) {
	program := workload.Start(t, "calls", "forking")
	r := start(t, pids(program), groups(profile.GroupSyscalls), symbols("libjob", "^job_step$"))
	child := int(program.StepInts()[0])
	r.settle()
	program.Finish()
	got := r.take()
	for pid, count := range map[int]int{program.PID: 4, child: 9} {
		assert.Equal(t, count, got.of(pid).calls(profile.GroupSyscalls).counts()["getppid"])
		assert.Equal(t, map[string]int{"job_step": count}, got.of(pid).calls(profile.GroupFunctions).counts())
	}
}

func TestCallSeriesAreBoundedAndThoseOfEndedProcessesMakeRoom(t *testing.T) {
	first, second := workload.Start(t, "calls", "files", 3), workload.Start(t, "calls", "phases")
	r := start(t, pids(first, second), groups(profile.GroupSyscalls), func(c *settings) { c.Limits.CallSeries = 4 })
	first.Finish()
	first.Exit()
	got := r.take()
	assert.Equal(t, map[string]int{"memfd_create": 3, "pwrite64": 3, "writev": 3, "pread64": 6}, got.calls(profile.GroupSyscalls).counts())
	assert.GreaterOrEqual(t, got.lost()["call_series_full"], int64(3*8))
	require.ErrorContains(t, got.health.Trouble, "call_series_full")

	second.Finish()
	assert.Equal(t, 314, r.take().calls(profile.GroupSyscalls).counts()["getppid"])
}

func TestCostlyCallsAreWarnedOfOnceByName(t *testing.T) {
	const warning = "slows a process by more than 10%"
	calm, busy := workload.Start(t, "calls", "naps", 1), workload.Start(t, "calls", "hot_steps", 300)
	r := start(t, pids(calm, busy), symbols("libjob", "^job_(step|end)$"), symbols("", "^nap$"))
	calm.Finish()
	r.take()
	assert.Empty(t, r.logged(warning, "functions"))

	busy.Resume()
	for deadline := time.Now().Add(patience); r.take().calls(profile.GroupFunctions)["job_end"] == nil; time.Sleep(50 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline))
	}
	warned := r.logged(warning, "functions")
	require.Len(t, warned, 1)
	assert.Contains(t, warned[0], "job_step")
}

func TestAPatternThatMatchesNothingNamesItself(t *testing.T) {
	program := workload.Start(t, "calls", "naps", 1)
	r := start(t, pids(program), groups(profile.GroupMPI), kernelSymbols("^no_such_thing$"),
		symbols("libjob", "^job_rest$"), symbols("libabsent", "."), symbols("", "^nap$"))
	program.Finish()
	assert.Equal(t, map[string]int{"nap": 5}, r.take().calls(profile.GroupFunctions).counts())
	assert.ElementsMatch(t, []any{
		"the group mpi", "{kernel: ^no_such_thing$}", "{library: libjob, symbol: ^job_rest$}", "{library: libabsent, symbol: .}",
	}, r.logged("matches no function", "pattern"))
}

func TestAPatternThatMatchesTooMuchIsRefused(t *testing.T) {
	program := workload.Start(t, "calls", "files", 1)
	r := start(t, pids(program), symbols("libc", "."))
	program.Finish()
	got := r.take()
	require.ErrorContains(t, got.health.Trouble, "{library: libc, symbol: .} is refused")
	assert.Empty(t, got.calls(profile.GroupFunctions))
}
