package watch

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// counts is what the kernel's counters say of a process.
type counts struct {
	// private is anonymous memory, resident or swapped out. Both are in bytes.
	private, shared      int64
	threads, descriptors int64
	cgroup               uint64
}

func (c counts) bytes() int64 { return c.private + c.shared }

// counterNoise returns by how many bytes a count of memory may be off. From Linux 6.2 each CPU
// keeps a batch of pages to itself, and the batch grows with the number of CPUs.
func counterNoise() int64 {
	cpus := runtime.NumCPU()
	return int64(max(32, 2*cpus) * cpus * os.Getpagesize())
}

// counters reads the counts of all selected processes in one pass.
type counters struct {
	objects bpf.UsageObjects
	tasks   *link.Iter
}

func openCounters(k *kernel.Kernel) (*counters, error) {
	c := &counters{}
	spec, err := bpf.LoadUsage()
	if err != nil {
		return nil, err
	}
	if err := k.Load(spec, nil, &c.objects); err != nil {
		return nil, err
	}
	if c.tasks, err = link.AttachIter(link.IterOptions{Program: c.objects.ListCounters}); err != nil {
		_ = c.objects.Close()
		return nil, kernel.Explain("attach the task iterator", err)
	}
	return c, nil
}

func (c *counters) list() (map[bpf.SharedProcessId]counts, kernel.Time, error) {
	records, err := kernel.RunIterator(c.tasks)
	if err != nil {
		return nil, 0, fmt.Errorf("read the memory of processes: %w", err)
	}
	const size = int(unsafe.Sizeof(bpf.UsageCounters{}))
	listed := make(map[bpf.SharedProcessId]counts, len(records)/size)
	// The sum of what the CPUs have handed in can be below zero.
	bytes := func(pages int64) int64 { return max(0, pages) * int64(os.Getpagesize()) }
	for record := range slices.Chunk(records, size) {
		r := kernel.As[bpf.UsageCounters](record)
		listed[bpf.SharedProcessId(r.Process)] = counts{
			private: bytes(r.AnonymousPages + r.SwappedPages), shared: bytes(r.SharedPages),
			threads: int64(r.Threads), descriptors: int64(r.Descriptors), cgroup: r.Cgroup,
		}
	}
	return listed, kernel.Now(), nil
}

func (c *counters) close() {
	_ = c.tasks.Close()
	_ = c.objects.Close()
}
