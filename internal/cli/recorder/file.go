package recorder

import (
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/ebpfprof/ebpfprof/internal/cli/launch"
)

// File is where a recording goes. What it held stays until the recording has begun.
type File struct {
	file    *os.File
	created bool
	// Begin empties the file, if nothing has yet.
	Begin func() error
}

// OpenFile gives a new file to owner, unless that is nil. One that exists keeps its
// owner, and is an error unless it may be replaced.
func OpenFile(path string, owner *launch.User, replace bool) (*File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	f := &File{file: file, created: err == nil}
	if replace && errors.Is(err, fs.ErrExist) {
		f.file, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return nil, err
	}
	if f.created && owner != nil {
		// Some filesystems have no owners.
		_ = f.file.Chown(int(owner.Uid), int(owner.Gid))
	}
	f.Begin = sync.OnceValue(func() error {
		f.created = false
		if info, err := f.file.Stat(); err != nil || !info.Mode().IsRegular() {
			return err
		}
		return f.file.Truncate(0)
	})
	return f, nil
}

func (f *File) Write(p []byte) (int, error) {
	if err := f.Begin(); err != nil {
		return 0, err
	}
	return f.file.Write(p)
}

// Close removes a new file if the recording never began.
func (f *File) Close() error {
	if f.created {
		_ = os.Remove(f.file.Name())
	}
	return f.file.Close()
}
