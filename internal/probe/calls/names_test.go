package calls

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

func TestSyscallsAreNamedByArchitectureAndWordSize(t *testing.T) {
	const compat = uint32(bpf.SyscallsSyscallRangeSYSCALLS_COMPAT)
	for _, c := range []struct {
		architecture string
		number       uint32
		name         string
		movesBytes   bool
	}{
		{"amd64", 0, "read", true},
		{"amd64", 3, "close", false},
		{"amd64", compat + 3, "read", true},
		{"arm64", 63, "read", true},
		{"arm64", 79, "newfstatat", false},
		{"amd64", 400, "syscall_400", false},
		{"amd64", uint32(bpf.SyscallsSyscallRangeSYSCALLS_UNKNOWN), "unknown", false},
		// A return probe makes this one, so it is not the program's.
		{"amd64", 335, "", false},
	} {
		f := syscallOn(c.architecture, c.number)
		require.Equal(t, c.name, f.name, "%+v", c)
		require.Equal(t, c.movesBytes, f.movesBytes, "%+v", c)
	}
}

func TestAFunctionKeepsItsNumberEvenWhenNoneIsLeft(t *testing.T) {
	var n numbering
	named := func(number int) function { return function{name: strconv.Itoa(number)} }
	for want := firstNumber; want <= math.MaxUint16; want++ {
		got, err := n.number(named(want))
		require.NoError(t, err)
		require.Equal(t, want, int(got))
	}
	_, err := n.number(named(0))
	require.ErrorContains(t, err, "the limit")

	again, err := n.number(named(firstNumber))
	require.NoError(t, err)
	require.Equal(t, named(firstNumber), n.function(uint32(again)))
	require.Equal(t, profile.GroupSyscalls, n.function(uint32(firstNumber-1)).group)
}

func TestBytesAndErrorsAreReportedOnlyWhereAResultTellsThem(t *testing.T) {
	libc, counted := libcFunctions(), &sums{Count: 5, Errors: 2, Bytes: 4096, Ns: 3000}
	require.Equal(t, profile.Call{
		CallSeries: profile.CallSeries{Group: profile.GroupLibc, Function: "read", ThreadID: 7},
		Count:      5, Errors: 2, HasErrors: true, Bytes: 4096, HasBytes: true, Time: 3 * time.Microsecond,
	}, callOf(libc["read"].function, key{Tid: 7}, counted))

	seek := callOf(libc["lseek"].function, key{}, counted)
	require.True(t, seek.HasErrors)
	require.False(t, seek.HasBytes, "its result is an offset")
	require.Zero(t, seek.Bytes)
	require.False(t, callOf(libc["realloc"].function, key{}, counted).HasErrors, "it returns NULL when it frees")
}
