package process

import (
	"errors"
	"iter"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// Peek returns the files that the process has mapped as code, each open only until
// the next. Unlike Objects it keeps no file and does not describe the process, so
// it suits a look at every process of a host. Later mappings cause an Update.
//
// Peek is called under the event lock, and its result is used outside it. That stops
// at the first timeout, which it leaves in the blocking waiter w.
func (p *Process) Peek(w *slowio.Waiter) iter.Seq2[elffile.ID, *slowio.File] {
	if p.mappings == nil {
		p.mappings, p.maps.wanted = mappings{}, true
	}
	// Of a source, only the fields that never change are read outside the lock.
	known, incomplete, directory := slices.Clone(p.mappings), p.maps.wanted, p.directory()
	return func(yield func(elffile.ID, *slowio.File) bool) {
		if incomplete {
			var err error
			known, err = directory.mappings()
			_ = w.Note(err)
		}
		root, err := rootfs.Open(directory.path("root"))
		defer closeRoot(root)
		_ = w.Note(err)
		for _, m := range known {
			if m.source == nil || m.source.path == vdsoPath {
				continue
			}
			var f *slowio.File
			var id elffile.ID
			source := slowio.Source{Device: m.source.device}
			err := w.Do(source, func() (err error) {
				f, id, err = newMappedFile(directory, root, &m).open()
				return err
			})
			if errors.Is(err, slowio.ErrTimeout) {
				return
			} else if err != nil {
				continue
			}
			more := yield(id, f)
			_ = f.Close()
			if !more {
				return
			}
		}
	}
}
