// Package usdtheap profiles the heaps of processes that sample their own
// allocations, and announce them by USDT probes.
package usdtheap

import (
	"errors"
	"sync"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/leak"
	"github.com/ebpfprof/ebpfprof/internal/ledger"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/usdt"
)

// Config configures the source. The rate of sampling is the target's to choose.
type Config struct {
	// Period only labels the profiles, since the probes do not tell their mean gap.
	Period int64
	// MaxSize is 0 for no limit.
	MinSize, MaxSize uint64
	// Leak and ShortLived are nil when they are off.
	Leak       *leak.Config
	ShortLived *ledger.ShortLivedConfig
	// LiveBlocks is how many blocks can be tracked in all processes together.
	LiveBlocks int
}

// Probe implements probe.Probe.
type Probe struct {
	probe.Passive
	env      probe.Env
	config   Config
	programs *programs

	sessions map[*process.Process]*session
	// heaps has nil for the files without probes that can be used.
	heaps map[*process.Object]*usdt.Heap
	// live counts the blocks of all sessions, and untracked those that found no room.
	live      int
	untracked int64
	// lostFrees is the kernel's count as of the last Collect.
	lostFrees uint64
	failures  int64
	trouble   error
	notices   probe.Notices

	running sync.WaitGroup
}

// New returns a probe that loads its program when the first process needs it.
func New(env probe.Env, c Config) *Probe {
	return &Probe{
		env:      env,
		config:   c,
		programs: newPrograms(env.Kernel, env.Uprobes, c),
		sessions: map[*process.Process]*session{},
		heaps:    map[*process.Object]*usdt.Heap{},
		notices:  probe.Notices{Log: env.Log},
	}
}

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) {
	if p.env.HeapSource(target) != probe.HeapUSDT || !target.IsCurrent() {
		return
	}
	s := p.sessions[target]
	if s == nil {
		s = newSession(p, target)
		p.sessions[target] = s
	}
	s.follow(target.LiveThread())
	for object := range target.Objects() {
		heap, known := p.heaps[object]
		if !known {
			heap, _ = usdt.FindHeap(object.ELF) // The chooser has reported any error.
			p.heaps[object] = heap
		}
		if heap != nil {
			s.add(object, heap)
		}
	}
}

// Remove implements process.Listener.
func (p *Probe) Remove(target *process.Process) {
	if s := p.sessions[target]; s != nil {
		s.end()
	}
}

// Forget implements probe.Probe.
func (p *Probe) Forget(o *process.Object) { delete(p.heaps, o) }

// Settle implements probe.Probe.
func (p *Probe) Settle() {
	var waits []<-chan struct{}
	p.env.Do(func() {
		for _, s := range p.sessions {
			waits = append(waits, s.work.Idle())
		}
	})
	for _, idle := range waits {
		<-idle
	}
}

// Kinds implements probe.Probe.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{bpf.SharedEventKindEVENT_USDT_ALLOC, bpf.SharedEventKindEVENT_USDT_FREE}
}

// Handle implements probe.Probe.
func (p *Probe) Handle(from *process.Process, sample kernel.Sample) {
	switch s := p.sessions[from]; {
	case s == nil:
	case sample.Event.Kind == bpf.SharedEventKindEVENT_USDT_ALLOC:
		s.books.allocate(sample)
	default:
		s.books.free(sample)
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	lost := p.env.Kernel.Lost(bpf.SharedLossLOSS_FREE)
	for target, s := range p.sessions {
		if lost != p.lostFrees {
			s.mend()
		}
		if s.attached && !s.broken {
			s.books.collect(r)
		}
		if target.Ended != 0 {
			s.books.close()
			delete(p.sessions, target)
		}
	}
	p.lostFrees = lost
	r.Health.LiveBlocks += int64(p.live)
	r.Health.Lost["live_blocks_full"] += p.untracked
	if p.failures > 0 {
		profile.AddCounts(r.Health.FailedAttachments, map[string]int64{"attach_error": p.failures})
	}
	trouble := p.trouble
	p.trouble = nil
	return trouble
}

// fail reports an error, unless its cause is that the process has gone.
func (p *Probe) fail(target *process.Process, err error) {
	if target.IsCurrent() && target.IsAlive() {
		p.failures++
		p.trouble = errors.New("some USDT heap probes cannot be attached; the log has the reasons")
		p.notices.About("attach", target).Warn("Cannot attach to USDT heap probes", zap.Error(err))
	}
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	p.env.Do(func() {
		for _, s := range p.sessions {
			s.end()
		}
	})
	p.running.Wait()
	p.programs.close()
}
