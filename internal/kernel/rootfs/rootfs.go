// Package rootfs opens files that a profiled process controls. Such a path may
// name a FIFO, a device or a link out of a container, and opening any of those
// could hang the profiler or have effects on the host. Its filesystem may not
// answer either, and any function here then fails with slowio.ErrTimeout.
package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel/descriptors"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// ErrNotRegular reports a path that names something other than a regular file.
var ErrNotRegular = errors.New("not a regular file")

// maxResolveAttempts bounds the retries of openat2, which gives up whenever a
// rename or a mount anywhere on the host races with its walk over "..".
const maxResolveAttempts = 16

// ID tells roots apart. It has the mount, whose id is not reused while the root is
// open. The number of a mount namespace is reused at once.
type ID struct{ mount, device, inode uint64 }

// Root is a directory that stands in for "/". It is safe for concurrent use,
// also with Close.
type Root struct {
	dir handle
}

// handle is an O_PATH descriptor. Having one asks nothing of the filesystem.
type handle struct {
	*os.File
	id      ID
	regular bool
}

// lookUp makes a handle of the descriptor that open returns on a worker of source.
func lookUp(source slowio.Source, name string, open func() (int, error)) (handle, error) {
	h, err := slowio.Call(source, func() (handle, error) {
		fd, err := open()
		if err != nil {
			return handle{}, err
		}
		var st unix.Statx_t
		const wanted = unix.STATX_TYPE | unix.STATX_INO | unix.STATX_MNT_ID
		if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, wanted, &st); err != nil {
			return handle{}, errors.Join(err, unix.Close(fd))
		}
		id := ID{st.Mnt_id, unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino}
		return handle{os.NewFile(uintptr(fd), name), id, st.Mode&unix.S_IFMT == unix.S_IFREG}, nil
	}, func(h handle) { _ = h.Close() })
	if err != nil {
		return handle{}, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return h, nil
}

// use calls open with the descriptor, which stays valid even if h is closed meanwhile.
func (h handle) use(open func(fd int) (int, error)) (opened int, err error) {
	conn, err := h.SyscallConn()
	if err != nil {
		return -1, err
	}
	closed := conn.Control(func(fd uintptr) { opened, err = open(int(fd)) })
	return opened, errors.Join(closed, err)
}

// keep returns a descriptor that has just been opened, unless it must not be kept.
func keep(fd int, err error) (int, error) {
	if err == nil {
		if err = descriptors.Check(fd); err != nil {
			_ = unix.Close(fd)
		}
	}
	return fd, err
}

// Open returns a handle on dir, such as /proc/123/root. The handle stays valid
// after that process has gone. The caller must Close it.
func Open(dir string) (*Root, error) {
	h, err := lookUp(slowio.Source{Directory: dir}, dir, func() (int, error) {
		return unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	})
	if err != nil {
		return nil, err
	}
	return &Root{dir: h}, nil
}

// ID returns the same value for each Root of one directory on one mount.
func (r *Root) ID() ID { return r.dir.id }

// CheckKept fails if descriptors are too scarce for r to stay open for long.
func (r *Root) CheckKept() error { return descriptors.Check(int(r.dir.Fd())) }

// Source returns what a lookup of name waits for. Which filesystem that is cannot be
// known beforehand, so names are grouped by their first two directories.
func (r *Root) Source(name string) slowio.Source {
	directories := strings.SplitN(path.Dir(path.Join("/", name)), "/", 4)
	return slowio.Source{Directory: fmt.Sprint(r.dir.id, directories[:min(3, len(directories))])}
}

// Open opens the regular file at name for reading. Neither ".." nor a symbolic
// link can lead out of the root.
func (r *Root) Open(name string) (*slowio.File, error) {
	h, err := lookUp(r.Source(name), name, func() (int, error) { return r.resolve(name) })
	if err != nil {
		return nil, err
	}
	return h.reopen()
}

// OpenOutside is Open in the root of r's whole mount namespace, where a process that has changed its root to r has
// left its program and libraries. If r is that root, there is no such file.
func (r *Root) OpenOutside(name string) (*slowio.File, error) {
	const deepest = 256
	top := r
	for range deepest {
		h, err := lookUp(r.Source("/"), "..", func() (int, error) {
			return top.dir.use(func(dir int) (int, error) {
				return unix.Openat(dir, "..", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			})
		})
		if errors.Is(err, slowio.ErrTimeout) {
			return nil, err
		} else if err != nil {
			break
		}
		parent := &Root{dir: h}
		defer parent.CloseDuplicate() // Its mount is held by the one beneath it.
		if parent.ID() == top.ID() {
			break
		}
		top = parent
	}
	if top == r {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return top.Open(name)
}

func (r *Root) resolve(name string) (int, error) {
	how := unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	}
	return r.dir.use(func(dir int) (fd int, err error) {
		for range maxResolveAttempts {
			fd, err = unix.Openat2(dir, name, &how)
			if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
				break
			}
		}
		return fd, err
	})
}

// Check returns why no Root could open anything, or nil.
func Check() error {
	root, err := Open("/")
	if err != nil {
		return err
	}
	defer root.Close()
	fd, err := root.resolve(".")
	if err != nil {
		return fmt.Errorf("openat2: %w (allow it in the seccomp profile; systemd's DynamicUser and RestrictSUIDSGID forbid it)", err)
	}
	return unix.Close(fd)
}

// Close releases the handle. Files opened through it stay open.
func (r *Root) Close() error {
	// The last handle on a detached filesystem unmounts it.
	return slowio.Source{Device: r.dir.id.device}.Release(r.dir.Close)
}

// CloseDuplicate is Close for a Root with the ID of one that stays open. It never waits.
func (r *Root) CloseDuplicate() { _ = r.dir.Close() }

// OpenRegular opens the regular file at name for reading. It follows all links,
// including those under /proc/PID/map_files. The lookup is a call on source.
func OpenRegular(source slowio.Source, name string) (*slowio.File, error) {
	h, err := lookUp(source, name, func() (int, error) { return unix.Open(name, unix.O_PATH|unix.O_CLOEXEC, 0) })
	if err != nil {
		return nil, err
	}
	return h.reopen()
}

// reopen trades the handle for a readable descriptor. Going through the handle
// leaves no moment at which the file could be swapped.
func (h handle) reopen() (*slowio.File, error) {
	defer h.Close()
	if !h.regular {
		return nil, &fs.PathError{Op: "open", Path: h.Name(), Err: ErrNotRegular}
	}
	f, err := slowio.Open(h.id.device, h.Name(), func() (int, error) {
		return h.use(func(fd int) (int, error) {
			// Without O_NONBLOCK, a lease on the file would hold the open for 45 s.
			return keep(unix.Open("/proc/self/fd/"+strconv.Itoa(fd), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0))
		})
	})
	if err != nil {
		return nil, &fs.PathError{Op: "reopen", Path: h.Name(), Err: err}
	}
	return f, nil
}
