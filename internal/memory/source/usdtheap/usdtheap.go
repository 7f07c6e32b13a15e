// Package usdtheap profiles the heaps of processes that sample their own
// allocations, and announce them by USDT probes.
package usdtheap

import (
	"errors"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/binary/usdt"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Config configures the source. The rate of sampling is the target's to choose.
type Config struct {
	// Period only labels the profiles, since the probes do not tell their mean gap.
	Period int64
	// MaxSize is 0 for no limit.
	MinSize, MaxSize uint64
	// Leak and ShortLived are nil when they are off.
	Leak       *leak.Config
	ShortLived *memory.ShortLivedConfig
	// LiveBlocks is how many blocks can be tracked in all processes together.
	LiveBlocks int
}

// Probe implements probe.Probe.
type Probe struct {
	*attach.Placer
	env      probe.Env
	config   Config
	programs *programs

	books map[*process.Process]*books
	// files has nil for those without probes that can be used.
	files    map[*process.Object]*file
	waiter   *slowio.Waiter
	pool     memory.Pool
	failures int64
	trouble  error
	notices  probe.Notices
}

// New returns a probe that loads its program when the first process needs it.
func New(env probe.Env, c Config) *Probe {
	p := &Probe{
		env:      env,
		config:   c,
		programs: newPrograms(env.Kernel, c),
		books:    map[*process.Process]*books{},
		files:    map[*process.Object]*file{},
		waiter:   slowio.Hurried(),
		pool:     memory.Pool{Limit: c.LiveBlocks},
		notices:  probe.Notices{Log: env.Log},
	}
	p.Placer = env.Uprobes.NewPlacer(p, attach.PlacerOptions{Wants: p.wants})
	return p
}

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) {
	if p.env.HeapSource(target) != probe.HeapUSDT || target.Ended != 0 {
		return
	}
	if p.books[target] == nil {
		p.books[target] = newBooks(p, target)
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
	return f != nil && p.books[target].accept(o, f.Provider)
}

// Plan implements attach.Client.
func (p *Probe) Plan(o *process.Object, _ string) (plan attach.Plan, err error) {
	var f *file
	if p.env.Do(func() { f = p.files[o] }); f == nil {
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
	b := p.books[target]
	if err == nil {
		b.placed, b.blind = true, false
		return
	}
	// This file may free what another allocates.
	b.broken = true
	p.failures++
	p.trouble = errors.New("some USDT heap probes cannot be attached; the log has the reasons")
	p.notices.About("attach", target).Warn("Cannot attach to USDT heap probes", zap.Error(err))
}

// Interrupted implements attach.Client.
func (p *Probe) Interrupted(target *process.Process, _ attach.Interruption) {
	b := p.books[target]
	b.blocks.ForgetUntil(kernel.Now())
	b.blind = true
}

// Forget implements probe.Probe.
func (p *Probe) Forget(o *process.Object) {
	p.Placer.Forget(o)
	if f := p.files[o]; f != nil {
		p.programs.forget(f)
	}
	delete(p.files, o)
}

// Kinds implements probe.Probe.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{bpf.SharedEventKindEVENT_USDT_ALLOC, bpf.SharedEventKindEVENT_USDT_FREE}
}

// Handle implements probe.Probe.
func (p *Probe) Handle(from *process.Process, sample kernel.Sample) {
	switch b := p.books[from]; {
	case b == nil:
	case sample.Event.Kind == bpf.SharedEventKindEVENT_USDT_ALLOC:
		b.allocate(sample)
	default:
		b.free(sample)
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	p.Sync()
	p.waiter.Renew()
	for target, b := range p.books {
		b.blocks.ForgetUntil(p.env.Kernel.FreeLostAt(bpf.SharedFreeSourceFREES_OF_USDT, target.PID()))
		// A process can end before it is known to have its probes.
		if (b.placed || b.heard) && !b.broken {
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
	trouble := p.trouble
	p.trouble = nil
	return trouble
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	p.Placer.Close()
	p.programs.close()
}
