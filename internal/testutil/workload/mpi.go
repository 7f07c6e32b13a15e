package workload

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// MPIRun returns the start of a command line that runs two ranks. mpirun listens on every
// address, so the programs that the test starts from now on get a network of their own.
// The thread stays locked, and ends with the test.
func MPIRun(t *testing.T) []string {
	runtime.LockOSThread()
	require.NoError(t, unix.Unshare(unix.CLONE_NEWNET))
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	loopback, err := unix.NewIfreq("lo")
	require.NoError(t, err)
	loopback.SetUint16(unix.IFF_UP)
	require.NoError(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
	require.NoError(t, unix.Close(socket))
	return []string{
		"mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2",
		"--mca", "plm", "isolated", "--mca", "pml", "ob1", "--mca", "btl", "self,vader",
	}
}
