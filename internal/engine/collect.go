package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

var errStopped = errors.New("the profiler has stopped")

// Collect ends the interval and returns its figures. It always runs to its end,
// so that they are not lost.
func (p *Profiler) Collect(context.Context) (*profile.Snapshot, profile.Health, error) {
	return p.collect(false)
}

// Stop returns the last, partial interval, and releases everything. If ctx ends
// first, it returns at once and the work goes on.
func (p *Profiler) Stop(ctx context.Context) (*profile.Snapshot, profile.Health, error) {
	var result struct {
		snapshot *profile.Snapshot
		health   profile.Health
		err      error
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		result.snapshot, result.health, result.err = p.collect(true)
	}()
	select {
	case <-done:
		return result.snapshot, result.health, result.err
	case <-ctx.Done():
		return nil, profile.Health{}, fmt.Errorf("collect the last interval: %w", ctx.Err())
	}
}

// interval is the figures of an interval between their gathering and their naming.
type interval struct {
	report    probe.Report
	batch     *stack.Batch
	processes []*process.Process
	// described has an entry for each of processes, still without profiles.
	described []profile.Process
}

func (p *Profiler) collect(last bool) (*profile.Snapshot, profile.Health, error) {
	p.collecting.Lock()
	defer p.collecting.Unlock()
	if p.closed {
		return nil, profile.Health{}, errStopped
	}

	for _, started := range p.probes {
		if slow, ok := started.(probe.Preparer); ok {
			slow.Prepare()
		}
	}
	health := profile.NewHealth()
	in := p.gather(&health)
	if last {
		// Targets need not bear their probes while names are looked up.
		p.closed = true
		p.kernel.Ring.Stop()
		<-p.stopped
		p.shutProbes()
		defer p.release()
	}
	in.batch.Name(p.symbolizer)
	p.symbolizer.EndInterval()
	snapshot := in.snapshot()
	if p.transients != nil {
		p.transients.merge(snapshot, in)
	}

	p.events.Lock()
	var forgotten []*elffile.File
	unused := p.tracker.Sweep(func(o *process.Object) {
		p.forget(o)
		forgotten = append(forgotten, o.ELF)
	})
	health.OpenFiles = int64(p.tracker.Stats().OpenFiles)
	p.events.Unlock()
	for _, f := range forgotten {
		p.symbolizer.Forget(f)
	}
	unused.Close()
	stats := p.symbolizer.Stats()
	health.CacheBytes["symbols"] = stats.CacheBytes
	profile.AddCounts(health.RefusedFiles, stats.Refused)
	return snapshot, health, nil
}

func (p *Profiler) forget(o *process.Object) {
	p.resolver.Forget(o)
	for _, started := range p.probes {
		started.Forget(o)
	}
}

func (p *Profiler) gather(health *profile.Health) *interval {
	p.events.Lock()
	defer p.events.Unlock()
	p.catchUp()
	for deadline := time.Now().Add(busyPatience); (!p.drain() || p.isBusy(kernel.Now())) && time.Now().Before(deadline); {
		p.events.Unlock()
		time.Sleep(time.Millisecond)
		p.events.Lock()
	}
	// A free that was left for the next interval would make its block look older than it got.
	p.tracker.ForceHeld()
	in := &interval{
		report: probe.Report{Start: p.intervalStart, End: p.drained, Processes: map[*process.Process]*probe.Figures{}, Health: health},
		batch:  stack.NewBatch(p.tracker),
	}
	p.intervalStart, in.report.ListBlocks = in.report.End, p.listBlocks

	p.tracker.BeginInterval()
	troubles := []error{p.unavailable, p.trouble}
	p.trouble = nil
	for _, started := range p.probes {
		troubles = append(troubles, started.Collect(&in.report))
	}
	p.journal.Collect(&in.report)
	in.processes = slices.SortedFunc(maps.Keys(in.report.Processes), func(a, b *process.Process) int {
		return cmp.Or(cmp.Compare(a.PID(), b.PID()), cmp.Compare(a.Began, b.Began))
	})
	for _, target := range in.processes {
		target.Describe()
		in.described = append(in.described, describe(target))
		p.tracker.Keep(target)
		in.addStacks(target)
	}
	troubles = append(troubles, p.tracker.Refresh(), p.account(health, in.report.End))
	health.Trouble = errors.Join(troubles...)
	return in
}

func (in *interval) addStacks(target *process.Process) {
	figures := in.report.Processes[target]
	for _, unnamed := range figures.Profiles {
		for _, v := range unnamed.Values {
			in.batch.Add(target, v.Stack)
		}
	}
	for _, b := range slices.Concat(figures.Blocks, figures.Events) {
		in.batch.Add(target, b.Stack)
	}
}

// account fills in health. It returns an error if events were lost in the interval.
func (p *Profiler) account(health *profile.Health, now kernel.Time) error {
	stats := p.tracker.Stats()
	health.Processes = int64(stats.Selected)
	profile.AddCounts(health.RefusedFiles, stats.RefusedFiles)
	profile.AddCounts(health.Lost, stats.Lost)
	profile.AddCounts(health.Lost, p.kernel.Losses())
	health.Lost["stack_table_full"] = p.budget.Refused()
	health.CacheBytes["stacks"] = p.budget.Used()
	p.resolver.EndInterval(now, health)

	var causes []string
	for cause, count := range health.Harmful() {
		if count > p.lostBefore[cause] {
			causes = append(causes, cause)
		}
	}
	p.lostBefore = maps.Clone(health.Lost)
	if causes == nil {
		return nil
	}
	slices.Sort(causes)
	return fmt.Errorf("events were lost (%s), so some figures are too low; raising the receiver's limits may help", strings.Join(causes, ", "))
}

func describe(target *process.Process) profile.Process {
	d := &target.Details
	described := profile.Process{
		PID:            target.PID(),
		ServiceName:    d.ServiceName,
		ExecutableName: d.ExecutableName,
		ExecutablePath: d.ExecutablePath,
		ContainerID:    d.ContainerID,
		PodUID:         d.PodUID,
		Since:          target.BeganAt,
	}
	if target.Ended != 0 {
		described.Until = target.Ended.Wall()
	}
	return described
}

func (in *interval) snapshot() *profile.Snapshot {
	end := in.report.End.Wall()
	for i, target := range in.processes {
		figures, out := in.report.Processes[target], &in.described[i]
		out.Metrics, out.Calls = figures.Metrics, figures.Calls
		out.Blocks, out.Events = in.nameBlocks(target, figures.Blocks, end), in.nameBlocks(target, figures.Events, end)
		for _, unnamed := range figures.Profiles {
			named := unnamed.Profile
			for _, v := range unnamed.Values {
				named.Samples = append(named.Samples, profile.Sample{
					Stack:      in.batch.Frames(target, v.Stack),
					ThreadID:   int(v.Thread.ID),
					ThreadName: kernel.Comm(&v.Thread.Name),
					Value:      v.Value,
				})
			}
			out.Profiles = append(out.Profiles, named)
		}
	}
	return &profile.Snapshot{Start: end.Add(in.report.Start.Sub(in.report.End)), End: end, Processes: in.described}
}

// nameBlocks dates blocks by one reading of the wall clock, which keeps their order.
func (in *interval) nameBlocks(target *process.Process, blocks []probe.Block, end time.Time) (named []profile.Block) {
	for _, b := range blocks {
		named = append(named, profile.Block{
			Heap: b.Heap, Address: b.Address, Size: b.Size, Freed: b.Freed, Leaked: b.Leaked,
			Time: end.Add(b.Time.Sub(in.report.End)), Stack: in.batch.Frames(target, b.Stack),
		})
	}
	return named
}
