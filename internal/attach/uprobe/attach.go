// Package uprobe chooses which instructions of a function to probe, and
// attaches programs to them in one process.
package uprobe

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/cputime"
	"github.com/ebpfprof/ebpfprof/internal/kernel/descriptors"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// parallelCloses bounds the threads that wait for the kernel to detach links.
const parallelCloses = 64

// Site is an instruction, by its offset in the file.
type Site struct {
	Offset, Cookie uint64
	// Semaphore is the offset of a counter to raise meanwhile, or 0.
	Semaphore uint64
}

// SiteAt returns the site of a point, which must be safe and in the file's code.
func SiteAt(file *elffile.File, at Point, cookie uint64) (Site, error) {
	if at.hazard != nil {
		return Site{}, at.hazard
	}
	address := at.Address
	offset, ok := file.Offset(address)
	if start, limit, _ := file.Text(); !ok || address < start || address >= limit {
		return Site{}, fmt.Errorf("address %#x is not in its code", address)
	}
	return Site{Offset: offset, Cookie: cookie}, nil
}

// Target is a process, and the thread through which its probes are attached. When that thread
// exits, the kernel may remove them.
type Target struct{ PID, Thread int }

// Attacher attaches and detaches. It is safe for concurrent use.
type Attacher struct {
	multi, paired bool
	closing       chan struct{}
	perFileLimit  *perFileLimit
}

// NewAttacher returns an Attacher that uses what the kernel has. It lets so many processes
// have probes on one file, or any number for 0.
func NewAttacher(f kernel.Features, processes int) *Attacher {
	return &Attacher{multi: f.UprobeMulti, paired: f.UprobeSessions, closing: make(chan struct{}, parallelCloses), perFileLimit: &perFileLimit{limit: processes}}
}

// Apart returns an Attacher within the same limit whose detaching does not wait behind a's.
func (a *Attacher) Apart() *Attacher {
	apart := *a
	apart.closing = make(chan struct{}, parallelCloses)
	return &apart
}

// UsesMulti reports whether t gets uprobe_multi links, which take only the main thread.
func (a *Attacher) UsesMulti(t Target) bool { return a.multi && t.Thread == t.PID }

// Attach probes sites of o in one process. It returns the links that it made,
// even with an error.
func (a *Attacher) Attach(t Target, o *process.Object, p Program, sites []Site) (links []link.Link, err error) {
	if len(sites) == 0 {
		return nil, nil
	}
	if t.PID <= 0 || t.Thread <= 0 {
		return nil, errors.New("attach uprobes: no pid, which would probe every process")
	}
	if err = cachePages(o.ELF, sites); err == nil {
		err = a.perFileLimit.admit(owner{o, t.PID})
	}
	if err == nil {
		err = o.WithPath(func(path string) (err error) {
			links, err = a.attach(t, path, p, sites)
			return err
		})
		a.perFileLimit.record(owner{o, t.PID}, links)
	}
	return links, kernel.Explain(fmt.Sprintf("attach uprobes to %q in pid %d", o.Path, t.PID), err)
}

// cachePages reads the pages of the sites. The kernel needs them while it holds up every
// fork on the host, so it must not be the one to wait for a slow filesystem.
func cachePages(file *elffile.File, sites []Site) error {
	read, size := map[uint64]bool{}, uint64(os.Getpagesize())
	for _, s := range sites {
		if page := s.Offset / size; !read[page] {
			read[page] = true
			if _, err := file.ReadAt(make([]byte, 1), int64(s.Offset)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *Attacher) attach(t Target, path string, p Program, sites []Site) ([]link.Link, error) {
	if p.Paired != nil {
		return attachPaired(t, path, p.Paired, sites)
	}
	file, err := link.OpenExecutable(path)
	if err != nil {
		return nil, err
	}
	if a.UsesMulti(t) {
		return attachMulti(file, t, p, sites)
	}
	return attachEach(file, t, p, sites)
}

func attachMulti(file *link.Executable, t Target, p Program, sites []Site) ([]link.Link, error) {
	options := link.UprobeMultiOptions{PID: uint32(t.PID)}
	options.Addresses, options.RefCtrOffsets, options.Cookies = columns(sites)
	attach := file.UprobeMulti
	if p.OnReturn {
		attach = file.UretprobeMulti
	}
	l, err := attach(nil, p.Multi, &options)
	if err != nil {
		return nil, err
	}
	return []link.Link{l}, checkDescriptor(l)
}

func columns(sites []Site) (offsets, semaphores, cookies []uint64) {
	for _, s := range sites {
		offsets, semaphores, cookies = append(offsets, s.Offset), append(semaphores, s.Semaphore), append(cookies, s.Cookie)
	}
	return offsets, semaphores, cookies
}

func checkDescriptor(l link.Link) error {
	if raw, ok := l.(interface{ FD() int }); ok {
		return descriptors.Check(raw.FD())
	}
	return nil
}

func attachEach(file *link.Executable, t Target, p Program, sites []Site) (links []link.Link, _ error) {
	attach := file.Uprobe
	if p.OnReturn {
		attach = file.Uretprobe
	}
	for _, s := range sites {
		l, err := attach("ebpfprof", p.Single, &link.UprobeOptions{Address: s.Offset, Cookie: s.Cookie, RefCtrOffset: s.Semaphore, PID: t.Thread})
		if err != nil {
			return links, err
		}
		links = append(links, l)
		if err := checkDescriptor(l); err != nil {
			return links, err
		}
	}
	return links, nil
}

// Detach closes links, and returns the CPU time that took when none of their programs is running.
// Each waits for a grace period in the kernel, so they are closed in parallel.
func (a *Attacher) Detach(links []link.Link) time.Duration {
	var work atomic.Int64
	var closed sync.WaitGroup
	for _, l := range links {
		a.closing <- struct{}{}
		closed.Go(func() {
			work.Add(int64(cputime.Of(func() { _ = l.Close() })))
			a.perFileLimit.release(l)
			<-a.closing
		})
	}
	closed.Wait()
	return time.Duration(work.Load())
}
