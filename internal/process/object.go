package process

import (
	"path"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// Object is an open file that holds code, shared by the processes that map it.
// It stays open until a Sweep finds no use for it. Its exported fields never
// change, and may be read from any goroutine.
type Object struct {
	// ID is above 0, and is never reused.
	ID uint64
	// Path is the file's name in the first process that was seen to map it.
	Path string
	// ELF is nil if the file is not valid. What elffile.Load reads is in memory. Other reads
	// can wait for slowio.Deadline, so under the event lock they go through ELF.Via.
	ELF *elffile.File

	file   *slowio.File
	usedIn uint64
	closed bool
}

// wasRewritten reports whether the file has changed since it was opened.
func (o *Object) wasRewritten() bool { return o.ELF != nil && o.file != nil && o.file.HasChanged() }

// WithPath calls use with a path that names this very file during the call, even if it
// is deleted or in a container. While the file's filesystem is overdue it returns
// slowio.ErrTimeout instead. It is safe for concurrent use.
func (o *Object) WithPath(use func(path string) error) error { return o.file.WithPath(use) }

// IsProgram reports an executable, as opposed to a library. o.ELF must be set.
func (o *Object) IsProgram() bool { return o.ELF.Soname() == "" && o.ELF.Entry() != 0 }

// IsNamed reports whether a user's name for a library means this file: its path, or
// its name or soname with or without what follows a dot. A version after a
// hyphen may be left out too, as in libc-2.31.so.
func (o *Object) IsNamed(library string) bool {
	matches := func(name string) bool {
		rest, ok := strings.CutPrefix(name, library)
		return ok && (rest == "" || rest[0] == '.' || rest[0] == '-' && strings.IndexAny(rest, "0123456789") == 1)
	}
	if strings.Contains(library, "/") {
		return matches(o.Path)
	}
	return matches(path.Base(o.Path)) || matches(o.ELF.Soname())
}
