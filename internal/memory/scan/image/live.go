package image

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// maxKernelRoots bounds what is read of a process's epoll sets.
const maxKernelRoots = 1 << 20

// ErrGone is the error of a process that has ended, or has executed another program.
var ErrGone = errors.New("the process has ended")

// Host opens the images of running processes. It is safe for concurrent use.
type Host struct {
	reserves *region.Reserves

	mu      sync.Mutex
	objects bpf.ThreadsObjects
	// tasks is nil after Close.
	tasks *link.Iter
}

// OpenHost loads the programs that read registers. They run only while they are asked something.
func OpenHost(k *kernel.Kernel) (*Host, error) {
	spec, err := bpf.LoadThreads()
	if err != nil {
		return nil, err
	}
	h := &Host{}
	if err := k.Load(spec, nil, &h.objects); err != nil {
		return nil, err
	}
	if h.tasks, err = link.AttachIter(link.IterOptions{Program: h.objects.ListThreads}); err != nil {
		_ = h.objects.Close()
		return nil, kernel.Explain("list threads", err)
	}
	h.reserves = region.OpenReserves(k)
	return h, nil
}

// Close unloads the programs.
func (h *Host) Close() {
	h.reserves.Close()
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.tasks.Close()
	_ = h.objects.Close()
	h.tasks = nil
}

func (h *Host) threadsOf(pid int) ([]Thread, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tasks == nil {
		return nil, os.ErrClosed
	}
	if err := h.objects.Listed.Put(uint32(0), uint32(pid)); err != nil {
		return nil, err
	}
	raw, err := kernel.RunIterator(h.tasks)
	if err != nil {
		return nil, fmt.Errorf("list threads: %w", err)
	}
	states := make([]bpf.ThreadsThreadState, len(raw)/binary.Size(bpf.ThreadsThreadState{}))
	if _, err := binary.Decode(raw, binary.NativeEndian, states); err != nil || len(states) == 0 {
		return nil, ErrGone
	}
	threads := make([]Thread, len(states))
	for i := range states {
		s := &states[i]
		threads[i] = Thread{int(s.Tid), kernel.Comm(&s.Comm), s.Registers[:], s.StackPointer, s.ThreadPointer, s.IsRunning != 0}
	}
	return threads, nil
}

// Live is a running process. Reading it neither stops it nor adds to its memory.
type Live struct {
	*process.AddressSpace
	host        *Host
	pid, thread int
	root        *rootfs.Root
}

// Open returns the image of a process. Any call on it can hang, as process.OpenAddressSpace says. The caller must Close it.
func (h *Host) Open(pid int) (*Live, error) {
	threads, err := h.threadsOf(pid)
	if err != nil {
		return nil, err
	}
	l := &Live{host: h, pid: pid, thread: threads[0].ID}
	if l.AddressSpace, err = process.OpenAddressSpace(l.thread); err != nil {
		return nil, err
	}
	// Without a root, files are still found through their mappings.
	l.root, _ = rootfs.Open(l.path("root"))
	if l.CopiesSharedPages() {
		l.Close()
		return nil, errors.New("without CAP_DAC_READ_SEARCH, reading its memory would give it a copy of all that it shares since a fork")
	}
	return l, nil
}

func (l *Live) path(name string) string { return filepath.Join("/proc", strconv.Itoa(l.thread), name) }

// Close releases the image.
func (l *Live) Close() {
	l.AddressSpace.Close()
	if l.root != nil {
		_ = l.root.Close()
	}
}

// PID implements Image.
func (l *Live) PID() int { return l.pid }

// Threads implements Image.
func (l *Live) Threads() ([]Thread, error) { return l.host.threadsOf(l.pid) }

// Progress implements Image. It does not move while a thread stays on its CPU, so see Thread.IsRunning too.
func (l *Live) Progress() uint64 { return uint64(process.CPUTime(l.pid)) }

// Root implements Image.
func (l *Live) Root() *rootfs.Root { return l.root }

// AreUnreserved implements Image.
func (l *Live) AreUnreserved(_ int, addresses []uint64) map[uint64]bool {
	return l.host.reserves.AreUnreserved(l.thread, addresses)
}

// OpenFile implements Image.
func (l *Live) OpenFile(a *process.Area) (*elffile.File, error) {
	f, err := l.AddressSpace.OpenFile(a, l.root)
	if err != nil {
		return nil, err
	}
	return elffile.Load(f)
}

// KernelRoots implements Image. They are the data of its epoll sets, where servers keep their connections.
func (l *Live) KernelRoots() (words []uint64) {
	descriptors, _ := os.ReadDir(l.path("fd"))
	for _, d := range descriptors {
		if target, _ := os.Readlink(l.path("fd/" + d.Name())); target == "anon_inode:[eventpoll]" {
			words = appendEpollData(words, l.path("fdinfo/"+d.Name()))
		}
	}
	return words
}

func appendEpollData(words []uint64, path string) []uint64 {
	info, err := os.Open(path)
	if err != nil {
		return words
	}
	defer info.Close()
	for lines := bufio.NewScanner(info); lines.Scan() && len(words) < maxKernelRoots; {
		fields := strings.Fields(lines.Text())
		if i := slices.Index(fields, "data:"); i >= 0 && i+1 < len(fields) {
			word, _ := strconv.ParseUint(fields[i+1], 16, 64)
			words = append(words, word)
		}
	}
	return words
}
