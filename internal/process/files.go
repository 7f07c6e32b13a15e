package process

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/elffile"
	"github.com/ebpfprof/ebpfprof/internal/rootfs"
)

const vdsoPath = "[vdso]"

// rootKey names a root by its mount, whose id is not reused while the root is
// open. The number of a mount namespace is reused at once.
type rootKey struct{ mount, device, inode uint64 }

// files holds the open files and root directories of all processes.
type files struct {
	byIdentity  map[elffile.ID]*Object
	byID        map[uint64]*Object
	roots       map[rootKey]*rootfs.Root
	rootsUsedIn map[*rootfs.Root]uint64
	vdso        *Object
	lastID      uint64
	// interval counts sweeps.
	interval uint64
	refused  map[string]int64
}

func newFiles() *files {
	fs := &files{
		byIdentity:  map[elffile.ID]*Object{},
		byID:        map[uint64]*Object{},
		roots:       map[rootKey]*rootfs.Root{},
		rootsUsedIn: map[*rootfs.Root]uint64{},
		refused:     map[string]int64{},
	}
	fs.vdso = fs.add(&Object{Path: vdsoPath, ELF: ownVDSO()})
	return fs
}

// ownVDSO returns the collector's vDSO, which is every 64-bit process's.
func ownVDSO() *elffile.File {
	maps, err := os.Open("/proc/self/maps")
	if err != nil {
		return nil
	}
	defer maps.Close()
	own, _ := parseMaps(maps)
	for _, m := range own {
		if m.source != nil && m.source.path == vdsoPath {
			image := make([]byte, m.End-m.Start)
			if ReadMemory(os.Getpid(), m.Start, image) != nil {
				return nil
			}
			elf, _ := elffile.FromBytes(image)
			return elf
		}
	}
	return nil
}

func (fs *files) add(o *Object) *Object {
	fs.lastID++
	o.ID = fs.lastID
	fs.byID[o.ID] = o
	return o
}

func (fs *files) root(p *Process) *rootfs.Root {
	var directory unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, p.procPath("root"), 0, unix.STATX_INO|unix.STATX_MNT_ID, &directory) != nil {
		return nil
	}
	key := rootKey{directory.Mnt_id, unix.Mkdev(directory.Dev_major, directory.Dev_minor), directory.Ino}
	if fs.roots[key] == nil {
		root, err := rootfs.Open(p.procPath("root"))
		if err != nil {
			p.noteFailure(err)
			return nil
		}
		fs.roots[key] = root
	}
	return fs.roots[key]
}

func (fs *files) object(p *Process, m *Mapping) *Object {
	s := m.source
	if s.object == nil || s.object.closed {
		if s.failedIn == fs.interval+1 {
			return nil
		}
		if s.object = fs.open(p, m); s.object == nil {
			s.failedIn = fs.interval + 1
			fs.refused["unreachable"]++
			return nil
		}
	}
	s.object.usedIn = fs.interval
	return s.object
}

func (fs *files) open(p *Process, m *Mapping) *Object {
	s := m.source
	if s.path == vdsoPath {
		return fs.vdso
	}
	if f, id := openMapped(p, m); f != nil {
		return fs.adopt(f, id, s.path)
	}
	for id, o := range fs.byIdentity {
		if id.Inode == s.inode && id.Device == s.device && o.Path == s.path {
			return o
		}
	}
	return nil
}

// openMapped tries each way to the mapped file, and may return nil. The process may
// have gone or moved on, so none is trusted unless it leads to the mapping's inode.
func openMapped(p *Process, m *Mapping) (*os.File, elffile.ID) {
	s := m.source
	for _, open := range []func() (*os.File, error){
		func() (*os.File, error) {
			return rootfs.OpenRegular(p.procPath(fmt.Sprintf("map_files/%x-%x", m.Start, m.End)))
		},
		func() (*os.File, error) {
			if p.Details.Root == nil {
				return nil, os.ErrNotExist
			}
			return p.Details.Root.Open(s.path)
		},
		func() (*os.File, error) { return rootfs.OpenRegular(p.procPath("exe")) },
		// A chrooted process's paths are given from the collector's root.
		func() (*os.File, error) { return rootfs.OpenRegular(s.path) },
	} {
		f, err := open()
		if err != nil {
			p.noteFailure(err)
			continue
		}
		if id, err := elffile.Identify(f); err == nil && id.Inode == s.inode && (id.Device == s.device || hasOwnDevices(f)) {
			return f, id
		}
		_ = f.Close()
	}
	return nil, elffile.ID{}
}

// hasOwnDevices reports a filesystem whose files show one device number in
// stat and another in mappings.
func hasOwnDevices(f *os.File) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(int(f.Fd()), &fs) == nil &&
		(fs.Type == unix.OVERLAYFS_SUPER_MAGIC || fs.Type == unix.BTRFS_SUPER_MAGIC || fs.Type == unix.BCACHEFS_SUPER_MAGIC)
}

func (fs *files) adopt(f *os.File, id elffile.ID, path string) *Object {
	if o := fs.byIdentity[id]; o != nil {
		_ = f.Close()
		return o
	}
	elf, err := elffile.New(f)
	if err != nil {
		fs.refused["not_elf"]++
	}
	fs.byIdentity[id] = fs.add(&Object{Path: path, ELF: elf, file: f, identity: id})
	return fs.byIdentity[id]
}

// sweep closes what has not been used in this interval.
func (fs *files) sweep(forget func(*Object)) {
	for id, o := range fs.byIdentity {
		if o.usedIn == fs.interval {
			continue
		}
		delete(fs.byIdentity, id)
		delete(fs.byID, o.ID)
		o.closed = true
		if o.ELF != nil {
			forget(o)
			_ = o.ELF.Close()
		}
	}
	for key, root := range fs.roots {
		if fs.rootsUsedIn[root] != fs.interval {
			delete(fs.rootsUsedIn, root)
			delete(fs.roots, key)
			_ = root.Close()
		}
	}
}
