// Package goruntime profiles the heaps of Go programs, by reading the table that
// their runtime keeps, and finds goroutines that pile up. It attaches nothing.
package goruntime

import (
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/goheap"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// patience is how long one filesystem or process may hold up a round of reads.
const patience = 3 * time.Second

// Probe is the source. The rate of sampling is the target's to choose.
type Probe struct {
	env memory.Env

	programs map[*process.Process]*program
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

var _ interface {
	probe.Updater
	probe.Forgetter
	probe.Settler
	probe.Preparer
	probe.Summarizer
} = (*Probe)(nil)

// Detect implements source.Candidate's function of that name.
func Detect(f *elffile.File, isProgram bool) (bool, error) {
	return isProgram && f.GoVersion() != "", nil
}

// Start returns a source with no processes.
func Start(env memory.Env) (probe.Probe, error) { return newProbe(env), nil }

func newProbe(env memory.Env) *Probe {
	return &Probe{
		env:      env,
		programs: map[*process.Process]*program{},
		runtimes: map[*process.Object]*executable{},
		waiter:   slowio.Blocking(patience),
		failures: map[string]int64{},
		notices:  probe.Notices{Log: env.Log},
	}
}

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) {
	if p.programs[target] != nil || p.env.SourceOf(target) != config.SourceGo {
		return
	}
	if parent := p.programs[target.CopyOf()]; parent != nil {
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
	p.programs[target] = &program{
		probe:      p,
		process:    target,
		executable: e,
		bias:       bias,
		heap:       p.env.Heaps.Open(target, memory.Spec{Name: config.SourceGo, Kind: profile.HeapUser, Managed: true}),
		hasPast:    target.Origin != process.Executed,
		goroutines: goroutines{
			heap:       p.env.Heaps.Open(target, memory.Spec{Name: profile.SourceGoroutines, Kind: profile.HeapUser, Managed: true, NeedsGrowth: true}),
			statements: map[uint64]*statement{},
		},
	}
}

// Check returns why the heap of a Go program cannot be read, or nil.
func Check(target *process.Process) error {
	p := newProbe(memory.Env{Heaps: memory.NewHeaps(memory.Options{}), SourceOf: func(*process.Process) string { return config.SourceGo }})
	p.Update(target)
	g := p.programs[target]
	if g == nil {
		return errors.New("its executable is not mapped")
	}
	g.hasPast = true // A baseline is all that is read.
	return g.read(target.LiveThread(), false)
}

// Forget implements probe.Forgetter.
func (p *Probe) Forget(o *process.Object) { delete(p.runtimes, o) }

// Settle takes the baseline of the processes that were running already.
func (p *Probe) Settle() { p.readAll(func(g *program) bool { return g.hasPast }) }

// Prepare implements probe.Preparer.
func (p *Probe) Prepare() { p.readAll(func(*program) bool { return true }) }

func (p *Probe) readAll(wanted func(*program) bool) {
	p.reading.Lock()
	defer p.reading.Unlock()
	defer p.waiter.Renew()
	threads := map[*program]int{}
	p.env.Do(func() {
		for target, g := range p.programs {
			if target.Ended == 0 && wanted(g) {
				threads[g] = target.LiveThread()
			}
		}
	})
	for g, thread := range threads {
		p.waiter.Clear()
		if err := g.read(thread, p.env.Config.Leak.Enabled); err != nil {
			p.env.Do(func() { p.fail(g, err) })
		}
	}
}

// fail counts a process once, unless the cause is that it has gone. A timeout counts each time.
func (p *Probe) fail(g *program, err error) {
	if errors.Is(err, slowio.ErrTimeout) {
		p.failures["go_slow"]++
		return
	}
	if g.failed || !g.process.IsCurrent() || !g.process.IsAlive() {
		return
	}
	g.failed = true
	reason, level := "go_unreadable", zap.WarnLevel
	if errors.Is(err, goheap.ErrSamplingOff) {
		reason, level = "go_sampling_off", zap.InfoLevel
	} else if errors.Is(err, goheap.ErrUnknownLayout) {
		reason, level = "go_unknown_layout", zap.InfoLevel
	} else if errors.Is(err, goheap.ErrTooLarge) {
		reason = "go_too_large"
	}
	if g.process.Included() {
		level = zap.WarnLevel
	}
	p.failures[reason]++
	p.notices.About(reason, g.process).Log(level, "No heap profile for a Go program", zap.Error(err))
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	for target, g := range p.programs {
		// A program that has ended cannot be read, so its last reading stands, and with it its verdicts.
		if target.Ended != 0 && !g.fresh && !g.failed {
			g.fresh, g.heap.Status.NoAllocated = g.heap.Status.Source != "", true
			g.goroutines.fresh = true
		}
		g.goroutines.setStatus(g.fresh && !g.heap.Status.NoLeaks)
		g.heap.Status.Silent, g.fresh = !g.fresh, false
		if target.Ended != 0 {
			delete(p.programs, target)
		}
	}
	profile.AddCounts(r.Health.FailedAttachments, p.failures)
	return nil
}

// Close implements probe.Probe.
func (*Probe) Close() {}
