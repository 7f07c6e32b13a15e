// Package heap profiles the heaps of processes.
package heap

import (
	"errors"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/leak"
	"github.com/ebpfprof/ebpfprof/internal/ledger"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Config configures heap profiling.
type Config struct {
	// Source forces one source on every selected process, unless it is probe.HeapAuto.
	Source      probe.HeapSource
	SampleBytes uint64
	// MaxSize is 0 for no limit.
	MinSize, MaxSize uint64
	// MaxOverhead is a share of the target's CPU time, as in 0.02. It is 0 for
	// no limit.
	MaxOverhead               float64
	Libraries, SymbolPrefixes []string
	Mmap                      bool
	// Leak and ShortLived are nil when they are off.
	Leak       *leak.Config
	ShortLived *ledger.ShortLivedConfig
	// LiveBlocks is how many blocks can be tracked in all processes together.
	LiveBlocks int
}

// Probe implements probe.Probe.
type Probe struct {
	env      probe.Env
	config   Config
	catalog  *catalog
	programs *programs

	sessions map[*process.Process]*session
	plans    map[*process.Object]*plan
	failures map[string]int64
	trouble  error
	// unseen is the part of config.Libraries that has been neither mapped nor warned of.
	unseen  []string
	notices probe.Notices
	// lostBlocks counts the mappings and survivors for which there was no room.
	lostBlocks int64

	windowBudget, attachBudget hostBudget
	// attaching bounds how many sessions read files and attach at once.
	attaching chan struct{}
	// closing is closed by Close, which then waits for running.
	closing chan struct{}
	running sync.WaitGroup
}

// Start loads the programs. They are attached to processes as those are selected.
func Start(env probe.Env, c Config) (*Probe, error) {
	programs, err := loadPrograms(env, &c)
	if err != nil {
		return nil, err
	}
	p := &Probe{
		env:          env,
		config:       c,
		catalog:      newCatalog(c.SymbolPrefixes, c.Mmap),
		programs:     programs,
		sessions:     map[*process.Process]*session{},
		plans:        map[*process.Object]*plan{},
		unseen:       slices.Clone(c.Libraries),
		failures:     map[string]int64{},
		notices:      probe.Notices{Log: env.Log},
		windowBudget: newHostBudget(hostWindowShare, hostWindowBurst),
		attachBudget: newHostBudget(hostAttachShare, hostAttachBurst),
		attaching:    make(chan struct{}, 4),
		closing:      make(chan struct{}),
	}
	if c.MaxOverhead > 0 {
		p.running.Go(p.guard)
	}
	return p, nil
}

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) {
	if p.env.HeapSource(target) != probe.HeapUprobe {
		// The process may have mapped a better source, which sees the same blocks.
		if s := p.sessions[target]; s != nil {
			s.end()
			if s.books != nil {
				s.books.discard()
			}
			s.books, s.dismissed = nil, true
			delete(p.sessions, target)
		}
		return
	}
	if p.sessions[target] == nil {
		p.sessions[target] = p.startSession(target)
	}
	p.sessions[target].poke()
}

// Remove implements process.Listener.
func (p *Probe) Remove(target *process.Process) {
	if s := p.sessions[target]; s != nil {
		s.end()
	}
}

// Escaped implements process.Listener.
func (p *Probe) Escaped(parent, _ *process.Process) {
	if s := p.sessions[parent]; s != nil {
		signal(s.strays)
	}
}

// Forget implements probe.Probe.
func (p *Probe) Forget(o *process.Object) { delete(p.plans, o) }

// Settle implements probe.Probe.
func (p *Probe) Settle() {
	var waits []chan struct{}
	p.env.Do(func() {
		for _, s := range p.sessions {
			waits = append(waits, s.settled)
		}
	})
	for _, wait := range waits {
		<-wait
	}
}

// Kinds implements probe.Probe.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{
		bpf.SharedEventKindEVENT_ALLOC, bpf.SharedEventKindEVENT_ALLOC_UNTRACKED, bpf.SharedEventKindEVENT_FREE,
		bpf.SharedEventKindEVENT_MAP, bpf.SharedEventKindEVENT_REMAP, bpf.SharedEventKindEVENT_UNMAP,
		bpf.SharedEventKindEVENT_OVER_ALLOWANCE,
	}
}

// Handle implements probe.Probe.
func (p *Probe) Handle(from *process.Process, sample kernel.Sample) {
	switch s := p.sessions[from]; {
	case s == nil || s.books == nil:
	case sample.Event.Kind == bpf.SharedEventKindEVENT_OVER_ALLOWANCE:
		signal(s.alarm)
	case s.books.windows != nil:
		s.books.windows.handle(sample)
	default:
		s.books.handle(sample)
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	for target, s := range p.sessions {
		s.collect(r)
		if target.Ended != 0 {
			delete(p.sessions, target)
		}
	}
	if len(p.unseen) > 0 && len(p.sessions) > 0 {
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
func (p *Probe) fail(target *process.Process, reason string, err error) {
	p.failures[reason]++
	p.trouble = errors.New("some heaps cannot be traced; the log has the reasons")
	p.notices.About(reason, target).Warn("Cannot trace a heap", zap.Error(err))
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	close(p.closing)
	p.running.Wait()
	p.programs.close()
}
