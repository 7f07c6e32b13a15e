// Package watch follows the memory of every selected process as a whole: whether it grows, in which
// region, how much of that the heaps explain, and how soon it will run out. It needs no uprobes.
// docs/memory.md describes the figures.
package watch

import (
	"errors"
	"fmt"
	"sync"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/growth"
	"github.com/ebpfprof/ebpfprof/internal/memory/mappings"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Probe is the watcher.
type Probe struct {
	env      memory.Env
	counters *counters
	alarm    *alarm
	// countsEveryEnd is as for Start.
	countsEveryEnd bool
	// tracer is nil if no stacks are taken, and noStacks then says why unless that was asked for.
	tracer   *mappings.Tracer
	noStacks error

	// These need the event lock. ended has the subjects whose last report is due.
	subjects map[bpf.SharedProcessId]*subject
	ended    []*subject
	earlier  Readings
	files    fileTraits
	trouble  error
	// unfollowed counts the times that there was no room to follow a process's mappings.
	unfollowed int64

	// reading is held throughout a round of reads, and is taken before the event lock. It guards the rest.
	reading sync.Mutex
	pools   pools
	layouts layoutReader
}

var _ interface {
	probe.EventHandler
	probe.StackPreparer
	probe.Updater
	probe.Remover
	probe.Forgetter
	probe.Settler
	probe.Preparer
	probe.Summarizer
	probe.Partial
} = (*Probe)(nil)

// Readings has those of the memory of some processes.
type Readings map[bpf.SharedProcessId]*growth.Series

// Start returns a watcher with no processes. It goes on from the earlier readings of those that it is given, and uses them up.
// With countsEveryEnd it also reports the ends of included processes that were too brief for a reading.
func Start(env memory.Env, earlier Readings, countsEveryEnd bool) (probe.Probe, error) {
	c, err := openCounters(env.Kernel)
	if err != nil {
		return nil, err
	}
	p := &Probe{
		env: env, earlier: earlier, countsEveryEnd: countsEveryEnd, counters: c, alarm: startAlarm(env.CollectEarly),
		subjects: map[bpf.SharedProcessId]*subject{}, files: fileTraits{}, pools: newPools(), layouts: newLayoutReader(env.Kernel),
	}
	switch v := env.Kernel.Features.Version; {
	case !env.Config.Memory.TakesStacks():
	case stack.CanLockUp(v) && !env.Config.CPU.AllowUnsafeKernel:
		env.Log.Info("New mappings get no stacks, because reading them could lock up this kernel", zap.Stringer("kernel", v))
	default:
		if p.tracer, err = mappings.Open(env); err != nil {
			p.noStacks = fmt.Errorf("new mappings get no stacks: %w", err)
		}
	}
	return p, nil
}

// Unavailable implements probe.Partial.
func (p *Probe) Unavailable() error { return p.noStacks }

// Kinds implements probe.EventHandler.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{
		bpf.SharedEventKindEVENT_SYSCALL_MAP, bpf.SharedEventKindEVENT_SYSCALL_MOVE, bpf.SharedEventKindEVENT_SYSCALL_UNMAP, bpf.SharedEventKindEVENT_PAGE_FAULT,
	}
}

// PrepareStack implements probe.StackPreparer.
func (p *Probe) PrepareStack(from *process.Process, s kernel.Sample) error {
	if s.Event.Kind == bpf.SharedEventKindEVENT_PAGE_FAULT {
		return p.env.Stacks.Prepare(from, s, false)
	}
	return p.env.Stacks.PrepareStopped(from, s)
}

// Handle implements probe.EventHandler.
func (p *Probe) Handle(from *process.Process, s kernel.Sample) { p.tracer.Handle(from, s) }

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) {
	if p.subjects[target.ID] == nil && !target.IsKernelThread() {
		s := &subject{process: target}
		if bytes := p.earlier[target.ID]; bytes != nil {
			s.history = &history{bytes: *bytes}
			delete(p.earlier, target.ID)
		}
		p.subjects[target.ID] = s
	}
}

// Readings returns those of the processes that are reported or grow. It needs the event lock.
func (p *Probe) Readings() Readings {
	readings := Readings{}
	for id, s := range p.subjects {
		if s.history != nil && (s.detail != nil || s.trend.Growing) {
			readings[id] = s.history.bytes.Clone()
		}
	}
	return readings
}

// Remove implements process.Listener.
func (p *Probe) Remove(target *process.Process) {
	s := p.subjects[target.ID]
	delete(p.subjects, target.ID)
	switch {
	case s == nil:
	case s.detail == nil:
		if target.End == profile.EndOOMKill || target.End != "" && p.countsEveryEnd && target.Included() {
			p.ended = append(p.ended, s)
		}
	case target.End != "" || s.readings > 1:
		p.ended = append(p.ended, s)
	// A wrapper that has executed its program at once has nothing to report.
	case s.detail.mappings != nil:
		p.tracer.Drop(s.detail.mappings)
	}
}

// Forget implements probe.Forgetter.
func (p *Probe) Forget(o *process.Object) { delete(p.files, o) }

// Settle takes the first reading of the processes that have had none.
func (p *Probe) Settle() { p.readAll(true) }

// Prepare implements probe.Preparer.
func (p *Probe) Prepare() { p.readAll(false) }

// readAll takes a round of readings. Whatever reads a file does so without the event lock.
func (p *Probe) readAll(onlyNew bool) {
	p.reading.Lock()
	defer p.reading.Unlock()
	listed, at, err := p.counters.list()
	var round []*subject
	members := map[uint64]int{}
	p.env.Do(func() {
		for id, c := range listed {
			switch s := p.subjects[id]; {
			case s == nil:
				continue
			case !onlyNew || s.readings == 0:
				s.observe(at, c)
			case s.detail != nil && s.detail.layoutIn == 0 && s.detail.failures == 0:
				s.now = c // Its files were still being opened in the last round.
			default:
				continue
			}
			round, members[c.cgroup] = append(round, p.subjects[id]), int(id.Pid)
		}
	})
	if onlyNew && len(round) == 0 {
		return
	}
	err = errors.Join(err, p.pools.read(members, onlyNew))

	var jobs []*job
	p.env.Do(func() {
		p.chooseDetailed(round, onlyNew)
		jobs = p.planJobs(round)
	})
	p.layouts.run(jobs)
	p.env.Do(func() {
		for _, j := range jobs {
			j.finish(p.files)
		}
		for _, s := range round {
			s.endRound(at, &p.pools)
			if s.detail != nil && p.tracer != nil && s.process.Ended == 0 {
				p.chooseFollowed(s)
			}
		}
		p.trouble = err
		p.alarm.watch(p.pools.nearestLimits(p.subjects))
	})
	p.readManaged(round)
	if p.tracer != nil {
		if err := p.tracer.Apply(); err != nil {
			p.env.Do(func() { p.trouble = errors.Join(p.trouble, err) })
		}
	}
}

// chooseDetailed says which processes get regions and metrics.
// At the start that is only the included, so that a large host does not hold it up.
func (p *Probe) chooseDetailed(round []*subject, onlyIncluded bool) {
	// Where a cgroup grows outside its processes, the largest of them carries the news.
	largest := map[uint64]*subject{}
	for _, s := range round {
		if other := largest[s.now.cgroup]; other == nil || s.now.bytes() > other.now.bytes() {
			largest[s.now.cgroup] = s
		}
	}
	for _, s := range round {
		stands := s.isLarge() || s.growsAtAll() || largest[s.now.cgroup] == s && p.pools.growsOutside(s.now.cgroup)
		if s.detail == nil && s.process.Ended == 0 && (s.process.Included() || stands && !onlyIncluded || s.trend.Growing) {
			s.detail = newDetail(s.now)
		}
	}
}

// linger is for how many readings mappings are still followed when growth has stopped. By
// then a verdict has lapsed.
// Page faults are sampled for faultsLinger readings after large blocks last filled.
const linger, faultsLinger = 10, 2

func (p *Probe) chooseFollowed(s *subject) {
	d := s.detail
	if d.fillsBlocks && (s.trend.Growing || s.process.Included()) {
		d.faultsUntil = s.readings + faultsLinger
	}
	wantsFaults := s.readings < d.faultsUntil
	if s.trend.Growing && d.mapsMore || d.hasLeakingMappings || wantsFaults || s.process.Included() && p.env.Config.Memory.Stacks == config.StacksIfIncluded {
		d.followUntil = s.readings + linger
	}
	switch wanted := s.readings < d.followUntil; {
	case wanted && d.mappings == nil:
		d.mappings = p.tracer.Follow(s.process, d.layout.Blocks)
		if d.mappings == nil {
			p.unfollowed++
		}
	case !wanted && d.mappings != nil:
		p.tracer.Drop(d.mappings)
		d.mappings = nil
	}
	if d.mappings != nil {
		d.mappings.WantsFaults = wantsFaults
	}
}

// eachDetailed visits the subjects that are reported in this interval.
func (p *Probe) eachDetailed(visit func(*subject)) {
	for _, s := range p.subjects {
		if s.detail != nil {
			visit(s)
		}
	}
	for _, s := range p.ended {
		visit(s)
	}
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	p.eachDetailed(func(s *subject) {
		if h := p.env.Heaps.OfAllocator(s.process); h != nil && s.detail != nil && s.detail.heapStep != nil {
			h.AddMemory(*s.detail.heapStep)
			s.detail.heapStep = nil
		}
		if d := s.detail; d != nil && d.mappings != nil {
			now, change := d.regions(s.now), d.change(s.now)
			d.mappings.Collect(r, &now, &change)
		}
	})
	if !r.Early {
		p.alarm.rearm()
	}
	r.Health.Lost["mapping_table_full"] = p.unfollowed
	return p.trouble
}

// Summarize implements probe.Summarizer.
func (p *Probe) Summarize(r *probe.Report) {
	p.eachDetailed(func(s *subject) {
		figures := r.For(s.process)
		if s.detail != nil {
			s.detail.managed.report(figures, p.env.Config.Heap.Enabled && p.env.Config.Leak.Enabled)
		}
		s.report(figures)
		if s.process.Ended == 0 {
			s.advise(p.env, figures.Metrics)
		} else if s.detail != nil && s.detail.mappings != nil {
			p.tracer.Drop(s.detail.mappings)
		}
	})
	p.ended = nil
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	p.alarm.close()
	if p.tracer != nil {
		p.tracer.Close()
	}
	p.layouts.close()
	p.counters.close()
}
