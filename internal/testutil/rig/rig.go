// Package rig runs the engine in a real kernel for a test, and reads its figures.
package rig

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

// Main runs a package's tests, and fails if they leave a goroutine behind.
func Main(m *testing.M) { goleak.VerifyTestMain(m) }

// Patience is how long a test waits for a condition before it fails.
const Patience = time.Minute

func isInVM() bool { return os.Getenv("EBPFPROF_TEST_VM") != "" }

// Sized picks a size that suits the machine: emulation is some thirty times slower.
func Sized(onHost, inVM int) int {
	if isInVM() {
		return inVM
	}
	return onHost
}

// ByArchitecture picks what this machine's kernel has.
func ByArchitecture(amd64, arm64 string) string {
	if runtime.GOARCH == "arm64" {
		return arm64
	}
	return amd64
}

// Isolated runs the test again as the first process of PID and mount namespaces
// of its own. It returns true in that run, where the test's body belongs.
func Isolated(t *testing.T) bool {
	t.Helper()
	if os.Getpid() == 1 {
		require.NoError(t, unix.Mount("proc", "/proc", "proc", 0, ""))
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}

// OpenDescriptors counts those of this process.
func OpenDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}
