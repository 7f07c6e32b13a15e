package engine_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// fuseVariable makes the test binary a FUSE daemon. It has the directory to show, and where.
const fuseVariable = "EBPFPROF_TEST_FUSE"

func init() {
	if backing, at, isDaemon := strings.Cut(os.Getenv(fuseVariable), ":"); isDaemon {
		if err := serveFUSE(backing, at); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// keptPages leaves a file's pages in the cache, so that a program runs on while the daemon is
// stopped. No attributes are cached, so each read or lookup still asks the daemon.
type keptPages struct{ fuse.RawFileSystem }

func (k keptPages) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	status := k.RawFileSystem.Open(cancel, in, out)
	out.OpenFlags, out.BackingID = fuse.FOPEN_KEEP_CACHE, 0
	return status
}

func serveFUSE(backing, at string) error {
	root, err := fs.NewLoopbackRoot(backing)
	if err != nil {
		return err
	}
	options := fuse.MountOptions{DirectMountStrict: true, DisableSplice: true, DisabledCapabilities: fuse.CAP_PASSTHROUGH}
	server, err := fuse.NewServer(keptPages{fs.NewNodeFS(root, &fs.Options{})}, at, &options)
	if err != nil {
		return err
	}
	go server.Serve()
	fmt.Println("ready")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// stoppable is a FUSE filesystem whose daemon can be stopped. It is for isolated tests.
type stoppable struct {
	t            *testing.T
	backing, dir string
	daemon       int
}

func mountStoppable(t *testing.T) *stoppable {
	if _, err := os.Stat("/dev/fuse"); err != nil {
		t.Skip("this kernel has no FUSE")
	}
	s := &stoppable{t: t, backing: t.TempDir(), dir: t.TempDir()}
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), fuseVariable+"="+s.backing+":"+s.dir)
	s.daemon = workload.StartCommand(t, cmd).PID
	t.Cleanup(func() { _ = unix.Unmount(s.dir, unix.MNT_DETACH) })
	return s
}

// add returns the path of a copy of a workload's file. All its pages are cached: a uprobe
// on a page that hangs would block every fork on the host.
func (s *stoppable) add(name string) string {
	rig.Install(s.t, name, filepath.Join(s.backing, name))
	path := filepath.Join(s.dir, name)
	_, err := os.ReadFile(path)
	require.NoError(s.t, err)
	return path
}

// start runs a program from the filesystem, which is also its root if it is static.
func (s *stoppable) start(name string, args ...any) *workload.Program {
	cmd := workload.Command(s.t, name, args...)
	cmd.Path = s.add(name)
	if strings.HasSuffix(name, "-static") {
		cmd.Path, cmd.Dir, cmd.SysProcAttr = "/"+name, "/", &syscall.SysProcAttr{Chroot: s.dir}
	}
	return workload.StartCommand(s.t, cmd)
}

// hang stops the daemon until answer, or the end of the test. No program can be started
// meanwhile, since an exec closes the profiler's files.
func (s *stoppable) hang() {
	s.t.Cleanup(s.answer)
	require.NoError(s.t, unix.Kill(s.daemon, unix.SIGSTOP))
	var status unix.WaitStatus
	require.Eventually(s.t, func() bool {
		pid, _ := unix.Wait4(s.daemon, &status, unix.WUNTRACED|unix.WNOHANG, nil)
		return pid == s.daemon
	}, rig.Patience, time.Millisecond)
}

func (s *stoppable) answer() { _ = unix.Kill(s.daemon, unix.SIGCONT) }
