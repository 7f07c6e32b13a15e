package process

import (
	"errors"
	"io"
	"os"
	"sync"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

const vdsoPath = "[vdso]"

// files holds the open files and root directories of all processes.
type files struct {
	byIdentity  map[elffile.ID]*Object
	byID        map[uint64]*Object
	roots       map[rootfs.ID]*rootfs.Root
	rootsUsedIn map[*rootfs.Root]uint64
	vdso        *Object
	lastID      uint64
	// interval counts sweeps.
	interval uint64
	refused  map[string]int64
	// identities has the keys of byIdentity, for workers.
	identities sync.Map
}

func newFiles() *files {
	fs := &files{
		byIdentity:  map[elffile.ID]*Object{},
		byID:        map[uint64]*Object{},
		roots:       map[rootfs.ID]*rootfs.Root{},
		rootsUsedIn: map[*rootfs.Root]uint64{},
		refused:     map[string]int64{},
	}
	fs.vdso = fs.add(&Object{Path: vdsoPath, ELF: ownVDSO()})
	return fs
}

// ownVDSO returns the collector's vDSO, which is every 64-bit process's.
func ownVDSO() *elffile.File {
	own, _ := procDirectory(os.Getpid()).mappings()
	for _, m := range own {
		if m.source != nil && m.source.path == vdsoPath {
			image, err := ReadMemory(os.Getpid(), m.Start, int(m.End-m.Start))
			if err != nil {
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

// keepRoot takes over a root, and returns the one that stands for it.
func (fs *files) keepRoot(root *rootfs.Root) (*rootfs.Root, error) {
	if known := fs.roots[root.ID()]; known != nil {
		root.CloseDuplicate()
		return known, nil
	}
	if err := root.CheckKept(); err != nil {
		go closeRoot(root)
		return nil, err
	}
	fs.roots[root.ID()] = root
	return root, nil
}

// object returns the file behind m, or nil. Its error is a timeout.
func (fs *files) object(p *Process, m *Mapping) (*Object, error) {
	s := m.source
	if s.path == vdsoPath {
		return fs.vdso, nil
	}
	for s.object == nil || s.object.closed {
		if s.failedIn == fs.interval+1 {
			return nil, nil
		}
		// The process's root may be the only way to the file.
		if err := p.complete(&p.details, p.readDetails); errors.Is(err, slowio.ErrPending) {
			return nil, err
		}
		s.opening.wanted = true
		if err := p.complete(&s.opening, func() func() outcome { return fs.open(p, m) }); err != nil {
			return nil, err
		}
	}
	s.object.usedIn = fs.interval
	return s.object, nil
}

// open returns the work that gives m's source its object.
func (fs *files) open(p *Process, m *Mapping) func() outcome {
	s, file := m.source, newMappedFile(p.directory(), p.Details.Root, m)
	return func() outcome {
		l := file.load(func(id elffile.ID) bool {
			_, known := fs.identities.Load(id)
			return known
		})
		return outcome{func() {
			p.noteFailure(l.err)
			if s.opening.settle(l.err) {
				fs.adopt(s, &l)
			}
		}, l.close}
	}
}

// adopt sets s.object, or else marks s as failed. It does neither if the file was
// open when the worker looked and has been closed since.
func (fs *files) adopt(s *source, l *loaded) {
	switch known := fs.byIdentity[l.id]; {
	case l.err != nil:
		s.object = fs.byMapping(s)
		if s.object == nil {
			s.failedIn = fs.interval + 1
			fs.refused["unreachable"]++
		}
	case l.isKnown:
		s.object = known
	case known != nil:
		s.object = known
		go l.close()
	default:
		if l.elf == nil {
			fs.refused["not_elf"]++
		}
		s.object = fs.add(&Object{Path: s.path, ELF: l.elf, file: l.file})
		fs.byIdentity[l.id] = s.object
		fs.identities.Store(l.id, true)
	}
	if s.object != nil {
		s.object.usedIn = fs.interval
	}
}

// byMapping finds a file that another process has in the same place.
func (fs *files) byMapping(s *source) *Object {
	for id, o := range fs.byIdentity {
		if id.Inode == s.inode && id.Device == s.device && o.Path == s.path {
			return o
		}
	}
	return nil
}

// Unused is files and roots that the tracker has let go of.
type Unused []io.Closer

// Close closes them all at once, and waits for at most slowio.Deadline. It is called
// without the event lock.
func (u Unused) Close() {
	var closing sync.WaitGroup
	for _, file := range u {
		closing.Go(func() { _ = file.Close() })
	}
	closing.Wait()
}

// sweep lets go of what has not been used in this interval.
func (fs *files) sweep(forget func(*Object)) (unused Unused) {
	for id, o := range fs.byIdentity {
		if o.usedIn == fs.interval {
			continue
		}
		delete(fs.byIdentity, id)
		delete(fs.byID, o.ID)
		fs.identities.Delete(id)
		o.closed = true
		if o.ELF != nil {
			forget(o)
			unused = append(unused, o.ELF)
		}
	}
	for key, root := range fs.roots {
		if fs.rootsUsedIn[root] != fs.interval {
			delete(fs.rootsUsedIn, root)
			delete(fs.roots, key)
			unused = append(unused, root)
		}
	}
	return unused
}
