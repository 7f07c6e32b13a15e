// Package javaheap profiles what Java programs allocate, by stack and class. HotSpot gives each thread a
// buffer, and calls a function only for the object that does not fit in it any more. That is probed.
// Objects move, so nothing is known of which are still in use.
package javaheap

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/binary/hotspot"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	// budgetPart is how much of a process's budget these probes may take. Those on malloc get the rest.
	budgetPart = 0.25
	// A process that is over it rests for twice as many intervals each time, up to 1<<longestRest.
	longestRest = 5
	// maxWeight bounds what a target can claim for one object, so that sums stay in range.
	maxWeight = 1 << 40
)

// Probe is the source. It is an attach.Client.
type Probe struct {
	*attach.Placer
	env      memory.Env
	programs *programs
	targets  map[*process.Process]*target
	notices  probe.Notices
}

var _ interface {
	probe.EventHandler
	probe.Updater
	probe.Remover
} = (*Probe)(nil)

// target is a JVM. It needs the event lock.
type target struct {
	heap *memory.Heap
	// isPlaced is set while its probes are on, and wasCut if they came off during the interval.
	isPlaced, wasCut bool
	// It has been over its budget so many times in a row, and has so many intervals left to rest.
	overruns, rests int
	// cpu is its CPU time when the interval began.
	cpu time.Duration
}

// Start returns a source that loads its program when the first JVM needs it.
func Start(env memory.Env) (probe.Probe, error) {
	p := &Probe{env: env, programs: newPrograms(env.Env), targets: map[*process.Process]*target{}, notices: probe.Notices{Log: env.Log}}
	p.Placer = env.Uprobes.NewPlacer(p, attach.PlacerOptions{Wants: func(_ *process.Process, o *process.Object) bool { return hotspot.MayBeIn(o.Path) }})
	return p, nil
}

// Update implements process.Listener.
func (p *Probe) Update(from *process.Process) {
	if t := p.targets[from]; t != nil && !p.env.MayProbe(from) {
		p.Remove(from)
		p.env.Heaps.Discard(t.heap)
		delete(p.targets, from)
	}
	// A child that the JVM forks executes another program at once.
	if !p.env.MayProbe(from) || from.Ended != 0 || from.Origin == process.Forked || p.env.Stacks.RuntimeOf(from) != profile.FrameJVM {
		return
	}
	if p.targets[from] == nil {
		heap := p.env.Heaps.Open(from, memory.Spec{Name: profile.SourceJVM, Kind: profile.HeapUser})
		p.targets[from] = &target{heap: heap, cpu: process.CPUTime(from.PID())}
	}
	if p.targets[from].rests == 0 {
		p.Placer.Update(from)
	}
}

// Remove implements process.Listener.
func (p *Probe) Remove(from *process.Process) {
	p.Placer.Remove(from)
	if p.targets[from] != nil {
		p.programs.forget(from.ID)
	}
}

// Plan implements attach.Client.
func (p *Probe) Plan(o *process.Object, _ string) (attach.Plan, error) { return p.programs.plan(o.ELF) }

// Placed implements attach.Client.
func (p *Probe) Placed(from *process.Process, _ *process.Object, err error) {
	if err == nil {
		err = p.programs.begin(from.ID, p.MeterOf(from), p.shareFor(0))
	}
	if p.targets[from].isPlaced = err == nil; err != nil && !errors.Is(err, attach.ErrInterrupted) {
		p.notices.About("failed", from).Info("A JVM gets no profile of its objects", zap.Error(err))
	}
}

// shareFor returns the share of one core that the probes may take, of a process that keeps so many busy.
func (p *Probe) shareFor(cores float64) float64 {
	return max(2*budget.Floor, cores*min(1, float64(p.env.Config.Heap.MaxOverheadPercent)/100)) * budgetPart
}

// Interrupted implements attach.Client.
func (p *Probe) Interrupted(from *process.Process, _ attach.Interruption) {
	p.targets[from].isPlaced, p.targets[from].wasCut = false, true
}

// Kinds implements probe.EventHandler.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{bpf.SharedEventKindEVENT_JAVA_ALLOC, bpf.SharedEventKindEVENT_JAVA_OVER_BUDGET}
}

// Handle implements probe.EventHandler.
func (p *Probe) Handle(from *process.Process, s kernel.Sample) {
	t := p.targets[from]
	switch {
	case t == nil:
	case s.Event.Kind == bpf.SharedEventKindEVENT_JAVA_ALLOC:
		made := kernel.Payload[bpf.SharedJavaAllocation](s)
		bytes := float64(min(made.WeightedBytes, maxWeight))
		site := t.heap.Site(p.env.Stacks.Resolve(from, s, "heap", true), p.env.Stacks.Thread(s))
		t.heap.Allocate(memory.BlockID{Born: s.Time()}, made.Size, site, leak.Amount{Bytes: bytes, Blocks: max(1, bytes/float64(max(1, made.Size)))})
	case t.isPlaced:
		p.Placer.Remove(from)
		t.isPlaced, t.wasCut, t.rests, t.overruns = false, true, 1<<t.overruns, min(t.overruns+1, longestRest)
		p.notices.About("over budget", from).Info("A JVM takes new buffers for its objects so often that they are profiled only now and then")
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	for from, t := range p.targets {
		// A part of an interval would read as all of it.
		t.heap.Status = memory.Status{
			Silent: !t.isPlaced && !t.wasCut, Source: profile.SourceJVM, Period: int64(p.env.Config.Heap.SampleBytes),
			NoAllocated: t.wasCut && from.Ended == 0, NoInUse: true, NoLeaks: true,
		}
		if from.Ended != 0 {
			delete(p.targets, from)
			continue
		}
		cpu := process.CPUTime(from.PID())
		if t.isPlaced {
			p.programs.allow(from.ID, p.shareFor(float64(cpu-t.cpu)/float64(max(1, r.End.Sub(r.Start)))))
		}
		if t.isPlaced && !t.wasCut {
			t.overruns = 0
		}
		if t.cpu, t.wasCut, t.rests = cpu, false, max(0, t.rests-1); !t.isPlaced && t.overruns > 0 {
			p.Update(from)
		}
	}
	return nil
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	p.Placer.Close()
	p.programs.close()
}
