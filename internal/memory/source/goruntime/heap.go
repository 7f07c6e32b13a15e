package goruntime

import (
	"cmp"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/goheap"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// stacksPerLock bounds the work of one turn at the event lock.
const stacksPerLock = 128

// heap is one process. Only the holder of Probe.reading uses it, unless a field
// says otherwise.
type heap struct {
	probe      *Probe
	process    *process.Process
	executable *executable
	bias       uint64
	reader     *goheap.Reader
	// hasPast is set until a process that ran before it was followed has a baseline.
	hasPast bool
	// The share of books, and the two fields below it, are under the event lock.
	books books
	// figures waits for Collect.
	figures *probe.Figures
	failed  bool
}

// waitedMemory charges each read to a waiter.
type waitedMemory struct {
	memory *process.Memory
	source slowio.Source
	waiter *slowio.Waiter
}

// Gather implements goheap.Memory.
func (m waitedMemory) Gather(p []byte, addresses ...uint64) error {
	return m.waiter.Do(m.source, func() error { return m.memory.Gather(p, addresses...) })
}

// read takes in the runtime's table. Its error leaves the interval without
// figures, and the next one then has the allocations of both.
func (h *heap) read(thread int) error {
	if h.reader == nil {
		runtime, err := h.executable.inspect(h.probe.waiter)
		if err != nil {
			return err
		}
		h.reader = runtime.NewReader(h.bias)
	}
	opened, err := process.OpenMemory(thread)
	if err != nil {
		return err
	}
	defer opened.Close()
	memory := waitedMemory{opened, slowio.Source{Thread: thread}, h.probe.waiter}
	now := kernel.Now()
	table, err := h.reader.Read(memory)
	if err != nil {
		return err
	}
	// An empty table may be of a runtime that is about to turn sampling off.
	if h.hasPast || len(table.Buckets) == 0 {
		h.hasPast = false
		h.books.setBaseline(table)
		return nil
	}
	for batch := range slices.Chunk(h.books.unplaced(table), stacksPerLock) {
		if current, err := h.place(memory, batch); !current {
			return err
		}
	}
	figures := h.books.figures(table, now)
	h.probe.env.Do(func() {
		// After an exec, or under a reused pid, the memory was another program's.
		if h.process.IsCurrent() {
			h.figures = figures
		}
	})
	return nil
}

// place gives buckets their sites. It reports whether to go on.
func (h *heap) place(memory goheap.Memory, buckets []int) (current bool, timeout error) {
	samples := make([]kernel.Sample, len(buckets))
	for i, bucket := range buckets {
		frames, whole, err := h.reader.Stack(memory, bucket)
		if err := cmp.Or(h.probe.waiter.Err(), err); err != nil {
			return false, err
		}
		walk := bpf.SharedWalkWALK_COMPLETE
		if depth := h.probe.config.StackDepth; !whole || len(frames) > depth {
			walk, frames = bpf.SharedWalkWALK_DEPTH_LIMIT, frames[:min(depth, len(frames))]
		} else if len(frames) == 0 {
			walk = bpf.SharedWalkWALK_NONE
		}
		samples[i] = kernel.Sample{SharedSample: &bpf.SharedSample{Walk: walk}, User: frames}
	}
	h.probe.env.Do(func() {
		if current = h.process.IsCurrent(); !current {
			return
		}
		for i, s := range samples {
			s.Space = h.process.Space()
			resolved := h.probe.env.Stacks.Resolve(h.process, s, "heap", true)
			// A bucket keeps its site for good.
			if stack.WasSlow(resolved) {
				current, timeout = false, slowio.ErrTimeout
				return
			}
			h.books.place(buckets[i], resolved)
		}
	})
	return current, timeout
}
