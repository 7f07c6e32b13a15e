// Package kernelheap samples the kernel's own allocations. docs/kernel-heap.md
// says what counts, and how frees that no program sees are made up for.
package kernelheap

import (
	"errors"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// source labels the profiles.
const source = "kmem"

// Probe is the source.
type Probe struct {
	env       memory.Env
	functions functions
	programs  *programs
	live      *liveBlocks
	// nobody is nil unless the whole host is covered.
	nobody *process.Process

	// Prepare leaves these for Collect.
	totals  leak.Totals
	nested  int64
	trouble error
}

var _ interface {
	probe.EventHandler
	probe.StackPreparer
	probe.Updater
	probe.Preparer
	probe.Sweeper
} = (*Probe)(nil)

// Start begins measuring. Its error names what the kernel lacks.
func Start(env memory.Env) (probe.Probe, error) {
	p := &Probe{env: env, totals: leak.Totals{Late: true}}
	host, err := readLayout()
	if err != nil {
		return nil, err
	}
	if p.functions, err = readFunctions(); err != nil {
		return nil, err
	}
	if p.programs, err = startPrograms(env.Kernel, env.Config, host); err != nil {
		return nil, err
	}
	// An allocation can hold a lock that an interrupt on another CPU is waiting for.
	if v := env.Kernel.Features.Version; stack.CanLockUp(v) {
		env.Log.Warn("Kernel heap profiles have no user frames, because reading them can lock up this kernel: "+
			"upgrade to 6.1.36, 6.3.10 or later", zap.Stringer("kernel", v))
	}
	p.live = newLiveBlocks(env, p.programs.table)
	if coversWholeHost(env.Config) {
		p.nobody = process.Nobody()
		p.live.of(p.nobody)
	}
	return p, nil
}

// coversWholeHost reports whether allocations outside any process count too.
func coversWholeHost(c *config.Config) bool { return len(c.Include) == 0 }

// Update gives a process that was asked for its gauges, even if they stay at zero.
func (p *Probe) Update(target *process.Process) {
	if target.Included() {
		p.live.of(target)
	}
}

// Kinds implements probe.EventHandler.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{bpf.SharedEventKindEVENT_KERNEL_ALLOC}
}

// PrepareStack implements probe.StackPreparer.
func (p *Probe) PrepareStack(from *process.Process, s kernel.Sample) error {
	return p.env.Stacks.Prepare(from, s, kernel.Payload[bpf.SharedKernelAllocation](s).Detail.AtCall)
}

// Handle implements probe.EventHandler. from is nil if no selected process made the block.
func (p *Probe) Handle(from *process.Process, s kernel.Sample) {
	made := kernel.Payload[bpf.SharedKernelAllocation](s)
	detail := made.Detail
	b := block{BlockID: memory.BlockID{Address: made.Address, Born: s.Time()}, slot: detail.Slot}
	if s.Event.Process.Pid == 0 {
		from = p.nobody
	}
	s.Kernel = p.functions.withoutTracing(s.Kernel)
	// A slab's objects are counted as they are handed out.
	if from == nil || detail.IsPage && p.functions.makesSlab(s.Kernel) {
		p.programs.table.vacate(b)
		return
	}
	// What the allocator needs for a new slab belongs to the slab, and not to the stack that asked.
	b.exempt = detail.Reclaimable || p.functions.staysInTimeWait(s.Kernel) || p.functions.makesSlab(s.Kernel)
	if p.nobody != nil {
		b.kernelPart = p.kernelPart(from, s)
	}
	b.heap = p.live.of(from)
	site := b.heap.Site(p.env.Stacks.Resolve(from, s, "kernel_heap", detail.AtCall), p.env.Stacks.Thread(s))
	amount := weigh(made.Size, detail.Points, uint64(p.env.Config.KernelHeap.SampleBytes))
	b.heap.Allocate(b.BlockID, made.Size, site, amount)
	p.live.track(b, site, amount)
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

// weigh returns what a block stands for. points is how many of BPF's randomly chosen bytes
// fell within it, and 0 for a block that was certain to be taken.
func weigh(size uint64, points uint8, sampleBytes uint64) leak.Amount {
	return memory.Weigh(size, sampleBytes).Times(float64(max(points, 1)))
}

// Prepare implements probe.Preparer.
func (p *Probe) Prepare() {
	p.trouble = p.programs.checkBlocks()
	p.nested = p.programs.nested()
	if p.env.Config.Leak.NeedsVerdict() {
		held, err := readKernelMemory()
		p.trouble = errors.Join(p.trouble, err)
		if err == nil {
			p.totals.Memory.Used = float64(held)
		}
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	p.live.reap(r.End)
	for _, heap := range p.live.heaps {
		heap.Status = memory.Status{Source: source, Period: int64(p.env.Config.KernelHeap.SampleBytes), Totals: p.totals}
	}
	r.Health.Lost[profile.LossNested] = p.nested
	return p.trouble
}

// Sweep implements probe.Sweeper.
func (p *Probe) Sweep(h *profile.Health) {
	h.LiveBlocks += p.live.dropEnded(p.nobody)
	h.Lost["live_blocks_full"] += p.live.untracked
}

// Close implements probe.Probe.
func (p *Probe) Close() { p.programs.close() }
