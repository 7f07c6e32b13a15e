// Package cuda records every allocation, free and copy that a process makes through
// CUDA's runtime or driver.
package cuda

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

var errNoLibrary = errors.New("cuda has nothing to probe: no selected process has mapped a file with the symbols of " +
	"CUDA's runtime or driver; it begins when one does")

// Probe is the source. It is an attach.Client.
type Probe struct {
	*attach.Placer
	env       memory.Env
	functions map[string]function
	objects   struct {
		bpf.CUDAObjects
		Multi *ebpf.Program `ebpf:"on_cuda_multi"`
	}

	states   map[*process.Process]*heapState
	pool     memory.Pool
	failures int64
	// found is set once any process has had CUDA, and missed once every file has been searched.
	found, missed bool
	notices       probe.Notices
}

var _ probe.EventHandler = (*Probe)(nil)

// Start loads the program. It is attached to processes as they map CUDA's functions.
func Start(env memory.Env) (probe.Probe, error) {
	if _, err := env.Uprobes.Load(); err != nil {
		return nil, err
	}
	spec, err := bpf.LoadCUDA()
	if err != nil {
		return nil, err
	}
	uprobe.AddMultiCopy(spec, env.Kernel.Features, bpf.CUDAProgOnCuda)
	p := &Probe{env: env, functions: catalog(), states: map[*process.Process]*heapState{}, notices: probe.Notices{Log: env.Log}}
	if err := env.Kernel.Load(spec, nil, &p.objects); err != nil {
		return nil, err
	}
	p.pool.Limit = env.Config.Limits.LiveBlocks
	p.Placer = env.Uprobes.NewPlacer(p, attach.PlacerOptions{})
	return p, nil
}

// Plan implements attach.Client.
func (p *Probe) Plan(o *process.Object, _ string) (attach.Plan, error) {
	mayHijack := p.env.Kernel.Features.ReturnProbes
	s, err := findSites(o.ELF, p.functions, mayHijack)
	if err != nil {
		return attach.Plan{}, fmt.Errorf("probe the CUDA functions in %q: %w", o.Path, err)
	}
	if len(s.releases)+len(s.others) == 0 {
		return attach.Plan{}, nil
	}
	entries := uprobe.Program{Single: p.objects.OnCuda, Multi: p.objects.Multi}
	ends := entries
	ends.OnReturn = mayHijack
	return attach.Plan{Stages: []attach.Stage{
		{Program: ends, Sites: s.ends}, {Program: entries, Sites: s.releases}, {Program: entries, Sites: s.others},
	}}, nil
}

func (p *Probe) stateOf(target *process.Process) *heapState {
	if p.states[target] == nil {
		p.states[target] = newHeapState(p, target)
	}
	return p.states[target]
}

// Placed implements attach.Client.
func (p *Probe) Placed(target *process.Process, _ *process.Object, err error) {
	h := p.stateOf(target)
	p.found = true
	if err == nil {
		h.placed, h.missesFrees = true, false
		return
	}
	// This file may free what another allocates.
	h.broken = true
	p.failures++
	p.notices.About("attach", target).Warn("Cannot trace the CUDA calls of a process", zap.Error(err))
}

// Interrupted implements attach.Client.
func (p *Probe) Interrupted(target *process.Process, _ attach.Interruption) {
	if h := p.states[target]; h != nil {
		h.blocks.ForgetUntil(kernel.Now())
		h.missesFrees = true
	}
}

// Kinds implements probe.EventHandler.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{
		bpf.SharedEventKindEVENT_CUDA_ALLOC, bpf.SharedEventKindEVENT_CUDA_FREE,
		bpf.SharedEventKindEVENT_CUDA_RESET, bpf.SharedEventKindEVENT_CUDA_COPY,
	}
}

// Handle implements probe.EventHandler.
func (p *Probe) Handle(from *process.Process, s kernel.Sample) {
	h := p.stateOf(from)
	h.placed = true
	switch s.Event.Kind {
	case bpf.SharedEventKindEVENT_CUDA_ALLOC:
		h.allocate(s)
	case bpf.SharedEventKindEVENT_CUDA_FREE:
		h.free(s)
	case bpf.SharedEventKindEVENT_CUDA_RESET:
		h.blocks.FreeUntil(kernel.Time(kernel.Payload[bpf.SharedCudaFree](s).Began))
	default:
		h.copy(s)
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) (trouble error) {
	p.Sync()
	for target, h := range p.states {
		h.blocks.ForgetUntil(p.env.Kernel.FreeLostAt(bpf.SharedFreeSourceFREES_OF_CUDA, target.PID()))
		if h.broken {
			trouble = errors.New("the CUDA calls of some processes cannot be traced; the log has the reasons")
		}
		h.collect(r)
		if target.Ended != 0 {
			h.blocks.Close()
			delete(p.states, target)
		}
	}
	r.Health.Lost["live_blocks_full"] += p.pool.Untracked()
	if p.failures > 0 {
		profile.AddCounts(r.Health.FailedAttachments, map[string]int64{"attach_error": p.failures})
	}
	p.missed = p.missed || !p.Busy()
	if p.missed && !p.found {
		return errNoLibrary
	}
	return trouble
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	p.Placer.Close()
	_ = errors.Join(p.objects.Close(), p.objects.Multi.Close())
}
