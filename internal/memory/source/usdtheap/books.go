package usdtheap

import (
	"github.com/ebpfprof/ebpfprof/internal/binary/usdt"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// maxWeight bounds what a target can claim for one block, so that sums stay in range.
const maxWeight = 1 << 44

// books turns the events of one process into its figures. It is used under the
// event lock.
//
// A sampler announces a free before the address can be reused, and an allocation
// before it returns. So the events of one address are in order.
type books struct {
	probe   *Probe
	process *process.Process
	ledger  *memory.Ledger
	blocks  *memory.Addresses
	// files has the provider of each file whose probes are used.
	files map[*process.Object]string
	// sampler is the preload library, whose frames are of no interest, or nil.
	sampler *process.Object
	heap    leak.Heap
	// placed is set once a file's probes are in place, broken if some could not be, and
	// heard by the first allocation.
	placed, broken, heard bool
	// blind is set while the probes are off.
	blind bool
}

func newBooks(p *Probe, target *process.Process) *books {
	return &books{
		probe:   p,
		process: target,
		ledger:  memory.New(memory.Config{Kind: profile.HeapUser, Leak: p.config.Leak, ShortLived: p.config.ShortLived}, p.env.Budget),
		blocks:  memory.NewAddresses(&p.pool),
		files:   map[*process.Object]string{},
		// Even a new process runs for a moment before its probes are in place.
		heap: leak.Heap{Late: true},
	}
}

// accept refuses a file that may announce the same blocks as one that it has accepted.
// Copies of one sampler can be inlined in several files, but two samplers are likely
// to be one above the other.
func (b *books) accept(o *process.Object, provider string) bool {
	if _, accepted := b.files[o]; accepted {
		return true
	}
	isPreload := o.ELF.Soname() == usdt.PreloadSoname
	for _, other := range b.files {
		if other != provider || isPreload || b.sampler != nil {
			return false
		}
	}
	if b.files[o] = provider; isPreload {
		b.sampler = o
	}
	return true
}

func (b *books) cell(s kernel.Sample) *memory.Cell {
	stacks := b.probe.env.Stacks
	resolved := stacks.Resolve(b.process, s, "heap", true)
	if b.sampler != nil {
		resolved = stack.TrimLeaf(resolved, b.sampler)
	}
	return b.ledger.Cell(resolved, stacks.Thread(s))
}

// weigh returns what a block stands for, which is at least itself. An empty block
// weighs as one of a byte would, but holds nothing.
func weigh(size, weighted uint64) leak.Amount {
	size = min(size, maxWeight)
	blocks := max(1, float64(min(weighted, maxWeight))/float64(max(size, 1)))
	return leak.Amount{Bytes: blocks * float64(size), Blocks: blocks}
}

func (b *books) allocate(s kernel.Sample) {
	// An earlier block at this address was freed in a way that has no probe.
	if old, ok := b.blocks.Take(s.Address); ok {
		b.ledger.Untrack(old.BlockID)
	}
	p, cell, amount := b.probe, b.cell(s), weigh(s.Size, s.Detail)
	cell.Allocated(amount)
	p.env.Journal.Allocated(b.process, profile.HeapUser, s, cell.Stack())
	b.heard = true
	b.blocks.Track(memory.Held{BlockID: memory.BlockID{Address: s.Address, Born: s.Time()}, Ledger: b.ledger}, cell, amount)
}

func (b *books) free(s kernel.Sample) {
	if old, ok := b.blocks.Take(s.Address); ok {
		size, _ := b.ledger.Free(old.BlockID, s.Time(), func() *memory.Cell {
			if s.Walk == bpf.SharedWalkWALK_NONE {
				return nil
			}
			return b.cell(s)
		})
		b.probe.env.Journal.Freed(b.process, profile.HeapUser, s.Address, size, s.Time())
	}
}

func (b *books) collect(r *probe.Report) {
	// Probes that never fire do not mean an empty heap.
	if !b.heard {
		b.probe.notices.About("silent", b.process).Info("A process has USDT heap probes, but has announced no block yet: " +
			"it allocates little, or another malloc comes before the preload library's")
		return
	}
	if c := b.probe.config.Leak; c != nil && c.RequireGrowth {
		if use, ok := b.process.MemoryUse(); ok {
			b.heap.Bytes = float64(use.Anonymous)
		}
	}
	in := memory.Interval{
		End: r.EndOf(b.process), Source: string(probe.HeapUSDT), Period: b.probe.config.Period, Heap: b.heap,
		NoInUse: b.blind, NoLeaks: b.blind,
	}
	if b.ledger.Collect(r.For(b.process), in) > 0 {
		b.probe.notices.About("withheld", b.process).Info("Some stacks hold more and more old blocks, but get no leak " +
			"verdict, because the process's memory does not grow to match")
	}
}

func (b *books) close() {
	b.blocks.Close()
	b.ledger.Close()
}
