package usdtheap

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/binary/usdt"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

type objects struct {
	bpf.USDTObjects
	Multi *ebpf.Program `ebpf:"on_usdt_multi"`
}

// programs is the USDT object, loaded on first use. It is safe for concurrent use, but
// for newFile, which needs the event lock.
type programs struct {
	load     func() error
	loaded   atomic.Pointer[objects]
	nextSite uint32
}

func newPrograms(k *kernel.Kernel, c *config.Config) *programs {
	p := &programs{}
	p.load = sync.OnceValue(func() error {
		spec, err := bpf.LoadUSDT()
		if err != nil {
			return err
		}
		uprobe.AddMultiCopy(spec, k.Features, bpf.USDTProgOnUsdt)
		k.AllocateOnDemand(spec.Maps[bpf.USDTMapUsdtSites])
		var o objects
		least, most := c.Heap.Sizes()
		err = k.Load(spec, map[string]any{
			bpf.USDTVarMinSize:        least,
			bpf.USDTVarMaxSize:        most,
			bpf.USDTVarWantFreeStacks: c.ShortLived.ByFreeStack(),
		}, &o)
		if err == nil {
			p.loaded.Store(&o)
		}
		return err
	})
	return p
}

// file is one file's probes, which its processes share.
type file struct {
	*usdt.Heap
	// firstSite is the number of the first in the kernel's table, and the rest follow.
	firstSite uint32
}

func (p *programs) newFile(heap *usdt.Heap) *file {
	f := &file{heap, p.nextSite}
	p.nextSite += uint32(len(heap.Sites))
	return f
}

func operand(a usdt.Argument) bpf.USDTOperand {
	return bpf.USDTOperand{
		Constant: a.Constant, Base: uint8(a.Base), Index: uint8(a.Index), Scale: a.Scale,
		Shift: a.Shift, Bytes: a.Bytes, IsSigned: a.Signed, InMemory: a.InMemory,
	}
}

// plan tells the kernel of a file's probes, until forget.
func (p *programs) plan(f *file) (attach.Plan, error) {
	if err := p.load(); err != nil {
		return attach.Plan{}, err
	}
	o := p.loaded.Load()
	var frees, allocs []uprobe.Site
	for i, s := range f.Sites {
		number := f.firstSite + uint32(i)
		site := uprobe.Site{Offset: s.Offset, Semaphore: s.Semaphore, Cookie: uint64(number)}
		entry := bpf.USDTUsdtSite{Pointer: operand(s.Arguments[0])}
		if s.IsFree {
			entry.IsFree, frees = 1, append(frees, site)
		} else {
			entry.Size, entry.Weight, allocs = operand(s.Arguments[1]), operand(s.Arguments[2]), append(allocs, site)
		}
		if err := o.UsdtSites.Put(number, &entry); err != nil {
			return attach.Plan{}, fmt.Errorf("add to the table of %d USDT probes: %w", o.UsdtSites.MaxEntries(), err)
		}
	}
	// No allocation may be seen while its free would not be.
	program := uprobe.Program{Single: o.OnUsdt, Multi: o.Multi}
	return attach.Plan{Stages: []attach.Stage{{Program: program, Sites: frees}, {Program: program, Sites: allocs}}}, nil
}

func (p *programs) forget(f *file) {
	if o := p.loaded.Load(); o != nil {
		for i := range f.Sites {
			_ = o.UsdtSites.Delete(f.firstSite + uint32(i))
		}
	}
}

func (p *programs) close() {
	if o := p.loaded.Load(); o != nil {
		_ = errors.Join(o.Close(), o.Multi.Close())
	}
}
