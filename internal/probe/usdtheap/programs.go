package usdtheap

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/usdt"
)

type objects struct {
	bpf.USDTObjects
	Multi *ebpf.Program `ebpf:"on_usdt_multi"`
}

// programs is the USDT object, loaded on first use. It is safe for concurrent use.
type programs struct {
	load       func() error
	loaded     atomic.Pointer[objects]
	attacher   *uprobe.Attacher
	lastCookie atomic.Uint64
}

// attachment is what attach made for one file.
type attachment struct{ frees, allocs []link.Link }

func newPrograms(k *kernel.Kernel, attacher *uprobe.Attacher, c Config) *programs {
	p := &programs{attacher: attacher}
	p.load = sync.OnceValue(func() error {
		spec, err := bpf.LoadUSDT()
		if err != nil {
			return err
		}
		uprobe.AddMultiCopy(spec, k.Features, bpf.USDTProgOnUsdt)
		k.AllocateOnDemand(spec.Maps[bpf.USDTMapUsdtSites])
		var o objects
		err = k.Load(spec, map[string]any{
			bpf.USDTVarMinSize:        c.MinSize,
			bpf.USDTVarMaxSize:        cmp.Or(c.MaxSize, math.MaxUint64),
			bpf.USDTVarWantFreeStacks: c.ShortLived != nil && c.ShortLived.ByFreeStack,
		}, &o)
		if err == nil {
			p.loaded.Store(&o)
		}
		return err
	})
	return p
}

// cookies returns the first of count new cookies.
func (p *programs) cookies(count int) uint64 { return p.lastCookie.Add(uint64(count)) - uint64(count) }

func operand(a usdt.Argument) bpf.USDTOperand {
	return bpf.USDTOperand{
		Constant: a.Constant, Base: uint8(a.Base), Index: uint8(a.Index), Scale: a.Scale,
		Shift: a.Shift, Bytes: a.Bytes, IsSigned: a.Signed, InMemory: a.InMemory,
	}
}

// attach puts a file's probes on a process. Even after an error, detach must follow.
func (p *programs) attach(f *file, id bpf.SharedProcessId, t uprobe.Target) (err error) {
	if err := p.load(); err != nil {
		return err
	}
	o := p.loaded.Load()
	var frees, allocs []uprobe.Site
	for i, s := range f.heap.Sites {
		site := uprobe.Site{Offset: s.Offset, Semaphore: s.Semaphore, Cookie: f.firstCookie + uint64(i)}
		entry := bpf.USDTUsdtSite{Process: id, Pointer: operand(s.Arguments[0])}
		if s.IsFree {
			entry.IsFree, frees = 1, append(frees, site)
		} else {
			entry.Size, entry.Weight, allocs = operand(s.Arguments[1]), operand(s.Arguments[2]), append(allocs, site)
		}
		if err := o.UsdtSites.Put(site.Cookie, &entry); err != nil {
			return fmt.Errorf("add to the table of %d USDT probes: %w", o.UsdtSites.MaxEntries(), err)
		}
	}
	// No allocation may be seen while its free would not be.
	program := uprobe.Program{Single: o.OnUsdt, Multi: o.Multi}
	if f.attachment.frees, err = p.attacher.Attach(t, f.object, program, frees); err == nil {
		f.attachment.allocs, err = p.attacher.Attach(t, f.object, program, allocs)
	}
	return err
}

func (p *programs) detach(f *file) {
	o := p.loaded.Load()
	if o == nil {
		return
	}
	// Without its entry a probe is silent at once, and the frees are the last to go.
	for i := len(f.heap.Sites) - 1; i >= 0; i-- {
		_ = o.UsdtSites.Delete(f.firstCookie + uint64(i))
	}
	p.attacher.Detach(append(f.attachment.allocs, f.attachment.frees...))
	f.attachment = attachment{}
}

// lastLoss returns when a free of the file last went unreported, or 0.
func (p *programs) lastLoss(f *file) (at kernel.Time) {
	o := p.loaded.Load()
	for i, s := range f.heap.Sites {
		var entry bpf.USDTUsdtSite
		if o != nil && s.IsFree && o.UsdtSites.Lookup(f.firstCookie+uint64(i), &entry) == nil {
			at = max(at, kernel.Time(entry.LostAt))
		}
	}
	return at
}

func (p *programs) close() {
	if o := p.loaded.Load(); o != nil {
		_ = errors.Join(o.Close(), o.Multi.Close())
	}
}
