// Package rootfs opens files that a profiled process controls. Such a path may
// name a FIFO, a device or a link out of a container, and opening any of those
// could hang the profiler or have effects on the host.
package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/descriptors"
)

// ErrNotRegular reports a path that names something other than a regular file.
var ErrNotRegular = errors.New("not a regular file")

// maxResolveAttempts bounds the retries of openat2, which gives up whenever a
// rename or a mount anywhere on the host races with its walk over "..".
const maxResolveAttempts = 16

// Root is a directory that stands in for "/". It is safe for concurrent use,
// also with Close.
type Root struct {
	dir *os.File
}

// Open returns a handle on dir, such as /proc/123/root. The handle stays valid
// after that process has gone. The caller must Close it.
func Open(dir string) (*Root, error) {
	f, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	if err := descriptors.Check(int(f.Fd())); err != nil {
		_ = f.Close()
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	return &Root{dir: f}, nil
}

// Open opens the regular file at path for reading. Neither ".." nor a symbolic
// link can lead out of the root.
func (r *Root) Open(path string) (*os.File, error) {
	handle, err := r.resolve(path)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return reopen(handle, path)
}

func (r *Root) resolve(path string) (handle int, err error) {
	conn, err := r.dir.SyscallConn()
	if err != nil {
		return -1, err
	}
	how := unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	}
	closed := conn.Control(func(dir uintptr) {
		for range maxResolveAttempts {
			handle, err = unix.Openat2(int(dir), path, &how)
			if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
				return
			}
		}
	})
	return handle, errors.Join(closed, err)
}

// Check returns why no Root could open anything, or nil.
func Check() error {
	root, err := Open("/")
	if err != nil {
		return err
	}
	defer root.Close()
	handle, err := root.resolve(".")
	if err != nil {
		return fmt.Errorf("openat2: %w (allow it in the seccomp profile; systemd's DynamicUser and RestrictSUIDSGID forbid it)", err)
	}
	return unix.Close(handle)
}

// Close releases the handle. Files opened through it stay open.
func (r *Root) Close() error { return r.dir.Close() }

// OpenRegular opens the regular file at path for reading. It follows all links,
// including those under /proc/PID/map_files.
func OpenRegular(path string) (*os.File, error) {
	handle, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return reopen(handle, path)
}

// reopen trades an O_PATH descriptor for a readable one. Going through the
// descriptor leaves no moment at which the file could be swapped.
func reopen(handle int, path string) (*os.File, error) {
	defer func() { _ = unix.Close(handle) }()
	var st unix.Stat_t
	if err := unix.Fstat(handle, &st); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, &fs.PathError{Op: "open", Path: path, Err: ErrNotRegular}
	}
	// Without O_NONBLOCK, a lease on the file would hold the open for 45 s.
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(handle), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err == nil {
		if err = descriptors.Check(fd); err != nil {
			_ = unix.Close(fd)
		}
	}
	if err != nil {
		return nil, &fs.PathError{Op: "reopen", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}
