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

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/engine/pods"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/watch"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/debuginfod"
	"github.com/ebpfprof/ebpfprof/internal/stack/symbolize"
)

// busyPatience is how long Collect waits for a record whose writer was preempted.
const busyPatience = 200 * time.Millisecond

var errStopped = errors.New("the profiler has stopped")

// occasion is why an interval ends.
type occasion int

const (
	onTime occasion = iota
	early
	last
)

// collector is what lasts from one collection to the next.
type collector struct {
	symbolizer *symbolize.Symbolizer
	// downloads is nil unless debuginfod is asked. The last interval waits for them for downloadPatience.
	downloads        *debuginfod.Client
	downloadPatience time.Duration
	// merger is nil if every process keeps its pid.
	merger *briefMerger
	// pods is nil unless their names are read.
	pods  *pods.Names
	leaks leaks
	// readings is as of the last collection.
	readings      watch.Readings
	intervalStart kernel.Time
	lostBefore    map[string]int64
	stopped       bool
}

func newCollector(c *config.Config, log *zap.Logger, cacheBytes int64, began kernel.Time) collector {
	co, names := collector{intervalStart: began}, symbolize.Options{DebugDirectories: c.Symbols.Directories(), CacheBytes: cacheBytes}
	if urls := c.Symbols.DebuginfodURLs; len(urls) > 0 {
		co.downloads = debuginfod.Start(debuginfod.Options{URLs: urls, Directory: c.Symbols.Cache(), MaxBytes: int64(c.Limits.DebuginfodBytes), Log: log})
		names.Download = co.downloads.Want
	}
	co.symbolizer = symbolize.New(names)
	if len(c.Include) == 0 {
		co.merger = &briefMerger{totals: map[serviceKey]*serviceTotals{}}
	}
	if c.Kubernetes.LogDirectory != "" {
		co.pods = pods.New(c.Kubernetes.LogDirectory, log)
	}
	return co
}

// Collect ends the interval and returns its figures. It always runs to its end,
// so that they are not lost.
func (e *Engine) Collect(context.Context) (*profile.Snapshot, profile.Health, error) {
	return e.collect(onTime)
}

// Early gets a value when a process is about to run out of memory. CollectEarly should follow.
func (e *Engine) Early() <-chan struct{} { return e.early }

func (e *Engine) askForEarly() {
	select {
	case e.early <- struct{}{}:
	default:
	}
}

// CollectEarly is Collect between two intervals. It gives and ends no verdict, since those count intervals.
func (e *Engine) CollectEarly(context.Context) (*profile.Snapshot, profile.Health, error) {
	return e.collect(early)
}

// Stop returns the last, partial interval, and releases everything. If ctx ends
// first, it returns at once and the work goes on.
func (e *Engine) Stop(ctx context.Context) (*profile.Snapshot, profile.Health, error) {
	var result struct {
		snapshot *profile.Snapshot
		health   profile.Health
		err      error
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		result.snapshot, result.health, result.err = e.collect(last)
	}()
	select {
	case <-done:
		return result.snapshot, result.health, result.err
	case <-ctx.Done():
		return nil, profile.Health{}, fmt.Errorf("collect the last interval: %w", ctx.Err())
	}
}

func (e *Engine) collect(why occasion) (snapshot *profile.Snapshot, health profile.Health, err error) {
	e.collector.with(func(co *collector) {
		if co.stopped {
			err = errStopped
			return
		}
		health = profile.NewHealth()
		e.probes.prepare()
		in := e.gather(co, &health, why)
		if why == last {
			// Targets need not bear their probes while names are looked up.
			co.stopped = true
			e.loop.stop(e)
			e.closeProbes()
			defer e.release(co)
		}
		in.batch.Name(co.symbolizer)
		// A debug file may name another that it needs.
		for i := 0; i < 2 && why == last && co.downloads != nil && co.downloadPatience > 0; i++ {
			co.downloads.Await(co.downloadPatience / 2)
			in.batch.Name(co.symbolizer)
		}
		co.symbolizer.EndInterval()
		snapshot = in.snapshot()
		if co.pods != nil {
			in.addPods(co.pods)
		}
		co.leaks.update(snapshot, in.processes)
		logKills(e.env.Log, snapshot)
		if co.merger != nil {
			co.merger.merge(snapshot, in)
		}
		e.closeUnusedFiles(co, &health)
	})
	return snapshot, health, err
}

// gather ends the interval under the event lock. Its stacks are not named yet.
func (e *Engine) gather(co *collector, health *profile.Health, why occasion) (in *interval) {
	e.Do(func() {})
	deadline := time.Now().Add(busyPatience)
	e.when(func(s *eventState) bool {
		return s.drain() && !s.holdsEvents(kernel.Now()) || time.Now().After(deadline)
	}, func(s *eventState) {
		// A free that was left for the next interval would make its block look older than it got.
		s.tracker.ForceHeld()
		in = &interval{
			report: probe.Report{Start: co.intervalStart, End: s.drained, Early: why == early, Processes: map[*process.Process]*probe.Figures{}, Health: health},
			batch:  s.resolver.NewBatch(s.tracker),
		}
		co.intervalStart = in.report.End

		s.tracker.BeginInterval()
		troubles := []error{e.probes.collect(&in.report, e.env.Heaps), s.trouble}
		s.trouble = nil
		for _, leaking := range co.leaks.living(s.tracker) {
			in.report.For(leaking)
		}
		for watcher := range each[*watch.Probe](&e.probes) {
			co.readings = watcher.Readings()
		}
		in.processes = slices.SortedFunc(maps.Keys(in.report.Processes), func(a, b *process.Process) int {
			return cmp.Or(cmp.Compare(a.PID(), b.PID()), cmp.Compare(a.Began, b.Began))
		})
		for _, target := range in.processes {
			target.Describe()
			in.described = append(in.described, describe(target))
			in.isNameGuessed = append(in.isNameGuessed, target.Details.NameIsGuessed)
			s.tracker.Keep(target)
			in.addStacks(target)
		}
		troubles = append(troubles, s.tracker.Refresh())
		e.addHealth(s, health, in.report.End)
		health.Trouble = errors.Join(append(troubles, co.newLosses(health))...)
	})
	return in
}

// addHealth adds the counts of what all probes share.
func (e *Engine) addHealth(s *eventState, health *profile.Health, now kernel.Time) {
	stats := s.tracker.Stats()
	health.Processes = int64(stats.Selected)
	profile.AddCounts(health.RefusedFiles, stats.RefusedFiles)
	profile.AddCounts(health.Lost, stats.Lost)
	profile.AddCounts(health.Lost, e.env.Kernel.Losses())
	health.Lost["stack_table_full"] = e.env.StackLimit.Refused()
	health.CacheBytes["stacks"] = e.env.StackLimit.Used()
	s.resolver.EndInterval(now, health)
}

// newLosses returns an error if events were lost in the interval.
func (co *collector) newLosses(health *profile.Health) error {
	var causes []string
	for cause, count := range health.Harmful() {
		if count > co.lostBefore[cause] {
			causes = append(causes, cause)
		}
	}
	co.lostBefore = maps.Clone(health.Lost)
	if causes == nil {
		return nil
	}
	slices.Sort(causes)
	return fmt.Errorf("events were lost (%s), so some figures are too low; raising the receiver's limits may help", strings.Join(causes, ", "))
}

// closeUnusedFiles lets go of the files that no process maps and no stack refers to.
func (e *Engine) closeUnusedFiles(co *collector, health *profile.Health) {
	var forgotten []*elffile.File
	var unused process.Unused
	e.events.with(func(s *eventState) {
		unused = s.tracker.Sweep(func(o *process.Object) {
			s.resolver.Forget(o)
			if !co.stopped {
				e.probes.forget(o)
			}
			forgotten = append(forgotten, o.ELF)
		})
		health.OpenFiles = int64(s.tracker.Stats().OpenFiles)
	})
	for _, f := range forgotten {
		co.symbolizer.Forget(f)
	}
	unused.Close()
	stats := co.symbolizer.Stats()
	health.CacheBytes["symbols"] = stats.CacheBytes
	profile.AddCounts(health.RefusedFiles, stats.Refused)
}
