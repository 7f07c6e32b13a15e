// Package heap profiles the heaps of processes.
package heap

import (
	"errors"
	"fmt"
	"os"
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

// maxNotices bounds the record of what has been logged.
const maxNotices = 1024

// Config configures heap profiling.
type Config struct {
	// ForceUprobes puts uprobes on every selected process. Otherwise only the
	// processes that an include rule selects get them.
	ForceUprobes bool
	SampleBytes  uint64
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
	noticed  map[string]bool
	// lostRanges counts the mappings for which there was no room.
	lostRanges int64

	// attaching bounds how many sessions read files and attach at once.
	attaching chan struct{}
	// closing is closed by Close, which then waits for running.
	closing chan struct{}
	running sync.WaitGroup
}

// Start loads the programs. They are attached to processes as those are selected.
func Start(env probe.Env, c Config) (*Probe, error) {
	programs, err := loadPrograms(env.Kernel, &c)
	if err != nil {
		return nil, err
	}
	return &Probe{
		env:       env,
		config:    c,
		catalog:   newCatalog(c.SymbolPrefixes, c.Mmap),
		programs:  programs,
		sessions:  map[*process.Process]*session{},
		plans:     map[*process.Object]*plan{},
		failures:  map[string]int64{},
		noticed:   map[string]bool{},
		attaching: make(chan struct{}, 4),
		closing:   make(chan struct{}),
	}, nil
}

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) {
	if target.IsKernelThread() || target.PID() == os.Getpid() || !target.Included() && !p.config.ForceUprobes {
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
	}
}

// Handle implements probe.Probe.
func (p *Probe) Handle(from *process.Process, sample kernel.Sample) {
	if s := p.sessions[from]; s != nil && s.books != nil {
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
	profile.AddCounts(r.Health.FailedAttachments, p.failures)
	r.Health.Lost["live_blocks_full"] += p.lostRanges
	trouble := p.trouble
	p.trouble = nil
	return trouble
}

// fail counts a process whose heap cannot be traced, or not all of it.
func (p *Probe) fail(target *process.Process, reason string, err error) {
	p.failures[reason]++
	p.trouble = errors.New("some heaps cannot be traced; the log has the reasons")
	if p.firstTime(reason, target) {
		p.env.Log.Warn("Cannot trace a heap", append(describe(target), zap.Error(err))...)
	}
}

// firstTime reports whether a matter is new for the process's executable.
func (p *Probe) firstTime(matter string, target *process.Process) bool {
	key := fmt.Sprint(matter, 0, target.Details.ExecutablePath)
	if p.noticed[key] {
		return false
	}
	if len(p.noticed) >= maxNotices {
		clear(p.noticed)
	}
	p.noticed[key] = true
	return true
}

func describe(target *process.Process) []zap.Field {
	return []zap.Field{zap.Int("pid", target.PID()), zap.String("executable", target.Details.ExecutablePath)}
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	close(p.closing)
	p.running.Wait()
	p.programs.close()
}
