package goruntime

import (
	"cmp"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/goheap"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// stacksPerLock bounds the work of one turn at the event lock.
const stacksPerLock = 128

// program is one Go process. Only the holder of Probe.reading uses it, unless a field
// says otherwise.
type program struct {
	probe      *Probe
	process    *process.Process
	executable *executable
	bias       uint64
	reader     *goheap.Reader
	// hasPast is set until a process that ran before it was followed has a baseline.
	hasPast bool
	buckets buckets

	// These are under the event lock.
	heap *memory.Heap
	// fresh is set if the heap has had a table since the last Collect.
	fresh, failed bool
	goroutines    goroutines
}

// waitedMemory charges each read to a waiter.
type waitedMemory struct {
	contents *process.Memory
	source   slowio.Source
	waiter   *slowio.Waiter
}

// Gather implements goheap.Memory.
func (m waitedMemory) Gather(p []byte, addresses ...uint64) error {
	return m.waiter.Do(m.source, func() error { return m.contents.Gather(p, addresses...) })
}

// read takes in the runtime's table and, if they are wanted, its goroutines. Either can be read
// without the other, so that a program whose sampling is off still has its goroutines counted.
func (g *program) read(thread int, withGoroutines bool) error {
	if g.reader == nil {
		runtime, err := g.executable.inspect(g.probe.waiter)
		if err != nil {
			return err
		}
		g.reader = runtime.NewReader(g.bias)
	}
	opened, err := process.OpenMemory(thread)
	if err != nil {
		return err
	}
	defer opened.Close()
	contents := waitedMemory{opened, slowio.Source{Thread: thread}, g.probe.waiter}
	err = g.readTable(contents)
	if !withGoroutines || g.probe.waiter.Err() != nil {
		return err
	}
	if err := g.readGoroutines(contents); err != nil {
		g.probe.env.Do(func() { g.probe.failGoroutines(g, err) })
	}
	return err
}

// readTable takes in the runtime's heap profile. Its error leaves the interval without
// figures, and the next one then has the allocations of both.
func (g *program) readTable(contents goheap.Memory) error {
	now := kernel.Now()
	table, err := g.reader.Read(contents)
	if err != nil {
		return err
	}
	// An empty table may be of a runtime that is about to turn sampling off.
	if g.hasPast || len(table.Buckets) == 0 {
		g.hasPast = false
		g.buckets = baseline(table)
		return nil
	}
	for batch := range slices.Chunk(g.buckets.withoutSite(table, &g.probe.env.Config.Heap), stacksPerLock) {
		if current, err := g.place(contents, batch); !current {
			return err
		}
	}
	counts := g.buckets.count(table)
	g.probe.env.Do(func() {
		// After an exec, or under a reused pid, the memory was another program's.
		if !g.process.IsCurrent() {
			return
		}
		for site, count := range counts {
			g.heap.SetCount(site, count, now)
		}
		// The table covers the whole life of the process, so its totals need not be known.
		// Before the first collection, garbage cannot be told from a leak.
		g.heap.Status = memory.Status{Source: config.SourceGo, Period: table.Rate, NoLeaks: !table.Collected}
		g.fresh = true
	})
	return nil
}

// place gives buckets their sites. It reports whether to go on.
func (g *program) place(contents goheap.Memory, positions []int) (current bool, timeout error) {
	samples := make([]kernel.Sample, len(positions))
	for i, bucket := range positions {
		frames, whole, err := g.reader.Stack(contents, bucket)
		if err := cmp.Or(g.probe.waiter.Err(), err); err != nil {
			return false, err
		}
		walk := bpf.SharedWalkWALK_COMPLETE
		if depth := g.probe.env.Config.Limits.StackDepth; !whole || len(frames) > depth {
			walk, frames = bpf.SharedWalkWALK_DEPTH_LIMIT, frames[:min(depth, len(frames))]
		} else if len(frames) == 0 {
			walk = bpf.SharedWalkWALK_NONE
		}
		samples[i] = kernel.Sample{SharedSample: &bpf.SharedSample{Walk: walk}, User: frames}
	}
	g.probe.env.Do(func() {
		current = g.process.IsCurrent()
		if !current {
			return
		}
		for i, s := range samples {
			s.Space = g.process.Space()
			resolved := g.probe.env.Stacks.Resolve(g.process, s, "heap", true)
			// A bucket keeps its site for good.
			if stack.WasSlow(resolved) {
				current, timeout = false, slowio.ErrTimeout
				return
			}
			g.buckets[positions[i]].site = g.heap.Site(resolved, stack.Thread{})
		}
	})
	return current, timeout
}
