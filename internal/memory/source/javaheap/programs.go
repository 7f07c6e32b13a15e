package javaheap

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/hotspot"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/probe"
)

var errStripped = errors.New("its libjvm.so has no symbol table")

type objects struct {
	bpf.JavaHeapObjects
	Multi *ebpf.Program `ebpf:"on_java_allocation_multi"`
}

// programs is the BPF object, loaded on first use. It is safe for concurrent use.
type programs struct {
	load func() error
	// isStepped is set if the kernel has to step the probed instructions. The first file decides their cost.
	isStepped atomic.Bool
	loaded    atomic.Pointer[objects]
	measuring sync.WaitGroup
}

func newPrograms(env probe.Env) *programs {
	p := &programs{}
	p.load = sync.OnceValue(func() error {
		spec, err := bpf.LoadJavaHeap()
		if err != nil {
			return err
		}
		meters, err := env.Uprobes.Load()
		if err != nil {
			return err
		}
		uprobe.AddMultiCopy(spec, env.Kernel.Features, bpf.JavaHeapProgOnJavaAllocation)
		env.Kernel.AllocateOnDemand(spec.Maps[bpf.JavaHeapMapJavaHeaps])
		costs, done, _ := env.Uprobes.Attacher().Measure() // Typical costs will do.
		p.measuring.Go(done)
		var o objects
		err = env.Kernel.LoadWith(spec, map[string]any{
			bpf.JavaHeapVarSampleBytes: uint64(env.Config.Heap.SampleBytes),
			bpf.JavaHeapVarTrapNs:      uint64(costs.Of(uprobe.Point{Stepped: p.isStepped.Load()})),
			bpf.JavaHeapVarHasBudget:   env.Config.Heap.MaxOverheadPercent != config.Unlimited,
		}, meters, &o)
		if err == nil {
			p.loaded.Store(&o)
		}
		return err
	})
	return p
}

func (p *programs) plan(f *elffile.File) (attach.Plan, error) {
	allocators, err := hotspot.Allocators(f)
	if err != nil {
		return attach.Plan{}, err
	} else if len(allocators) == 0 {
		return attach.Plan{}, errStripped
	}
	const allFour, maxStack = 0b1111, 255 * 8
	var sites []uprobe.Site
	code := uprobe.NewCode(f)
	for _, a := range allocators {
		at := code.Entry(a.Address, allFour, maxStack)
		// This is a struct java_site.
		cookie := uint64(at.Argument(a.Class)) | uint64(at.Argument(a.Weight))<<8 | uint64(at.Argument(a.Size))<<16 | at.StackBytes/8<<24
		site, err := uprobe.SiteAt(f, at, cookie)
		if err != nil {
			return attach.Plan{}, err
		}
		if sites = append(sites, site); at.Stepped {
			p.isStepped.Store(true)
		}
	}
	if err := p.load(); err != nil {
		return attach.Plan{}, err
	}
	o := p.loaded.Load()
	return attach.Plan{Stages: []attach.Stage{{Program: uprobe.Program{Single: o.OnJavaAllocation, Multi: o.Multi}, Sites: sites}}}, nil
}

func incomeOf(share float64) uint32 { return uint32(min(share, 64) * (1 << 20)) }

// begin has the program sample a process, for a share of one core.
func (p *programs) begin(id bpf.SharedProcessId, meter uint32, share float64) error {
	return p.loaded.Load().JavaHeaps.Put(&id, &bpf.JavaHeapJavaHeap{Income: incomeOf(share), Meter: meter})
}

// allow changes the share.
func (p *programs) allow(id bpf.SharedProcessId, share float64) {
	var h bpf.JavaHeapJavaHeap
	// An income of 0 says that the process is over its budget, and that an event is on its way.
	if heaps := p.loaded.Load().JavaHeaps; heaps.Lookup(&id, &h) == nil && h.Income != 0 {
		h.Income = incomeOf(share)
		_ = heaps.Update(&id, &h, ebpf.UpdateExist)
	}
}

func (p *programs) forget(id bpf.SharedProcessId) {
	if o := p.loaded.Load(); o != nil {
		_ = o.JavaHeaps.Delete(&id)
	}
}

func (p *programs) close() {
	p.measuring.Wait()
	if o := p.loaded.Load(); o != nil {
		_ = errors.Join(o.Close(), o.Multi.Close())
	}
}
