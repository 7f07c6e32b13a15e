package rootfs

import (
	"runtime"
	"testing"

	"github.com/elastic/go-seccomp-bpf"
	"github.com/stretchr/testify/require"
)

func TestCheckNamesAForbiddenSyscall(t *testing.T) {
	require.NoError(t, Check())
	// The filter is for this thread, which ends with the test.
	runtime.LockOSThread()
	require.NoError(t, seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: true, Policy: seccomp.Policy{
		DefaultAction: seccomp.ActionAllow,
		Syscalls:      []seccomp.SyscallGroup{{Action: seccomp.ActionErrno, Names: []string{"openat2"}}},
	}}))
	require.ErrorContains(t, Check(), "allow it in the seccomp profile")
}
