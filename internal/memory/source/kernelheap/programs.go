package kernelheap

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// programs is the BPF object and its attachments.
type programs struct {
	objects struct {
		bpf.KernelHeapObjects
		Globals *ebpf.Map `ebpf:".bss"`
	}
	mapped *kernel.Array[bpf.KernelHeapBucket]
	table  table
	links  kernel.Links
}

// hook is a program and its tracepoint.
type hook struct {
	tracepoint string
	program    *ebpf.Program
}

func startPrograms(k *kernel.Kernel, c *config.Config, host layout) (_ *programs, err error) {
	spec, err := bpf.LoadKernelHeap()
	if err != nil {
		return nil, err
	}
	buckets := bucketsFor(c.Limits.LiveBlocks)
	spec.Maps[bpf.KernelHeapMapBuckets].MaxEntries = buckets
	knobs := bpf.KernelHeapKernelHeapKnobs{
		SampleBytes:  uint64(c.KernelHeap.SampleBytes),
		BucketMask:   buckets - 1,
		PageShift:    uint32(bits.TrailingZeros(uint(os.Getpagesize()))),
		Collector:    uint32(os.Getpid()),
		SizeArgument: host.sizeArgument,
		WholeHost:    coversWholeHost(c),
		UserStacks:   !stack.CanLockUp(k.Features.Version),
	}
	p := &programs{}
	o := &p.objects
	if err := k.Load(spec, map[string]any{bpf.KernelHeapVarHeapSettings: knobs, bpf.KernelHeapVarInterrupts: host.interrupts}, o); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if p.mapped, err = kernel.MapArray[bpf.KernelHeapBucket](o.Buckets); err != nil {
		return nil, err
	}
	p.table = p.mapped.Items
	if err := p.findDirectMap(host, spec.Variables[bpf.KernelHeapVarDirectMap]); err != nil {
		return nil, err
	}

	// No allocation may be seen while its free would not be.
	hooks := []hook{{"kfree", o.OnKfree}, {"kmem_cache_free", o.OnCacheFree}, {"mm_page_free", o.OnPageFree}, {"mm_page_alloc", o.OnPageAlloc}}
	for _, name := range host.sized {
		hooks = append(hooks, hook{name, o.OnKmalloc})
	}
	if !slices.Contains(host.sized, "kmem_cache_alloc") {
		hooks = append(hooks, hook{"kmem_cache_alloc", o.OnCacheAlloc})
	}
	return p, p.attach(hooks...)
}

func (p *programs) attach(hooks ...hook) error {
	for _, h := range hooks {
		l, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: h.tracepoint, Program: h.program})
		if err != nil {
			return kernel.Explain("attach to the tracepoint kmem:"+h.tracepoint, err)
		}
		p.links = append(p.links, l)
	}
	return nil
}

// findDirectMap causes large kmallocs, each of which the programs see as a page and
// as an address, until two at different addresses agree on how those are related.
func (p *programs) findDirectMap(host layout, found *ebpf.VariableSpec) error {
	defer p.links.Close()
	hooks := []hook{{"mm_page_alloc", p.objects.LearnPage}}
	for _, name := range host.kmallocs() {
		hooks = append(hooks, hook{name, p.objects.LearnAddress})
	}
	if err := p.attach(hooks...); err != nil {
		return err
	}
	// To read a sysctl, the kernel allocates a buffer of the size of the reader's.
	const sysctl = "/proc/sys/kernel/ostype"
	fd, err := unix.Open(sysctl, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", sysctl, err)
	}
	defer unix.Close(fd)
	for try := range 100 {
		// Different sizes are unlikely to get the same address.
		_, _ = unix.Pread(fd, make([]byte, (3+try%2*4)*os.Getpagesize()), 0)
		globals, err := p.objects.Globals.LookupBytes(uint32(0))
		if err != nil || kernel.As[bpf.KernelHeapAnchor](globals[found.Offset:]).Confirmed != 0 {
			return err
		}
	}
	return errors.New("cannot find the pages of this kernel's addresses: that needs the SLUB allocator and CONFIG_SPARSEMEM_VMEMMAP")
}

// checkBlocks ends the blocks whose pages show that they are gone.
func (p *programs) checkBlocks() error {
	for first := 0; first < len(p.table); {
		checked, err := p.objects.CheckBuckets.Run(&ebpf.RunOptions{Context: uint64(first)})
		if err != nil {
			return kernel.Explain("check the kernel's live blocks", err)
		}
		first += int(checked)
	}
	return nil
}

// nested returns how often a program was not run because it was running already.
func (p *programs) nested() int64 {
	o := &p.objects
	return kernel.RecursionMisses(o.OnKmalloc, o.OnCacheAlloc, o.OnPageAlloc, o.OnKfree, o.OnCacheFree, o.OnPageFree)
}

func (p *programs) close() {
	p.links.Close()
	p.mapped.Close()
	_ = errors.Join(p.objects.Close(), p.objects.Globals.Close())
}
