// Package usdtheap profiles the heaps of processes that sample their own
// allocations, and announce them by USDT probes.
package usdtheap

import (
	"errors"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/usdt"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Probe is the source. It is an attach.Client.
type Probe struct {
	*attach.Placer
	env      memory.Env
	programs *programs

	states map[*process.Process]*heapState
	// files has nil for those without probes that can be used.
	files    map[*process.Object]*file
	waiter   *slowio.Waiter
	pool     memory.Pool
	failures int64
	trouble  error
	notices  probe.Notices
}

var _ probe.EventHandler = (*Probe)(nil)

// Detect implements source.Candidate's function of that name.
func Detect(f *elffile.File, _ bool) (bool, error) {
	heap, err := usdt.FindHeap(f)
	return heap != nil, err
}

// Start returns a source that loads its program when the first process needs it.
func Start(env memory.Env) (probe.Probe, error) {
	p := &Probe{
		env:      env,
		programs: newPrograms(env.Kernel, env.Config),
		states:   map[*process.Process]*heapState{},
		files:    map[*process.Object]*file{},
		waiter:   slowio.NonBlocking(),
		pool:     memory.Pool{Limit: env.Config.Limits.LiveBlocks},
		notices:  probe.Notices{Log: env.Log},
	}
	p.Placer = env.Uprobes.NewPlacer(p, attach.PlacerOptions{Wants: p.wants})
	return p, nil
}

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) {
	if p.env.SourceOf(target) != config.SourceUSDT || target.Ended != 0 {
		return
	}
	if p.states[target] == nil {
		p.states[target] = newHeapState(p, target)
	}
	p.Placer.Update(target)
}

func (p *Probe) wants(target *process.Process, o *process.Object) bool {
	f, known := p.files[o]
	if !known {
		// The chooser has reported any error.
		p.waiter.Clear()
		heap, _ := usdt.FindHeap(o.ELF.Via(p.waiter))
		if err := p.waiter.Err(); err != nil {
			_ = target.Postpone(err)
			return false
		}
		if heap != nil {
			f = p.programs.newFile(heap)
		}
		p.files[o] = f
	}
	return f != nil && p.states[target].accept(o, f.Provider)
}

// Plan implements attach.Client.
func (p *Probe) Plan(o *process.Object, _ string) (plan attach.Plan, err error) {
	var f *file
	p.env.Do(func() { f = p.files[o] })
	if f == nil {
		return plan, nil
	}
	plan, err = p.programs.plan(f)
	p.env.Do(func() {
		// The file may have been closed meanwhile, and a full table may have room later.
		if p.files[o] != f || err != nil {
			p.programs.forget(f)
			p.Replan(o)
		}
	})
	return plan, err
}

// Placed implements attach.Client.
func (p *Probe) Placed(target *process.Process, _ *process.Object, err error) {
	h := p.states[target]
	if err == nil {
		h.placed, h.missesFrees = true, false
		return
	}
	// This file may free what another allocates.
	h.broken = true
	p.failures++
	p.trouble = errors.New("some USDT heap probes cannot be attached; the log has the reasons")
	p.notices.About("attach", target).Warn("Cannot attach to USDT heap probes", zap.Error(err))
}

// Interrupted implements attach.Client.
func (p *Probe) Interrupted(target *process.Process, _ attach.Interruption) {
	h := p.states[target]
	h.blocks.ForgetUntil(kernel.Now())
	h.missesFrees = true
}

// Forget implements probe.Forgetter.
func (p *Probe) Forget(o *process.Object) {
	p.Placer.Forget(o)
	if f := p.files[o]; f != nil {
		p.programs.forget(f)
	}
	delete(p.files, o)
}

// Kinds implements probe.EventHandler.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{bpf.SharedEventKindEVENT_USDT_ALLOC, bpf.SharedEventKindEVENT_USDT_FREE}
}

// Handle implements probe.EventHandler.
func (p *Probe) Handle(from *process.Process, sample kernel.Sample) {
	switch h := p.states[from]; {
	case h == nil:
	case sample.Event.Kind == bpf.SharedEventKindEVENT_USDT_ALLOC:
		h.allocate(sample)
	default:
		h.free(sample)
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	p.Sync()
	p.waiter.Renew()
	for target, h := range p.states {
		h.blocks.ForgetUntil(p.env.Kernel.FreeLostAt(bpf.SharedFreeSourceFREES_OF_USDT, target.PID()))
		h.setStatus()
		if target.Ended != 0 {
			h.blocks.Close()
			delete(p.states, target)
		}
	}
	r.Health.Lost["live_blocks_full"] += p.pool.Untracked()
	if p.failures > 0 {
		profile.AddCounts(r.Health.FailedAttachments, map[string]int64{"attach_error": p.failures})
	}
	trouble := p.trouble
	p.trouble = nil
	return trouble
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	p.Placer.Close()
	p.programs.close()
}
