package heap

import (
	"errors"
	"math"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
)

// programs is the loaded heap object.
type programs struct {
	objects struct {
		bpf.HeapObjects
		Multi *ebpf.Program `ebpf:"on_probe_multi"`
	}
	attacher   *uprobe.Attacher
	threadExit link.Link
	table      *table
	measuring  sync.WaitGroup
}

func loadPrograms(k *kernel.Kernel, c *Config, log *zap.Logger) (_ *programs, err error) {
	spec, err := bpf.LoadHeap()
	if err != nil {
		return nil, err
	}
	uprobe.AddMultiCopies(spec, k.Features, bpf.HeapProgOnProbe)
	spec.Maps[bpf.HeapMapLiveBlocks].MaxEntries = uint32(c.LiveBlocks)
	k.AllocateOnDemand(spec.Maps[bpf.HeapMapLiveBlocks])
	knobs := bpf.HeapHeapKnobs{SampleBytes: c.SampleBytes, MinSize: c.MinSize, MaxSize: c.MaxSize, LiveBlocks: int64(c.LiveBlocks)}
	if c.MaxSize == 0 {
		knobs.MaxSize = math.MaxUint64
	}
	if c.ShortLived != nil && c.ShortLived.ByFreeStack {
		knobs.FreeStackWithin = uint64(c.ShortLived.MaxLifetime)
	}

	p := &programs{attacher: uprobe.NewBoundedAttacher(k)}
	costs, done, err := p.attacher.Measure()
	if err != nil {
		log.Warn("Cannot measure what a probe costs on this host, so the budget starts from typical figures", zap.Error(err))
	}
	p.measuring.Go(done)
	knobs.StepNs = uint64(costs.Stepped - costs.Emulated)
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if err := k.Load(spec, map[string]any{bpf.HeapVarHeapSettings: knobs}, &p.objects); err != nil {
		return nil, err
	}
	if p.table, err = newTable(&p.objects.HeapMaps, costs.Emulated); err != nil {
		return nil, err
	}
	p.threadExit, err = link.AttachTracing(link.TracingOptions{Program: p.objects.OnThreadExit})
	return p, kernel.Explain("attach to the exit of threads", err)
}

// attach puts probes on a process, for the given heap and file. If it fails, none
// of them stay.
func (p *programs) attach(t uprobe.Target, o *process.Object, probes []probeSite, slot uint16, file uint8) ([]link.Link, error) {
	var returnProbes, others []uprobe.Site
	for _, probe := range probes {
		if probe.site.Shape == bpf.HeapShapeSHAPE_RETURNED {
			returnProbes = append(returnProbes, probe.withCookie(slot, file))
		} else {
			others = append(others, probe.withCookie(slot, file))
		}
	}
	program := uprobe.Program{Single: p.objects.OnProbe, Multi: p.objects.Multi}
	links, err := p.attacher.Attach(t, o, program, others)
	if err == nil {
		program.OnReturn = true
		var more []link.Link
		more, err = p.attacher.Attach(t, o, program, returnProbes)
		links = append(links, more...)
	}
	if err != nil {
		p.attacher.Detach(links)
		return nil, err
	}
	return links, nil
}

func (p *programs) close() {
	p.measuring.Wait()
	if p.threadExit != nil {
		_ = p.threadExit.Close()
	}
	if p.table != nil {
		p.table.heaps.Close()
	}
	_ = errors.Join(p.objects.Close(), p.objects.Multi.Close())
}
