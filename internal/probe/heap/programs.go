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
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
)

// programs is the loaded heap object.
type programs struct {
	objects struct {
		bpf.HeapObjects
		Multi  *ebpf.Program `ebpf:"on_probe_multi"`
		Paired *ebpf.Program `ebpf:"on_probe_paired"`
	}
	attacher   *uprobe.Attacher
	threadExit kernel.Links
	table      *table
	measuring  sync.WaitGroup
}

func loadPrograms(env probe.Env, c *Config) (_ *programs, err error) {
	k := env.Kernel
	spec, err := bpf.LoadHeap()
	if err != nil {
		return nil, err
	}
	uprobe.AddMultiCopy(spec, k.Features, bpf.HeapProgOnProbe)
	uprobe.AddPairedCopy(spec, k.Features, bpf.HeapProgOnProbe)
	spec.Maps[bpf.HeapMapLiveBlocks].MaxEntries = uint32(c.LiveBlocks)
	k.AllocateOnDemand(spec.Maps[bpf.HeapMapLiveBlocks])
	knobs := bpf.HeapHeapKnobs{SampleBytes: c.SampleBytes, MinSize: c.MinSize, MaxSize: c.MaxSize, LiveBlocks: int64(c.LiveBlocks)}
	if c.MaxSize == 0 {
		knobs.MaxSize = math.MaxUint64
	}
	if c.ShortLived != nil && c.ShortLived.ByFreeStack {
		knobs.FreeStackWithin = uint64(c.ShortLived.MaxLifetime)
	}

	// The budget depends on how soon probes come off.
	p := &programs{attacher: env.Uprobes.Apart()}
	costs, done, err := p.attacher.Measure()
	if err != nil {
		env.Log.Warn("Cannot measure what a probe costs on this host, so the budget starts from typical figures", zap.Error(err))
	}
	p.measuring.Go(done)
	knobs.StepNs = uint64(costs.Stepped - costs.Emulated)
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if err := k.Load(spec, map[string]any{bpf.HeapVarHeapSettings: knobs, bpf.HeapVarPairsCalls: k.Features.UprobeSessions}, &p.objects); err != nil {
		return nil, err
	}
	if p.table, err = newTable(&p.objects.HeapMaps, costs.Emulated); err != nil {
		return nil, err
	}
	return p, p.threadExit.AttachTracing(p.objects.OnThreadExit)
}

// attach puts probes on a process, for the given heap and file. If it fails, none
// of them stay.
func (p *programs) attach(t uprobe.Target, o *process.Object, probes []probeSite, slot uint16, file uint8) ([]link.Link, error) {
	var plain, returns, paired []uprobe.Site
	for _, probe := range probes {
		site, returned := probe.withCookie(slot, file), probe.site.Shape == bpf.HeapShapeSHAPE_RETURNED
		switch pairs := probe.pairable && p.attacher.CanPair(t); {
		case pairs && returned: // Its entry's link serves it.
		case pairs:
			paired = append(paired, site)
		case returned:
			returns = append(returns, site)
		default:
			plain = append(plain, site)
		}
	}
	program := uprobe.Program{Single: p.objects.OnProbe, Multi: p.objects.Multi}
	links, err := p.attacher.Attach(t, o, program, plain)
	var more []link.Link
	if program.OnReturn = true; err == nil {
		more, err = p.attacher.Attach(t, o, program, returns)
		links = append(links, more...)
	}
	if err == nil {
		more, err = p.attacher.AttachPaired(t, o, p.objects.Paired, paired)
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
	p.threadExit.Close()
	if p.table != nil {
		p.table.heaps.Close()
	}
	_ = errors.Join(p.objects.Close(), p.objects.Multi.Close(), p.objects.Paired.Close())
}
