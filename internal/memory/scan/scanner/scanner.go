// Package scanner scans the heaps of growing processes in the background, within a budget, and adds what it
// finds to their figures: the lost and held profiles, the evidence of each leak, and leaks that no stack explains.
package scanner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/cputime"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const (
	// A process is scanned once its malloc region, or Python's heap, has grown by leastGrowth.
	leastGrowth = 1 << 20
	// The first eagerScans come in successive intervals, which is enough for a verdict. Later ones come every calmIntervals.
	eagerScans, calmIntervals = 12, 8
	// What is known of a process is dropped when it has not grown for so many intervals.
	forgetAfter = 16
	// The budget of so many intervals can be saved up.
	savedIntervals = 20
	// maxChosenBytes is enough for a heap of some 70 million blocks.
	maxChosenBytes = 1 << 30
	// A scan is given up after patience, and one that has been asked for after requestPatience.
	patience, requestPatience = 15 * time.Minute, 2 * time.Minute
)

// Probe is the scanner.
type Probe struct {
	env  memory.Env
	host *image.Host
	// faults is nil unless Python's frames are read.
	faults *faults
	// wake tells the worker of a new queue. It closes done when stop has ended it.
	wake chan struct{}
	stop context.CancelFunc
	done chan struct{}

	// These need the event lock. queue has the processes that are due in this interval, in their order.
	selected  map[int]*process.Process
	subjects  map[*process.Process]*subject
	queue     []*process.Process
	restUntil kernel.Time
	notices   probe.Notices
}

var _ interface {
	probe.EventHandler
	probe.StackPreparer
	probe.Updater
	probe.Remover
	probe.Summarizer
	probe.Follower
} = (*Probe)(nil)

// subject is a process that grows, or has been scanned.
type subject struct {
	// growing counts the intervals in which it has grown, calm those since the last, and waited those since its last scan.
	growing, calm, waited int
	scans                 int
	// inPools is set if most of its growth is Python's objects, which no probe sees.
	inPools bool
	// wasBlurred is set if the last scan was thrown away.
	wasBlurred bool
	// wasRequested is set once a scan that was asked for has succeeded, as one is when a recorded command exits.
	wasRequested bool
	// last is nil until a scan has succeeded.
	last   *findings
	trends trends
	lines  lines
}

// Start returns a scanner with no processes. requests may be nil.
func Start(env memory.Env, requests <-chan profile.ScanRequest) (probe.Probe, error) {
	host, err := image.OpenHost(env.Kernel)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &Probe{
		env: env, host: host, wake: make(chan struct{}, 1), stop: stop, done: make(chan struct{}),
		selected: map[int]*process.Process{}, subjects: map[*process.Process]*subject{}, notices: probe.Notices{Log: env.Log},
	}
	if env.Config.ReadsPython() {
		var once sync.Once
		p.faults, err = openFaults(env.Kernel, func(err error) {
			once.Do(func() { env.Log.Warn("Leaks of Python's objects will have no lines", zap.Error(err)) })
		})
	}
	if err != nil {
		stop()
		host.Close()
		return nil, err
	}
	go p.work(ctx, requests)
	return p, nil
}

// Kinds implements probe.EventHandler.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{bpf.SharedEventKindEVENT_CONTAINER_FAULT}
}

// PrepareStack implements probe.StackPreparer.
func (p *Probe) PrepareStack(from *process.Process, s kernel.Sample) error {
	return p.env.Stacks.Prepare(from, s, false)
}

// Handle implements probe.EventHandler.
func (p *Probe) Handle(from *process.Process, s kernel.Sample) {
	if subject := p.subjects[from]; subject != nil {
		subject.lines.add(*kernel.Payload[bpf.SharedContainer](s), stack.Stack(p.env.Stacks.Resolve(from, s, "faults", false)))
	}
}

// Update implements process.Listener.
func (p *Probe) Update(target *process.Process) { p.selected[target.PID()] = target }

// Remove implements process.Listener.
func (p *Probe) Remove(target *process.Process) {
	if p.selected[target.PID()] == target {
		delete(p.selected, target.PID())
	}
	if p.faults != nil {
		p.faults.follow(target, false)
	}
}

// Collect implements probe.Probe.
func (*Probe) Collect(*probe.Report) error { return nil }

// Summarize implements probe.Summarizer.
func (p *Probe) Summarize(r *probe.Report) {
	for target, s := range p.subjects {
		if s.last != nil {
			s.report(p.env, target, r)
		}
		if target.Ended != 0 {
			delete(p.subjects, target)
		}
	}
}

// Follow implements probe.Follower. Of the processes that are due, those come first that have waited longest, and then those nearest their limit.
func (p *Probe) Follow(r *probe.Report) {
	if r.Early {
		return
	}
	for _, s := range p.subjects {
		s.calm++
	}
	for target, figures := range r.Processes {
		grows, inPools := p.heapGrowth(target, figures.Metrics)
		if grows && p.subjects[target] == nil && target.Ended == 0 {
			p.subjects[target] = &subject{lines: lines{since: r.End}}
		}
		if s := p.subjects[target]; grows && s != nil {
			s.growing, s.calm, s.inPools = s.growing+1, 0, inPools
		}
	}
	for target, s := range p.subjects {
		s.waited++
		if s.calm > forgetAfter {
			s.trends.discard(p.env.Heaps)
			delete(p.subjects, target)
		}
		if p.faults != nil && target.Ended == 0 {
			p.faults.follow(target, s.calm <= calmIntervals && p.runsPython(target))
		}
	}
	if p.faults != nil {
		p.faults.apply()
	}
	p.setQueue(slices.SortedFunc(slices.Values(due(p.subjects)), func(a, b *process.Process) int {
		return cmp.Or(cmp.Compare(p.subjects[b].waited, p.subjects[a].waited), cmp.Compare(r.For(a).Metrics.TimeLeft(), r.For(b).Metrics.TimeLeft()))
	}))
}

// due returns the processes that are to be scanned in this interval. While one has nothing but
// scans to find its leak, the others leave the budget to it, and get only their rare scans.
func due(subjects map[*process.Process]*subject) (targets []*process.Process) {
	isUrgent := func(s *subject) bool { return s.inPools && s.calm == 0 && s.scans < eagerScans }
	someIsUrgent := slices.ContainsFunc(slices.Collect(maps.Values(subjects)), isUrgent)
	for target, s := range subjects {
		isEager := s.scans < eagerScans && (s.inPools || !someIsUrgent)
		if s.calm == 0 && (isEager || s.waited >= calmIntervals) {
			targets = append(targets, target)
		}
	}
	return targets
}

func (p *Probe) setQueue(queue []*process.Process) {
	if p.queue = queue; len(queue) > 0 && len(p.wake) == 0 {
		p.wake <- struct{}{}
	}
}

// next returns nil if no process is due, or the budget is spent.
func (p *Probe) next(ctx context.Context) (target *process.Process) {
	p.do(ctx, func() {
		if len(p.queue) > 0 && kernel.Now() >= p.restUntil {
			target, p.queue = p.queue[0], p.queue[1:]
		}
	})
	return target
}

// scanDue scans one process, so that a request need not wait for a whole queue.
func (p *Probe) scanDue(ctx context.Context, target *process.Process) {
	var err error
	cost := cputime.Of(func() { err = p.scan(ctx, target, false) })
	p.do(ctx, func() {
		p.charge(cost)
		// A scan that has outlasted its interval does not follow itself at once.
		p.setQueue(slices.DeleteFunc(p.queue, func(other *process.Process) bool { return other == target }))
		if err != nil && !errors.Is(err, image.ErrGone) && target.Ended == 0 {
			p.notices.About("failed", target).Warn("Cannot scan a heap", zap.Error(err))
		}
	})
}

// heapGrowth reports whether a heap grows enough to be scanned, and whether that is mostly in Python's pools.
func (p *Probe) heapGrowth(target *process.Process, m profile.Metrics) (grows, inPools bool) {
	malloc, _ := m.Part(profile.MemoryChange, string(profile.RegionMalloc))
	managed, _ := m.Part(profile.MemoryChange, string(profile.RegionManaged))
	if !advice.Grows(m) || max(malloc, malloc+managed) < leastGrowth {
		return false, false
	}
	isPython := p.runsPython(target)
	return malloc >= leastGrowth || isPython, isPython && managed > malloc
}

func (p *Probe) runsPython(target *process.Process) bool {
	return p.env.Stacks.RuntimeOf(target) == profile.FramePython
}

// work runs one scan at a time. A target can hold it up for good, which only ends the scans.
func (p *Probe) work(ctx context.Context, requests <-chan profile.ScanRequest) {
	defer close(p.done)
	for {
		select {
		case <-ctx.Done():
			return
		case request := <-requests:
			request.Done <- p.scanNow(ctx, request.PID)
		case <-p.wake:
			if target := p.next(ctx); target != nil {
				p.scanDue(ctx, target)
			}
		}
	}
}

// charge takes a scan's CPU time from the budget. What has not been used lately is kept, so that the first scans can come close together.
func (p *Probe) charge(cost time.Duration) {
	c, now := p.env.Config, kernel.Now()
	saved := min(now.Sub(min(now, p.restUntil)), savedIntervals*time.Duration(c.CollectionInterval))
	p.restUntil = max(p.restUntil, now.Add(-saved)).Add(time.Duration(float64(cost) * 100 / c.Scan.MaxCPUPercent))
}

// do is Env.Do until the probe is closed.
func (p *Probe) do(ctx context.Context, f func()) {
	if ctx.Err() == nil {
		p.env.Do(f)
	}
}

func (p *Probe) scanNow(ctx context.Context, pid int) error {
	var target *process.Process
	p.do(ctx, func() {
		if target = p.selected[pid]; target != nil && p.subjects[target] == nil {
			p.subjects[target] = &subject{}
		}
	})
	if target == nil {
		return fmt.Errorf("pid %d is not selected", pid)
	}
	return p.scan(ctx, target, true)
}

func (p *Probe) scan(ctx context.Context, target *process.Process, isRequested bool) error {
	var samples []memory.Sample
	var sightings map[uint64]sighting
	o := scan.Options{MaxBytes: p.maxBytes(), Repeated: !isRequested, DebugDirectories: p.env.Config.Symbols.Directories()}
	p.do(ctx, func() {
		samples = p.samplesOf(target)
		if s := p.subjects[target]; s != nil {
			s.scans, s.waited, sightings = s.scans+1, 0, s.lines.take()
		}
	})
	o.Watched = slices.Collect(maps.Keys(sightings))
	for _, s := range samples {
		o.Known = append(o.Known, s.Span)
	}
	live, err := p.host.Open(target.PID())
	if err != nil {
		return err
	}
	defer live.Close()
	limit := patience
	if isRequested {
		limit = requestPatience
	}
	limited, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took over %v", limit))
	defer cancel()
	result, err := scan.Run(limited, live, o)
	if err != nil {
		return err
	}
	err = image.ErrGone
	p.do(ctx, func() {
		// After an exec, what was read is of another program.
		if s := p.subjects[target]; s != nil && target.Ended == 0 && target.IsCurrent() {
			// Holders that come and go would have no trend.
			if err, s.wasBlurred = nil, !s.wasBlurred && !isRequested && isBlurred(result); s.wasBlurred {
				return
			}
			s.last, s.wasRequested = newFindings(result, samples, p.samplesOf(target)), s.wasRequested || isRequested
			s.lines.confirm(sightings, samples, result)
			s.trends.observe(p.env.Heaps, target, s.last)
			if len(result.Notes) > 0 {
				p.notices.About("notes", target).Info("A scan of a heap is not complete", zap.Strings("why", result.Notes))
			}
		}
	})
	return err
}

// samplesOf needs the event lock.
func (p *Probe) samplesOf(target *process.Process) (samples []memory.Sample) {
	for _, h := range p.env.Heaps.Of(target) {
		if h.Kind() == profile.HeapUser || h.Kind() == profile.HeapMmap && h.Len() == 0 {
			samples = slices.AppendSeq(samples, h.Samples())
		}
	}
	return samples
}

// isBlurred reports a scan during which a container has moved that holds much of the heap.
func isBlurred(r *scan.Result) bool {
	const leastPart = 20
	_, held := r.Sum(scan.Held)
	var moved int64
	for _, g := range r.Groups {
		if g.Root == scan.ChangedHolder {
			moved += g.Bytes
		}
	}
	return moved > held/leastPart
}

// maxBytes leaves half of what can be spared to the collector's other work, and keeps within GOMEMLIMIT.
func (p *Probe) maxBytes() int64 {
	if given := p.env.Config.Limits.ScanBytes; given > 0 {
		return int64(given)
	}
	chosen := min(maxChosenBytes, room.Spare()/2)
	if limit := debug.SetMemoryLimit(-1); limit < math.MaxInt64 {
		chosen = min(chosen, limit/4)
	}
	return chosen
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	p.stop()
	select {
	case <-p.done:
	case <-time.After(slowio.Deadline):
	}
	p.host.Close()
	if p.faults != nil {
		p.faults.close()
	}
}
