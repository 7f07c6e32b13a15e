package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// kernelHeaders returns a directory for BCC_KERNEL_SOURCE. Debian splits the
// headers in two, and these tools need none of the running kernel's own.
func kernelHeaders(b *testing.B) string {
	dir := b.TempDir()
	for _, pattern := range []string{"/usr/src/linux-headers-*-common", "/usr/src/linux-headers-*-cloud-amd64"} {
		found, _ := filepath.Glob(pattern)
		require.NotEmpty(b, found, pattern)
		require.NoError(b, onCPU(otherCPU, "cp", "-asfn", found[len(found)-1]+"/.", dir).Run())
	}
	return dir
}

// bccTool gives a command the tracefs that some of the tools need.
func bccTool(headers string, command ...string) *exec.Cmd {
	cmd := onCPU(otherCPU, "sh", "-c", `mount -t tmpfs tmpfs /sys/kernel/debug && mkdir /sys/kernel/debug/tracing &&
		mount -t tracefs tracefs /sys/kernel/debug/tracing && exec "$@"`, "sh")
	cmd.Args = append(cmd.Args, command...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	cmd.Env = append(os.Environ(), "BCC_KERNEL_SOURCE="+headers, "PYTHONUNBUFFERED=1")
	return cmd
}

// awaitSleep returns when one of bcc's tools has attached, after which it sleeps.
func awaitSleep(b *testing.B, cmd *exec.Cmd) {
	require.Eventually(b, func() bool {
		call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", cmd.Process.Pid))
		return strings.HasPrefix(string(call), fmt.Sprint(syscall.SYS_CLOCK_NANOSLEEP, " "))
	}, time.Minute, 10*time.Millisecond, "%v did not attach", cmd)
}

func startMemleak(b *testing.B, pid int, headers string) *exec.Cmd {
	cmd := bccTool(headers, "memleak-bpfcc", "-p", strconv.Itoa(pid), "600")
	startUntil(b, cmd, "Attaching to pid")
	awaitSleep(b, cmd)
	return cmd
}
