// Package engine starts the probes, routes their events, and collects
// snapshots.
package engine

import (
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack"
	"github.com/ebpfprof/ebpfprof/internal/stack/symbolize"
)

const (
	// busyPatience is how long Collect waits for a record whose writer was preempted.
	busyPatience = 200 * time.Millisecond
	// minHeldBytes is the least room for events that wait for their process's files.
	minHeldBytes = 16 << 20
)

// Profiler is one receiver's engine. Collect and Stop may be called from any
// goroutine.
type Profiler struct {
	log    *zap.Logger
	kernel *kernel.Kernel
	loop

	// events is the event lock. It guards the fields below it and all that they own.
	events   sync.Mutex
	tracker  *process.Tracker
	resolver *stack.Resolver
	budget   *stack.Budget
	probes   probes
	routes   map[bpf.SharedEventKind]probe.Probe
	trouble  error
	// journal is nil unless events are listed.
	journal    *probe.Journal
	listBlocks bool
	// unavailable says which probes this host cannot run, and why.
	unavailable error
	// drained is the time up to which all events have been handled.
	drained kernel.Time

	// collecting is held throughout a collection, and guards the fields below it.
	collecting sync.Mutex
	symbolizer *symbolize.Symbolizer
	// transients is nil if every process keeps its pid.
	transients    *transients
	intervalStart kernel.Time
	lostBefore    map[string]int64
	closed        bool
}

// Start returns once the running processes that are selected are being profiled.
// If it fails, nothing stays attached.
func Start(c Config, log *zap.Logger) (*Profiler, error) {
	p := &Profiler{log: log, loop: newLoop(), intervalStart: kernel.Now()}
	if err := p.open(&c); err != nil {
		p.shutProbes()
		p.release()
		return nil, err
	}
	go p.run()
	p.do(func() {})
	for _, started := range p.probes {
		started.Settle()
	}
	return p, nil
}

func (p *Profiler) open(c *Config) (err error) {
	limits := c.limits()
	options := kernel.Options{RingBytes: limits.RingBytes, StackDepth: limits.StackDepth, StackBytes: limits.StackBytes}
	options.Uprobes, options.USDT = c.attachesPromptly(), c.Heap != nil && c.Heap.Source != probe.HeapGo
	options.Tracepoints = c.OffCPU != nil || c.KernelHeap != nil
	if p.kernel, err = kernel.Open(options); err != nil {
		return err
	}
	defer p.kernel.DoneLoading()
	for _, gap := range kernel.CapabilityGaps() {
		p.log.Warn("Profiles may be incomplete without a capability", zap.String("capability", gap.Name), zap.String("needed_for", gap.Use))
	}
	if err := rootfs.Check(); err != nil {
		p.log.Warn("Debug files and perf maps of targets cannot be read", zap.Error(err))
	}
	tracking := process.Options{Include: c.Include, Exclude: c.Exclude, Prompt: c.attachesPromptly() || c.Calls != nil}
	tracking.HeldBytes = max(minHeldBytes, 2*limits.RingBytes)
	if p.tracker, err = process.Open(p.kernel, tracking); err != nil {
		return err
	}
	cache := int64(limits.CacheBytes)
	p.budget = stack.NewBudget(cache / 2)
	p.symbolizer = symbolize.New(symbolize.Options{DebugDirectories: c.DebugDirectories, CacheBytes: cache / 3})
	p.resolver = stack.NewResolver(p.kernel, stack.Options{Depth: limits.StackDepth, CacheBytes: cache / 6, PerThread: c.PerThread})
	if len(c.Include) == 0 {
		p.transients = &transients{totals: map[transientKey]*transientTotals{}}
	}
	if p.listBlocks = c.ListBlocks; c.ListEvents {
		p.journal = &probe.Journal{}
	}
	if err := p.startProbes(c, limits); err != nil {
		return err
	}

	p.events.Lock()
	defer p.events.Unlock()
	if err := p.tracker.Start(p.probes); err != nil {
		return err
	}
	for _, i := range p.tracker.Unmatched() {
		p.log.Warn("An include rule matches no running process; it will take the first that does",
			zap.Int("rule", i), zap.Int("pid", c.Include[i].PID), zap.Int("tid", c.Include[i].TID))
	}
	return nil
}

// release undoes the rest of open.
func (p *Profiler) release() {
	if p.symbolizer != nil {
		p.symbolizer.Close()
	}
	if p.tracker != nil {
		p.tracker.Close()
	}
	if p.kernel != nil {
		p.kernel.Close()
	}
}
