package malloc

import (
	"errors"
	"sync"

	"github.com/cilium/ebpf"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/probe"
)

// programs is the loaded heap object.
type programs struct {
	objects struct {
		bpf.HeapObjects
		Multi  *ebpf.Program `ebpf:"on_probe_multi"`
		Paired *ebpf.Program `ebpf:"on_probe_paired"`
	}
	threadExit kernel.Links
	table      *table
	measuring  sync.WaitGroup
}

func loadPrograms(env probe.Env) (_ *programs, err error) {
	k, c := env.Kernel, env.Config
	spec, err := bpf.LoadHeap()
	if err != nil {
		return nil, err
	}
	uprobe.AddMultiCopy(spec, k.Features, bpf.HeapProgOnProbe)
	uprobe.AddPairedCopy(spec, k.Features, bpf.HeapProgOnProbe)
	spec.Maps[bpf.HeapMapLiveBlocks].MaxEntries = uint32(c.Limits.LiveBlocks)
	k.AllocateOnDemand(spec.Maps[bpf.HeapMapLiveBlocks])
	knobs := bpf.HeapHeapKnobs{SampleBytes: uint64(c.Heap.SampleBytes), LiveBlocks: int64(c.Limits.LiveBlocks)}
	knobs.MinSize, knobs.MaxSize = c.Heap.Sizes()
	if c.ShortLived.ByFreeStack() {
		knobs.FreeStackWithin = uint64(c.ShortLived.MaxLifetime)
	}

	meters, err := env.Uprobes.Load()
	if err != nil {
		return nil, err
	}
	p := &programs{}
	costs, done, err := env.Uprobes.Attacher().Measure()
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
	constants := map[string]any{bpf.HeapVarHeapSettings: knobs, bpf.HeapVarPairsCalls: k.Features.UprobeSessions}
	if err := k.LoadWith(spec, constants, meters, &p.objects); err != nil {
		return nil, err
	}
	if p.table, err = newTable(&p.objects.HeapMaps, costs.Emulated); err != nil {
		return nil, err
	}
	return p, p.threadExit.AttachTracing(p.objects.OnThreadExit)
}

// stages returns probes for the given heap and file. pairs lets one link serve an entry and its return.
func (p *programs) stages(probes []probeSite, slot uint16, file uint8, pairs bool) []attach.Stage {
	plain := attach.Stage{Program: uprobe.Program{Single: p.objects.OnProbe, Multi: p.objects.Multi}}
	returns, paired := plain, attach.Stage{Program: uprobe.Program{Paired: p.objects.Paired}}
	returns.Program.OnReturn = true
	for _, probe := range probes {
		site, returned := probe.withCookie(slot, file), probe.site.Shape == bpf.HeapShapeSHAPE_RETURNED
		switch isPaired := pairs && probe.pairable; {
		case isPaired && returned: // Its entry's link serves it.
		case isPaired:
			paired.Sites = append(paired.Sites, site)
		case returned:
			returns.Sites = append(returns.Sites, site)
		default:
			plain.Sites = append(plain.Sites, site)
		}
	}
	return []attach.Stage{plain, returns, paired}
}

func (p *programs) close() {
	p.measuring.Wait()
	p.threadExit.Close()
	if p.table != nil {
		p.table.heaps.Close()
	}
	_ = errors.Join(p.objects.Close(), p.objects.Multi.Close(), p.objects.Paired.Close())
}
