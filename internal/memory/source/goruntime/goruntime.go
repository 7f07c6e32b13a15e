// Package goruntime profiles the heaps of Go programs, by reading the table that
// their runtime keeps. It attaches nothing.
package goruntime

import (
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/goheap"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// patience is how long one filesystem or process may hold up a round of reads.
const patience = 3 * time.Second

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
	runtimes map[*process.Object]*executable
	failures map[string]int64
	notices  probe.Notices

	// reading is held throughout a round of reads, and is taken before the event lock.
	reading sync.Mutex
	// waiter is what those reads go through.
	waiter *slowio.Waiter
}

// executable is a Go program's file. Only the holder of Probe.reading inspects it.
type executable struct {
	file    *elffile.File
	runtime *goheap.Runtime
	err     error
}

// inspect reads the file through w, until it has done so without a timeout.
func (e *executable) inspect(w *slowio.Waiter) (*goheap.Runtime, error) {
	if e.runtime == nil && e.err == nil {
		runtime, err := goheap.Inspect(e.file.Via(w))
		if w.Err() != nil {
			return nil, w.Err()
		}
		e.runtime, e.err = runtime, err
	}
	return e.runtime, e.err
}

// New returns a probe with no processes.
func New(env probe.Env, c Config) *Probe {
	return &Probe{
		env:      env,
		config:   c,
		heaps:    map[*process.Process]*heap{},
		runtimes: map[*process.Object]*executable{},
		waiter:   slowio.Patient(patience),
		failures: map[string]int64{},
		notices:  probe.Notices{Log: env.Log},
	}
}

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) {
	if p.heaps[target] != nil || p.env.HeapSource(target) != probe.HeapGo {
		return
	}
	if parent := p.heaps[target.CopyOf()]; parent != nil {
		p.follow(target, parent.executable, parent.bias)
		return
	}
	for object, mapping := range target.Objects() {
		address, ok := object.ELF.Address(mapping.Offset)
		if !ok || !object.IsProgram() || object.ELF.GoVersion() == "" {
			continue
		}
		if p.runtimes[object] == nil {
			p.runtimes[object] = &executable{file: object.ELF}
		}
		p.follow(target, p.runtimes[object], mapping.Start-address)
		return
	}
}

func (p *Probe) follow(target *process.Process, e *executable, bias uint64) {
	p.heaps[target] = &heap{
		probe:      p,
		process:    target,
		executable: e,
		bias:       bias,
		books:      books{config: &p.config, share: stack.Share{Budget: p.env.Budget}, sites: map[stack.Stack]*site{}},
		hasPast:    target.Origin != process.Executed,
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
	h.hasPast = true // A baseline is all that is read.
	return h.read(target.LiveThread())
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
	defer p.waiter.Renew()
	threads := map[*heap]int{}
	p.env.Do(func() {
		for target, h := range p.heaps {
			if target.Ended == 0 && wanted(h) {
				threads[h] = target.LiveThread()
			}
		}
	})
	for h, thread := range threads {
		p.waiter.Clear()
		if err := h.read(thread); err != nil {
			p.env.Do(func() { p.fail(h, err) })
		}
	}
}

// fail counts a process once, unless the cause is that it has gone. A timeout counts each time.
func (p *Probe) fail(h *heap, err error) {
	if errors.Is(err, slowio.ErrTimeout) {
		p.failures["go_slow"]++
		return
	}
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
