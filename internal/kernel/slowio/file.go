package slowio

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxRead is the most that one call reads, so that a deadline is about latency and not size.
const maxRead = 256 << 10

// File is a regular file whose methods return ErrTimeout rather than hang. It is safe
// for concurrent use.
type File struct {
	file   *os.File
	info   fs.FileInfo
	source Source
	// inMemory marks a filesystem that waits for nothing but swap.
	inMemory bool
	// cannotTry is set once the filesystem has refused RWF_NOWAIT, as FUSE and overlayfs do.
	cannotTry atomic.Bool
	timeouts  atomic.Uint64
	// Magic is the filesystem's type, as in statfs(2).
	Magic int64
}

// Open makes a File of the descriptor that open returns. It calls open on a worker
// of the file's device.
func Open(device uint64, name string, open func() (fd int, err error)) (*File, error) {
	source := Source{Device: device}
	return Call(source, func() (*File, error) {
		fd, err := open()
		if err != nil {
			return nil, err
		}
		// Go polls a descriptor that does not block, and FUSE would ask its daemon.
		_ = unix.SetNonblock(fd, false) // It fails only for a closed descriptor.
		f := &File{file: os.NewFile(uintptr(fd), name), source: source}
		if f.info, err = f.file.Stat(); err != nil {
			return nil, errors.Join(err, f.file.Close())
		}
		var filesystem unix.Statfs_t
		if unix.Fstatfs(fd, &filesystem) == nil {
			f.Magic, f.inMemory = filesystem.Type, filesystem.Type == unix.TMPFS_MAGIC
		}
		return f, nil
	}, func(f *File) { _ = f.file.Close() })
}

// Name returns the name that was given to Open.
func (f *File) Name() string { return f.file.Name() }

// Stat returns what the file was like when it was opened. It never fails.
func (f *File) Stat() (fs.FileInfo, error) { return f.info, nil }

// HasChanged reports whether the file's size or time differs from Stat's, as far
// as this host's kernel knows without asking a server.
func (f *File) HasChanged() bool {
	changed, _ := Call(f.source, func() (bool, error) {
		var now unix.Statx_t
		err := f.control(func(fd int) error {
			return unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_SIZE|unix.STATX_MTIME, &now)
		})
		modified := now.Mtime.Sec*1e9 + int64(now.Mtime.Nsec)
		return err == nil && (int64(now.Size) != f.info.Size() || modified != f.info.ModTime().UnixNano()), err
	}, nil)
	return changed
}

// WithPath calls use with a path that names this very file during the call. What
// use does with it has no deadline, but it is not called while the filesystem is overdue.
func (f *File) WithPath(use func(path string) error) error {
	if f.source.IsOverdue() {
		return ErrTimeout
	}
	return f.control(func(fd int) error { return use("/proc/self/fd/" + strconv.Itoa(fd)) })
}

func (f *File) control(use func(fd int) error) error {
	conn, err := f.file.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	err = conn.Control(func(fd uintptr) { result = use(int(fd)) })
	return errors.Join(err, result)
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	if n, ok := f.readCached(p, offset); ok {
		return n, endOfFile(n, p)
	}
	n, err := f.readOnWorker(p, offset)
	if errors.Is(err, ErrTimeout) {
		f.timeouts.Add(1)
	}
	return n, err
}

// Timeouts counts the calls of ReadAt that returned ErrTimeout.
func (f *File) Timeouts() uint64 { return f.timeouts.Load() }

func endOfFile(n int, p []byte) error {
	if n < len(p) {
		return io.EOF
	}
	return nil
}

// readCached fills p as far as the file goes, if that needs no waiting.
func (f *File) readCached(p []byte, offset int64) (n int, ok bool) {
	if f.inMemory {
		n, err := f.file.ReadAt(p, offset)
		return n, err == nil || errors.Is(err, io.EOF)
	}
	if f.cannotTry.Load() || offset < 0 {
		return 0, false
	}
	err := f.control(func(fd int) (err error) {
		n, err = unix.Preadv2(fd, [][]byte{p}, offset, unix.RWF_NOWAIT)
		return err
	})
	if errors.Is(err, unix.EOPNOTSUPP) {
		f.cannotTry.Store(true)
	}
	return n, err == nil && (n == len(p) || offset+int64(n) == f.info.Size())
}

// buffers are what workers read into. A late one must not write to its caller's memory.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (f *File) readOnWorker(p []byte, offset int64) (n int, err error) {
	for n < len(p) && err == nil {
		buffer, size, at := buffers.Get().(*[]byte), min(len(p)-n, maxRead), offset+int64(n)
		if cap(*buffer) < size {
			*buffer = make([]byte, size)
		}
		var got int
		got, err = Call(f.source, func() (int, error) { return f.file.ReadAt((*buffer)[:size], at) }, nil)
		if errors.Is(err, ErrTimeout) {
			break
		}
		n += copy(p[n:], (*buffer)[:got])
		buffers.Put(buffer)
	}
	return n, err
}

// Close releases the file, if need be after it has returned ErrTimeout.
func (f *File) Close() error { return f.source.Release(f.file.Close) }
