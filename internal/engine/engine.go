// Package engine ties the receiver's parts together. It starts the probes (wiring.go), gives them
// their events (route.go), and turns their figures into a snapshot at the end of each interval
// (collect.go). docs/architecture.md follows one allocation through it.
package engine

import (
	"runtime"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/watch"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/probe/calls"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// minHeldBytes is the least room for events that wait for their process's files.
const minHeldBytes = 16 << 20

// settlePatience bounds the wait for files that answer, but slowly.
const settlePatience = 10 * time.Second

// Options is what only a Go program can set.
type Options struct {
	Log *zap.Logger
	// ListBlocks and ListEvents ask for the Blocks and Events of each process.
	ListBlocks, ListEvents bool
	// StallPatience is for how long uprobes stay on while no event is read. 0 is the default.
	StallPatience time.Duration
	// KernelProbes is as in calls.Start.
	KernelProbes []calls.KernelProbe
	// ScanRequests is read only if scans are on.
	ScanRequests <-chan profile.ScanRequest
	// Earlier is the state of the engine before this one, or nil.
	Earlier *State
	// ShowsLeaks is set if the caller tells its user of verdicts, so that the log need not.
	ShowsLeaks bool
	// CountsEveryEnd reports included processes however brief they are, so that nothing is taken to be known of them.
	CountsEveryEnd bool
	// DownloadPatience is how long Stop waits for debug files that are being downloaded.
	DownloadPatience time.Duration

	// readings is Earlier's.
	readings watch.Readings
}

// Engine is one receiver's profiler. Its methods are safe for concurrent use.
type Engine struct {
	// These do not change once Start has returned.
	env    memory.Env
	probes probes
	loop   loop
	early  chan struct{}

	// events is the event lock. collector is taken before it, and held throughout a collection.
	events    guarded[eventState]
	collector guarded[collector]
}

// guarded is a value that can be reached only with its lock.
type guarded[T any] struct {
	mu    sync.Mutex
	value T
}

func (g *guarded[T]) with(f func(*T)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f(&g.value)
}

// Start returns once the running processes that are selected are being profiled.
// If it fails, nothing stays attached. c is valid.
func Start(c config.Config, o Options) (*Engine, error) {
	c.Limits = c.ChooseLimits(runtime.NumCPU())
	e := &Engine{early: make(chan struct{}, 1)}
	if err := e.open(&c, &o); err != nil {
		e.closeProbes()
		e.collector.with(e.release)
		return nil, err
	}
	go e.loop.run(e)
	e.Settle()
	return e, nil
}

func (e *Engine) open(c *config.Config, o *Options) error {
	began := kernel.Now()
	k, err := kernel.Open(kernelOptions(c))
	if err != nil {
		return err
	}
	e.env.Kernel = k
	defer k.DoneLoading()
	warnOfGaps(o.Log)

	include := process.Compile(c.Include)
	tracker, err := process.Open(k, process.Options{
		Include: include, Exclude: process.Compile(c.Exclude),
		Prompt:     attachesPromptly(c) || c.Calls.Enabled(),
		HeldBytes:  max(minHeldBytes, 2*int(c.Limits.RingBytes)),
		FindsNames: c.ServiceNames == config.NamesAuto,
		NearlyMatches: func(pattern, startedAs, executable string) {
			o.Log.Warn("A rule's executable matches the name that a process was started by, but not the file behind it; match that, or use comm",
				zap.String("pattern", pattern), zap.String("started_as", startedAs), zap.String("executable", executable))
		},
	})
	if err != nil {
		return err
	}
	// Half of the cache is for stacks, a third for names and a sixth for unwind rules.
	cache := int64(c.Limits.CacheBytes)
	env := probe.Env{
		Config: c, Kernel: k, Log: o.Log, Do: e.Do, CollectEarly: e.askForEarly,
		Uprobes:    attach.New(attachOptions(c, k, o.Log, e.Do)),
		Stacks:     stack.NewResolver(k, stackOptions(c, k, o.Log)),
		StackLimit: stack.NewLimit(cache / 2),
	}
	heaps := memory.NewHeaps(memory.Options{
		Leak: c.Leak, ShortLived: c.ShortLived, StackLimit: env.StackLimit, Log: o.Log, JITOf: env.Stacks.JITOf,
		ListBlocks: o.ListBlocks, ListEvents: o.ListEvents,
	})
	e.env, e.loop = memory.Env{Env: env, Heaps: heaps}, newLoop(c, o)
	e.events.with(func(s *eventState) { *s = eventState{ring: k.Ring, tracker: tracker, resolver: env.Stacks} })
	e.collector.with(func(co *collector) {
		*co = newCollector(c, o.Log, cache/3, began)
		co.downloadPatience = o.DownloadPatience
		readings, restored := o.Earlier.split(o.Log)
		o.readings, co.leaks = readings, newLeaks(c, o, restored)
	})
	if err := e.probes.start(e.env, o); err != nil {
		return err
	}

	e.events.with(func(s *eventState) {
		s.routes = e.probes.routes()
		if err = tracker.Start(&e.probes); err != nil {
			return
		}
		for _, i := range tracker.Unmatched() {
			o.Log.Warn("An include rule matches no running process; it will take the first that does",
				zap.Int("rule", i), zap.Int("pid", include[i].PID), zap.Int("tid", include[i].TID))
		}
	})
	return err
}

func warnOfGaps(log *zap.Logger) {
	for _, gap := range kernel.CapabilityGaps() {
		log.Warn("Profiles may be incomplete without a capability", zap.String("capability", gap.Name), zap.String("needed_for", gap.Use))
	}
	if err := rootfs.Check(); err != nil {
		log.Warn("Debug files and perf maps of targets cannot be read", zap.Error(err))
	}
}

func attachOptions(c *config.Config, k *kernel.Kernel, log *zap.Logger, do func(func())) attach.Options {
	o := attach.Options{Kernel: k, Log: log, Do: do, ProbedProcesses: c.Limits.ProbedProcesses, Unlimited: hasNoBudget(c)}
	if c.Heap.Enabled && !o.Unlimited {
		o.MaxOverhead = float64(c.Heap.MaxOverheadPercent) / 100
	}
	return o
}

func hasNoBudget(c *config.Config) bool {
	return c.Heap.Enabled && c.Heap.MaxOverheadPercent == config.Unlimited
}

// Settle returns once the selected processes that have started by now are being profiled.
func (e *Engine) Settle() {
	// The first round looks at every process, which takes a while on a large host. A round may
	// have files opened in the background, which only a later round can probe.
	wasReading := e.settleOnce()
	for deadline := time.Now().Add(settlePatience); time.Now().Before(deadline); time.Sleep(longestPause) {
		reading := e.settleOnce()
		if !reading && !wasReading {
			return
		}
		wasReading = reading
	}
}

// settleOnce reports whether some files are still being read.
func (e *Engine) settleOnce() (reading bool) {
	e.Do(func() {})
	e.probes.settle()
	e.events.with(func(s *eventState) { reading = s.tracker.IsReading() })
	return reading
}

// Unavailable says what was asked for but cannot run on this host, and why.
func (e *Engine) Unavailable() error { return e.probes.unavailable }

// Kernel returns the maps and features that all probes share.
func (e *Engine) Kernel() *kernel.Kernel { return e.env.Kernel }

// closeProbes detaches and closes the probes. The event loop is not running.
func (e *Engine) closeProbes() {
	e.events.with(func(s *eventState) { s.routes = nil })
	e.probes.close()
	if e.env.Uprobes != nil {
		e.env.Uprobes.Close()
	}
}

// release undoes the rest of open, however far that got.
func (e *Engine) release(co *collector) {
	if co.symbolizer != nil {
		co.symbolizer.Close()
	}
	if co.downloads != nil {
		co.downloads.Close()
	}
	e.events.with(func(s *eventState) {
		if s.tracker != nil {
			s.tracker.Close()
		}
	})
	if e.env.Kernel != nil {
		e.env.Kernel.Close()
	}
}
