package engine

import (
	"errors"
	"fmt"
	"iter"
	"sync"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/source"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// probes is those that are running. It passes each call on to those that take it.
type probes struct {
	// chooser is nil if the heaps of processes are not profiled.
	chooser *source.Chooser
	all     []probe.Probe
	// stacks hears of a process first, so that a probe's first sample has the frames of its runtime.
	stacks *stack.Resolver
	// unavailable says which probes this host cannot run, and why.
	unavailable error
}

// each yields the probes that implement T.
func each[T any](ps *probes) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, p := range ps.all {
			if t, ok := p.(T); ok && !yield(t) {
				return
			}
		}
	}
}

// start starts the wanted probes. Whether or not it fails, close must follow.
func (ps *probes) start(env memory.Env, o *Options) error {
	ps.stacks = env.Stacks
	if env.Config.Heap.Enabled {
		ps.chooser = source.NewChooser(env.Env, Candidates(env.Config), ps.Update)
		env.MayProbe = ps.chooser.MayProbe
	}
	for _, w := range wiring(env.Config, o) {
		if !w.wanted {
			continue
		}
		if ps.chooser != nil {
			env.SourceOf = ps.chooser.SourceOfC
			if w.hasC != nil {
				env.SourceOf = ps.chooser.SourceOf
			}
		}
		started, err := w.start(env)
		switch {
		case err == nil:
			ps.all = append(ps.all, started)
		case w.optional:
			env.Log.Error("A probe cannot run on this host, and is turned off", zap.String("probe", w.name), zap.Error(err))
			ps.unavailable = errors.Join(ps.unavailable, fmt.Errorf("%s is turned off: %w", w.name, err))
		default:
			return fmt.Errorf("start %s: %w", w.name, err)
		}
		if partly, ok := started.(probe.Partial); ok {
			ps.unavailable = errors.Join(ps.unavailable, partly.Unavailable())
		}
	}
	if len(ps.all) == 0 {
		return ps.unavailable
	}
	return nil
}

// routes returns the handler of each kind of event.
func (ps *probes) routes() map[bpf.SharedEventKind]probe.EventHandler {
	routes := map[bpf.SharedEventKind]probe.EventHandler{}
	for handler := range each[probe.EventHandler](ps) {
		for _, kind := range handler.Kinds() {
			routes[kind] = handler
		}
	}
	return routes
}

// Update implements process.Listener.
func (ps *probes) Update(target *process.Process) {
	ps.stacks.Update(target)
	if ps.chooser != nil {
		ps.chooser.Update(target)
	}
	for p := range each[probe.Updater](ps) {
		p.Update(target)
	}
}

// Remove implements process.Listener.
func (ps *probes) Remove(target *process.Process) {
	ps.stacks.Remove(target)
	if ps.chooser != nil {
		ps.chooser.Remove(target)
	}
	for p := range each[probe.Remover](ps) {
		p.Remove(target)
	}
}

func (ps *probes) forget(o *process.Object) {
	if ps.chooser != nil {
		ps.chooser.Forget(o)
	}
	for p := range each[probe.Forgetter](ps) {
		p.Forget(o)
	}
}

// collect ends the interval of every probe and heap, and returns what an operator should know of.
func (ps *probes) collect(r *probe.Report, heaps *memory.Heaps) error {
	troubles := []error{ps.unavailable}
	if ps.chooser != nil {
		ps.chooser.EndInterval(r.Health)
	}
	for _, p := range ps.all {
		troubles = append(troubles, p.Collect(r))
	}
	heaps.Collect(r)
	for p := range each[probe.Summarizer](ps) {
		p.Summarize(r)
	}
	for p := range each[probe.Follower](ps) {
		p.Follow(r)
	}
	if ps.chooser != nil {
		ps.chooser.Follow(r)
	}
	for p := range each[probe.Sweeper](ps) {
		p.Sweep(r.Health)
	}
	return errors.Join(troubles...)
}

// The methods from here on are called without the event lock.

func (ps *probes) settle() {
	if ps.chooser != nil {
		ps.chooser.Settle()
	}
	for p := range each[probe.Settler](ps) {
		p.Settle()
	}
}

func (ps *probes) prepare() {
	for p := range each[probe.Preparer](ps) {
		p.Prepare()
	}
}

func (ps *probes) close() {
	if ps.chooser != nil {
		ps.chooser.Close()
	}
	var closing sync.WaitGroup
	for _, p := range ps.all {
		closing.Go(p.Close)
	}
	closing.Wait()
}
