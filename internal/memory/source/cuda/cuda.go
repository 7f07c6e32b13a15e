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
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

var errNoLibrary = errors.New("cuda has nothing to probe: no selected process has mapped a file with the symbols of " +
	"CUDA's runtime or driver; it begins when one does")

// Config configures the probe.
type Config struct {
	// Leak is nil when leaks are not looked for.
	Leak *leak.Config
	// LiveBlocks is how many blocks can be tracked in all processes together.
	LiveBlocks int
}

// Probe implements probe.Probe.
type Probe struct {
	*attach.Placer
	env       probe.Env
	config    Config
	functions map[string]function
	objects   struct {
		bpf.CUDAObjects
		Multi *ebpf.Program `ebpf:"on_cuda_multi"`
	}

	books    map[*process.Process]*books
	pool     memory.Pool
	failures int64
	// found is set once any process has had CUDA, and missed once every file has been searched.
	found, missed bool
	notices       probe.Notices
}

// Start loads the program. It is attached to processes as they map CUDA's functions.
func Start(env probe.Env, c Config) (probe.Probe, error) {
	if _, err := env.Uprobes.Load(); err != nil {
		return nil, err
	}
	spec, err := bpf.LoadCUDA()
	if err != nil {
		return nil, err
	}
	uprobe.AddMultiCopy(spec, env.Kernel.Features, bpf.CUDAProgOnCuda)
	p := &Probe{env: env, config: c, functions: catalog(), books: map[*process.Process]*books{}, notices: probe.Notices{Log: env.Log}}
	if err := env.Kernel.Load(spec, nil, &p.objects); err != nil {
		return nil, err
	}
	p.pool.Limit = c.LiveBlocks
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

func (p *Probe) booksOf(target *process.Process) *books {
	if p.books[target] == nil {
		p.books[target] = newBooks(p, target)
	}
	return p.books[target]
}

// Placed implements attach.Client.
func (p *Probe) Placed(target *process.Process, _ *process.Object, err error) {
	b := p.booksOf(target)
	if p.found = true; err == nil {
		b.placed, b.blind = true, false
		return
	}
	// This file may free what another allocates.
	b.broken = true
	p.failures++
	p.notices.About("attach", target).Warn("Cannot trace the CUDA calls of a process", zap.Error(err))
}

// Interrupted implements attach.Client.
func (p *Probe) Interrupted(target *process.Process, _ attach.Interruption) {
	if b := p.books[target]; b != nil {
		b.blocks.ForgetUntil(kernel.Now())
		b.blind = true
	}
}

// Kinds implements probe.Probe.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{
		bpf.SharedEventKindEVENT_CUDA_ALLOC, bpf.SharedEventKindEVENT_CUDA_FREE,
		bpf.SharedEventKindEVENT_CUDA_RESET, bpf.SharedEventKindEVENT_CUDA_COPY,
	}
}

// Handle implements probe.Probe.
func (p *Probe) Handle(from *process.Process, s kernel.Sample) {
	b := p.booksOf(from)
	b.placed = true
	switch s.Event.Kind {
	case bpf.SharedEventKindEVENT_CUDA_ALLOC:
		b.allocate(s)
	case bpf.SharedEventKindEVENT_CUDA_FREE:
		b.free(s)
	case bpf.SharedEventKindEVENT_CUDA_RESET:
		b.blocks.ForgetUntil(kernel.Time(s.Detail))
	default:
		b.copy(s)
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) (trouble error) {
	p.Sync()
	for target, b := range p.books {
		b.blocks.ForgetUntil(p.env.Kernel.FreeLostAt(bpf.SharedFreeSourceFREES_OF_CUDA, target.PID()))
		if b.broken {
			trouble = errors.New("the CUDA calls of some processes cannot be traced; the log has the reasons")
		} else if b.placed {
			b.collect(r)
		}
		if target.Ended != 0 {
			b.close()
			delete(p.books, target)
		}
	}
	p.pool.Account(r.Health)
	if p.failures > 0 {
		profile.AddCounts(r.Health.FailedAttachments, map[string]int64{"attach_error": p.failures})
	}
	if p.missed = p.missed || !p.Busy(); p.missed && !p.found {
		return errNoLibrary
	}
	return trouble
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	p.Placer.Close()
	_ = errors.Join(p.objects.Close(), p.objects.Multi.Close())
}
