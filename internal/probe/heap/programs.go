package heap

import (
	"errors"
	"math"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
)

// programs is the loaded heap object.
type programs struct {
	objects struct {
		bpf.HeapObjects
		MultiEntry             *ebpf.Program `ebpf:"on_entry_multi"`
		MultiReturn            *ebpf.Program `ebpf:"on_return_multi"`
		MultiReturnInstruction *ebpf.Program `ebpf:"on_return_instruction_multi"`
	}
	attacher   *uprobe.Attacher
	threadExit link.Link
	table      *table
}

func loadPrograms(k *kernel.Kernel, c *Config) (_ *programs, err error) {
	spec, err := bpf.LoadHeap()
	if err != nil {
		return nil, err
	}
	uprobe.AddMultiCopies(spec, k.Features, bpf.HeapProgOnEntry, bpf.HeapProgOnReturn, bpf.HeapProgOnReturnInstruction)
	spec.Maps[bpf.HeapMapLiveBlocks].MaxEntries = uint32(c.LiveBlocks)
	k.AllocateOnDemand(spec.Maps[bpf.HeapMapLiveBlocks])
	knobs := bpf.HeapHeapKnobs{SampleBytes: c.SampleBytes, MinSize: c.MinSize, MaxSize: c.MaxSize, LiveBlocks: int64(c.LiveBlocks)}
	if c.MaxSize == 0 {
		knobs.MaxSize = math.MaxUint64
	}
	if c.ShortLived != nil && c.ShortLived.ByFreeStack {
		knobs.FreeStackWithin = uint64(c.ShortLived.MaxLifetime)
	}

	p := &programs{attacher: uprobe.NewAttacher(k.Features)}
	if err := k.Load(spec, map[string]any{bpf.HeapVarHeapSettings: knobs}, &p.objects); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if p.table, err = newTable(&p.objects.HeapMaps); err != nil {
		return nil, err
	}
	p.threadExit, err = link.AttachTracing(link.TracingOptions{Program: p.objects.OnThreadExit})
	return p, kernel.Explain("attach to the exit of threads", err)
}

// attach puts a plan's probes on a process. It returns the links that it made,
// even with an error.
func (p *programs) attach(t uprobe.Target, pl *plan, slot uint16, file uint8) (links []link.Link, err error) {
	o := &p.objects
	add := func(object *process.Object, program uprobe.Program, sites []uprobe.Site) {
		if err == nil {
			var made []link.Link
			made, err = p.attacher.Attach(t, object, program, sites)
			links = append(links, made...)
		}
	}
	add(pl.object, uprobe.Program{Single: o.OnReturnInstruction, Multi: o.MultiReturnInstruction}, pl.returns)
	add(pl.object, uprobe.Program{Single: o.OnReturn, Multi: o.MultiReturn, OnReturn: true}, pl.hijacks)
	add(pl.object, uprobe.Program{Single: o.OnEntry, Multi: o.MultiEntry}, pl.entrySites(slot, file))
	return links, err
}

func (p *programs) close() {
	if p.threadExit != nil {
		_ = p.threadExit.Close()
	}
	if p.table != nil {
		p.table.heaps.Close()
	}
	o := &p.objects
	_ = errors.Join(o.Close(), o.MultiEntry.Close(), o.MultiReturn.Close(), o.MultiReturnInstruction.Close())
}
