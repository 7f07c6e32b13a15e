// Package goruntime profiles the heaps of Go programs, by reading the table that
// their runtime keeps. It attaches nothing.
package goruntime

import (
	"errors"
	"sync"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/goheap"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Config configures the source. The rate of sampling is the target's to choose.
type Config struct {
	// MaxSize is 0 for no limit.
	MinSize, MaxSize uint64
	// Leak is nil when it is off.
	Leak       *leak.Config
	StackDepth int
}

// Probe implements probe.Probe and probe.Preparer.
type Probe struct {
	probe.Passive
	env    probe.Env
	config Config

	heaps    map[*process.Process]*heap
	runtimes map[*process.Object]inspection
	failures map[string]int64
	notices  probe.Notices

	// reading is held throughout a round of reads, and is taken before the event lock.
	reading sync.Mutex
}

// inspection looks at an executable the first time that it is called.
type inspection func() (*goheap.Runtime, error)

// New returns a probe with no processes.
func New(env probe.Env, c Config) *Probe {
	return &Probe{
		env:      env,
		config:   c,
		heaps:    map[*process.Process]*heap{},
		runtimes: map[*process.Object]inspection{},
		failures: map[string]int64{},
		notices:  probe.Notices{Log: env.Log},
	}
}

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) {
	if p.heaps[target] != nil || p.env.HeapSource(target) != probe.HeapGo {
		return
	}
	for object, mapping := range target.Objects() {
		address, ok := object.ELF.Address(mapping.Offset)
		if !ok || !object.IsProgram() || object.ELF.GoVersion() == "" {
			continue
		}
		if p.runtimes[object] == nil {
			p.runtimes[object] = sync.OnceValues(func() (*goheap.Runtime, error) { return goheap.Inspect(object.ELF) })
		}
		p.heaps[target] = &heap{
			probe:   p,
			process: target,
			inspect: p.runtimes[object],
			bias:    mapping.Start - address,
			books:   books{config: &p.config, share: stack.Share{Budget: p.env.Budget}, sites: map[stack.Stack]*site{}},
			hasPast: target.Origin != process.Executed,
		}
		return
	}
}

// Check returns why the heap of a Go program cannot be read, or nil.
func Check(target *process.Process) error {
	p := New(probe.Env{HeapSource: func(*process.Process) probe.HeapSource { return probe.HeapGo }}, Config{})
	p.Update(target)
	h := p.heaps[target]
	if h == nil {
		return errors.New("its executable is not mapped")
	}
	runtime, err := h.inspect()
	if err == nil {
		_, err = runtime.NewReader(h.bias).Read(goheap.Process(target.LiveThread()))
	}
	return err
}

// Forget implements probe.Probe.
func (p *Probe) Forget(o *process.Object) { delete(p.runtimes, o) }

// Settle takes the baseline of the processes that were running already.
func (p *Probe) Settle() { p.readAll(func(h *heap) bool { return h.hasPast }) }

// Prepare implements probe.Preparer.
func (p *Probe) Prepare() { p.readAll(func(*heap) bool { return true }) }

func (p *Probe) readAll(wanted func(*heap) bool) {
	p.reading.Lock()
	defer p.reading.Unlock()
	threads := map[*heap]int{}
	p.env.Do(func() {
		for target, h := range p.heaps {
			if target.Ended == 0 && wanted(h) {
				threads[h] = target.LiveThread()
			}
		}
	})
	for h, thread := range threads {
		if err := h.read(goheap.Process(thread)); err != nil {
			p.env.Do(func() { p.fail(h, err) })
		}
	}
}

// fail counts a process once, unless the cause is that it has gone.
func (p *Probe) fail(h *heap, err error) {
	if h.failed || !h.process.IsCurrent() || !h.process.IsAlive() {
		return
	}
	h.failed = true
	reason, level := "go_unreadable", zap.WarnLevel
	if errors.Is(err, goheap.ErrSamplingOff) {
		reason, level = "go_sampling_off", zap.InfoLevel
	} else if errors.Is(err, goheap.ErrUnknownLayout) {
		reason, level = "go_unknown_layout", zap.InfoLevel
	} else if errors.Is(err, goheap.ErrTooLarge) {
		reason = "go_too_large"
	}
	if h.process.Included() {
		level = zap.WarnLevel
	}
	p.failures[reason]++
	p.notices.About(reason, h.process).Log(level, "No heap profile for a Go program", zap.Error(err))
}

// Kinds implements probe.Probe.
func (*Probe) Kinds() []bpf.SharedEventKind { return nil }

// Handle implements probe.Probe.
func (*Probe) Handle(*process.Process, kernel.Sample) {}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	for target, h := range p.heaps {
		if h.figures != nil {
			figures := r.For(target)
			figures.Profiles = append(figures.Profiles, h.figures.Profiles...)
			figures.Metrics = append(figures.Metrics, h.figures.Metrics...)
			h.figures = nil
		}
		if target.Ended != 0 {
			h.books.share.ReleaseAll()
			delete(p.heaps, target)
		}
	}
	profile.AddCounts(r.Health.FailedAttachments, p.failures)
	return nil
}

// Close implements probe.Probe.
func (*Probe) Close() {}
