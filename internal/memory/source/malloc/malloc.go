// Package malloc measures a heap by uprobes on the functions of its allocator. It traces every
// call while the budget allows, and otherwise samples them in windows.
package malloc

import (
	"errors"
	"slices"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/binary/usdt"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Probe is the source. It is an attach.Client.
type Probe struct {
	*attach.Placer
	env      memory.Env
	catalog  *catalog
	programs *programs
	closing  atomic.Bool

	// tracers has those of ended processes too, until their last Collect.
	tracers  map[*process.Process]*tracer
	failures map[string]int64
	trouble  error
	// unseen is the part of heap.libraries that has been neither mapped nor warned of.
	unseen  []string
	notices probe.Notices
	// lostBlocks counts the mappings and survivors for which there was no room.
	lostBlocks int64
}

var _ probe.EventHandler = (*Probe)(nil)

// Start loads the programs. They are attached to processes as those are selected.
func Start(env memory.Env) (probe.Probe, error) {
	c := &env.Config.Heap
	programs, err := loadPrograms(env.Env)
	if err != nil {
		return nil, err
	}
	p := &Probe{
		env:      env,
		catalog:  newCatalog(c.SymbolPrefixes, c.Mmap),
		programs: programs,
		tracers:  map[*process.Process]*tracer{},
		unseen:   slices.Clone(c.Libraries),
		failures: map[string]int64{},
		notices:  probe.Notices{Log: env.Log},
	}
	p.Placer = env.Uprobes.NewPlacer(p, attach.PlacerOptions{Wants: p.wants, NewTracer: p.newTracer})
	return p, nil
}

func (p *Probe) newTracer(s *attach.Session) attach.Tracer {
	t := &tracer{probe: p, process: s.Process(), session: s}
	p.tracers[t.process] = t
	return t
}

func (p *Probe) wants(_ *process.Process, o *process.Object) bool {
	p.unseen = slices.DeleteFunc(p.unseen, o.IsNamed)
	// The preload library only passes calls on to the allocator.
	return o.ELF.Soname() != usdt.PreloadSoname
}

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) {
	if p.env.SourceOf(target) == config.SourceUprobe {
		p.Placer.Update(target)
		return
	}
	// The process may have mapped a better source, which sees the same blocks.
	p.Remove(target)
	if t := p.tracers[target]; t != nil {
		if t.state != nil {
			t.state.discard()
		}
		t.state, t.dismissed = nil, true
		delete(p.tracers, target)
	}
}

// Remove implements process.Listener. The heap stays for the last Collect.
func (p *Probe) Remove(target *process.Process) {
	p.Placer.Remove(target)
	if t := p.tracers[target]; t != nil {
		t.leaveSlot()
	}
}

// Plan implements attach.Client.
func (p *Probe) Plan(o *process.Object, _ string) (attach.Plan, error) {
	pl, err := p.makePlan(o)
	if err != nil || len(pl.functions) == 0 {
		return attach.Plan{}, err
	}
	return attach.Plan{Detail: pl}, nil
}

// Placed implements attach.Client.
func (p *Probe) Placed(target *process.Process, o *process.Object, err error) {
	switch t := p.tracers[target]; {
	case errors.Is(err, errPlan):
		p.fail(t, "unsafe_allocator", err)
	case err != nil:
		p.fail(t, "attach_error", err)
	default:
		t.placed(o)
	}
}

// Interrupted implements attach.Client.
func (p *Probe) Interrupted(target *process.Process, _ attach.Interruption) {
	if t := p.tracers[target]; t != nil && t.state != nil {
		t.leaveSlot()
		t.state.restart()
	}
}

// Kinds implements probe.EventHandler.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{
		bpf.SharedEventKindEVENT_ALLOC, bpf.SharedEventKindEVENT_ALLOC_UNTRACKED, bpf.SharedEventKindEVENT_FREE,
		bpf.SharedEventKindEVENT_MAP, bpf.SharedEventKindEVENT_REMAP, bpf.SharedEventKindEVENT_UNMAP,
	}
}

// Handle implements probe.EventHandler.
func (p *Probe) Handle(from *process.Process, sample kernel.Sample) {
	switch t := p.tracers[from]; {
	case t == nil || t.state == nil:
	case t.state.windows != nil:
		t.state.windows.handle(sample)
	default:
		t.state.handle(sample)
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	p.Sync()
	for target, t := range p.tracers {
		t.collect(r)
		if target.Ended != 0 {
			delete(p.tracers, target)
		}
	}
	if len(p.unseen) > 0 && len(p.tracers) > 0 {
		p.env.Log.Warn("heap.libraries names a library that no selected process has loaded so far", zap.Strings("libraries", p.unseen))
		p.unseen = nil
	}
	profile.AddCounts(r.Health.FailedAttachments, p.failures)
	r.Health.Lost["live_blocks_full"] += p.lostBlocks
	trouble := p.trouble
	p.trouble = nil
	return trouble
}

// fail counts a process whose heap cannot be traced, or not all of it.
func (p *Probe) fail(t *tracer, reason string, err error) {
	t.explained = true
	p.failures[reason]++
	p.trouble = errors.New("some heaps cannot be traced; the log has the reasons")
	p.notices.About(reason, t.process).Warn("Cannot trace a heap", zap.Error(err))
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	p.closing.Store(true)
	p.Placer.Close()
	p.programs.close()
}
