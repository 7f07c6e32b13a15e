package process

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/descriptors"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

var errUnreachable = errors.New("no path leads to the mapped file")

// mappedFile is all that a worker needs to open the file behind a mapping.
type mappedFile struct {
	directory procDirectory
	// root may be nil.
	root          *rootfs.Root
	start, end    uint64
	device, inode uint64
	path          string
}

func newMappedFile(d procDirectory, root *rootfs.Root, m *Mapping) mappedFile {
	return mappedFile{d, root, m.Start, m.End, m.source.device, m.source.inode, m.source.path}
}

// open tries each way to the file. The process may have gone or moved on, so none is
// trusted unless it leads to the mapping's inode. If a way that timed out or lacked a
// descriptor might have led there, that is the error.
func (m mappedFile) open() (*slowio.File, elffile.ID, error) {
	failure := errUnreachable
	for _, open := range []func() (*slowio.File, error){
		func() (*slowio.File, error) {
			return rootfs.OpenRegular(m.directory.source(), m.directory.path(fmt.Sprintf("map_files/%x-%x", m.start, m.end)))
		},
		func() (*slowio.File, error) {
			if m.root == nil {
				return nil, errUnreachable
			}
			return m.root.Open(m.path)
		},
		func() (*slowio.File, error) { return rootfs.OpenRegular(m.directory.source(), m.directory.path("exe")) },
		func() (*slowio.File, error) {
			if m.root == nil {
				return nil, errUnreachable
			}
			return m.root.OpenOutside(m.path)
		},
		// A chrooted process's paths are given from the collector's root.
		func() (*slowio.File, error) {
			return rootfs.OpenRegular(slowio.Source{Directory: path.Dir(m.path)}, m.path)
		},
	} {
		if (slowio.Source{Device: m.device}).IsOverdue() {
			return nil, elffile.ID{}, slowio.ErrTimeout
		}
		f, err := open()
		if errors.Is(err, slowio.ErrTimeout) || descriptors.RanOut(err) {
			failure = err
		}
		if err != nil {
			continue
		}
		if id, err := elffile.Identify(f); err == nil && m.hasInode(f, id.Inode) && (id.Device == m.device || hasOwnDevices(f)) {
			return f, id, nil
		}
		_ = f.Close()
	}
	return nil, elffile.ID{}, failure
}

// hasInode allows for overlayfs with xino, which numbers its layers in the top bits of what stat shows, but not of what mappings show.
func (m mappedFile) hasInode(f *slowio.File, inode uint64) bool {
	const layerBits = 12
	return inode == m.inode || f.Magic == unix.OVERLAYFS_SUPER_MAGIC && inode<<layerBits == m.inode<<layerBits
}

// hasOwnDevices reports a filesystem whose files show one device number in
// stat and another in mappings.
func hasOwnDevices(f *slowio.File) bool {
	return slices.Contains([]int64{unix.OVERLAYFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC}, f.Magic)
}

// loaded is a mapped file as a worker leaves it.
type loaded struct {
	id elffile.ID
	// isKnown means that the file was open already. Otherwise elf is nil if it is not valid.
	isKnown bool
	file    *slowio.File
	elf     *elffile.File
	err     error
}

// load opens the file and reads its headers, unless isKnown says that there is no need.
func (m mappedFile) load(isKnown func(elffile.ID) bool) (l loaded) {
	if l.file, l.id, l.err = m.open(); l.err != nil {
		return l
	}
	l.isKnown = isKnown(l.id)
	if l.isKnown {
		_ = l.file.Close()
		return l
	}
	var err error
	if l.elf, err = elffile.Load(l.file); errors.Is(err, slowio.ErrTimeout) {
		l.err = err
	}
	return l
}

func (l *loaded) close() {
	if l.elf != nil {
		_ = l.elf.Close()
	}
}
