// Package kernelheap samples the kernel's own allocations. docs/kernel-heap.md
// says what counts, and how frees that no program sees are made up for.
package kernelheap

import (
	"errors"
	"unsafe"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const (
	// source labels the profiles.
	source = "kmem"
)

// Config configures the probe.
type Config struct {
	SampleBytes uint64
	// Leak is nil when leaks are not looked for.
	Leak *leak.Config
	// WholeHost also covers allocations outside any process.
	WholeHost  bool
	LiveBlocks int
}

// Probe implements probe.Probe and probe.Preparer.
type Probe struct {
	probe.Passive
	env       probe.Env
	config    Config
	functions functions
	programs  *programs
	books     *books
	// nobody is nil unless the whole host is covered.
	nobody  *process.Process
	notices probe.Notices

	// Prepare leaves these for Collect.
	heap    leak.Heap
	nested  int64
	trouble error
}

// Start begins measuring. Its error names what the kernel lacks.
func Start(env probe.Env, c Config) (probe.Probe, error) {
	p := &Probe{env: env, config: c, notices: probe.Notices{Log: env.Log}, heap: leak.Heap{Late: true}}
	host, err := readLayout()
	if err != nil {
		return nil, err
	}
	if p.functions, err = readFunctions(); err != nil {
		return nil, err
	}
	if p.programs, err = startPrograms(env.Kernel, c, host); err != nil {
		return nil, err
	}
	// An allocation can hold a lock that an interrupt on another CPU is waiting for.
	if v := env.Kernel.Features.Version; stack.CanLockUp(v) {
		env.Log.Warn("Kernel heap profiles have no user frames, because reading them can lock up this kernel: "+
			"upgrade to 6.1.36, 6.3.10 or later", zap.Stringer("kernel", v))
	}
	p.books = newBooks(c, env.Budget, p.programs.table)
	if c.WholeHost {
		p.nobody = process.Nobody()
		p.books.of(p.nobody)
	}
	return p, nil
}

// Update gives a process that was asked for its gauges, even if they stay at zero.
func (p *Probe) Update(target *process.Process) {
	if target.Included() {
		p.books.of(target)
	}
}

// Kinds implements probe.Probe.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{bpf.SharedEventKindEVENT_KERNEL_ALLOC}
}

// PrepareStack implements stack.Preparer.
func (p *Probe) PrepareStack(from *process.Process, s kernel.Sample) error {
	return p.env.Stacks.Prepare(from, s, detailOf(s).AtCall)
}

func detailOf(s kernel.Sample) bpf.KernelHeapBlockDetail {
	return *(*bpf.KernelHeapBlockDetail)(unsafe.Pointer(&s.Detail))
}

// Handle implements probe.Probe. from is nil if no selected process made the block.
func (p *Probe) Handle(from *process.Process, s kernel.Sample) {
	detail := detailOf(s)
	b := block{BlockID: memory.BlockID{Address: s.Address, Born: s.Time()}, slot: detail.Slot}
	if s.Event.Process.Pid == 0 {
		from = p.nobody
	}
	s.Kernel = p.functions.withoutTracing(s.Kernel)
	// A slab's objects are counted as they are handed out.
	if from == nil || detail.IsPage && p.functions.makesSlab(s.Kernel) {
		p.programs.table.vacate(b)
		return
	}
	b.exempt = detail.Reclaimable || p.functions.staysInTimeWait(s.Kernel)
	if p.nobody != nil {
		b.kernelPart = p.kernelPart(from, s)
	}
	b.ledger = p.books.of(from)
	cell := b.ledger.Cell(p.env.Stacks.Resolve(from, s, "kernel_heap", detail.AtCall), p.env.Stacks.Thread(s))
	amount := weigh(s.Size, detail.Points, p.config.SampleBytes)
	cell.Allocated(amount)
	p.env.Journal.Allocated(from, profile.HeapKernel, s, cell.Stack())
	p.books.track(b, cell, amount)
}

// kernelPart returns how many bytes at the start of a sample's stack are kernel frames.
func (p *Probe) kernelPart(from *process.Process, s kernel.Sample) uint16 {
	if len(s.Kernel) == 0 {
		return 0
	}
	header := *s.SharedSample
	header.Walk = bpf.SharedWalkWALK_NONE
	return uint16(len(p.env.Stacks.Resolve(from, kernel.Sample{SharedSample: &header, Kernel: s.Kernel}, "", false)))
}

// weigh returns what a block stands for. One without points was certain to be taken.
func weigh(size uint64, points uint8, sampleBytes uint64) leak.Amount {
	return memory.Weigh(size, sampleBytes).Times(float64(max(points, 1)))
}

// Prepare implements probe.Preparer.
func (p *Probe) Prepare() {
	p.trouble = p.programs.checkBlocks()
	p.nested = p.programs.nested()
	if c := p.config.Leak; c != nil && c.RequireGrowth {
		held, err := readKernelMemory()
		if p.trouble = errors.Join(p.trouble, err); err == nil {
			p.heap.Bytes = float64(held)
		}
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	p.books.reap(r.End)
	for target, l := range p.books.ledgers {
		in := memory.Interval{End: r.EndOf(target), Source: source, Period: int64(p.config.SampleBytes), Heap: p.heap}
		if l.Collect(r.For(target), in) > 0 {
			p.notices.About("withheld", target).Info("Some stacks hold more and more old kernel memory, but get no " +
				"leak verdict, because the kernel's memory as a whole does not grow to match")
		}
	}
	p.books.closeEnded(p.nobody)
	r.Health.LiveBlocks += int64(len(p.books.blocks))
	r.Health.Lost["live_blocks_full"] += p.books.untracked
	r.Health.Lost[profile.LossNested] = p.nested
	return p.trouble
}

// Close implements probe.Probe.
func (p *Probe) Close() { p.programs.close() }
