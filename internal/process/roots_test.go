package process

import (
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
)

// A service with a private /tmp shares the host's root directory, and at a
// restart its new mount namespace often gets the number of the old one.
func TestARestartedServiceIsSeenThroughItsNewMounts(t *testing.T) {
	fs, private := newFiles(), t.TempDir()
	defer func() {
		fs.interval++
		fs.sweep(func(*Object) {}).Close()
	}()
	for run := range 20 {
		cmd := exec.Command("sh", "-c", `mount -t tmpfs none "$0" && printf "$1" >"$0/run" && echo && read -r line`, private, fmt.Sprint(run))
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		in, err := cmd.StdinPipe()
		require.NoError(t, err)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		_, err = out.Read(make([]byte, 1))
		require.NoError(t, err)

		root, err := rootfs.Open(procDirectory(cmd.Process.Pid).path("root"))
		require.NoError(t, err)
		root, err = fs.keepRoot(root)
		require.NoError(t, err)
		file, openErr := root.Open(filepath.Join(private, "run"))
		_ = in.Close()
		_ = cmd.Wait()
		require.NoError(t, openErr, "run %d", run)
		content, err := io.ReadAll(io.NewSectionReader(file, 0, 100))
		require.NoError(t, err)
		require.NoError(t, file.Close())
		require.Equal(t, fmt.Sprint(run), string(content))
	}
}
