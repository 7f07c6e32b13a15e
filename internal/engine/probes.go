package engine

import (
	"errors"
	"fmt"
	"sync"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/cuda"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/kernelheap"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/probe/calls"
	"github.com/ebpfprof/ebpfprof/internal/probe/cpu"
	"github.com/ebpfprof/ebpfprof/internal/probe/offcpu"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

func (p *Profiler) startProbes(c *Config, limits Limits) error {
	env := probe.Env{Kernel: p.kernel, Stacks: p.resolver, Budget: p.budget, Log: p.log, Journal: p.journal, Do: p.do}
	env.Uprobes = p.startUprobes(c, limits)
	p.routes = map[bpf.SharedEventKind]probe.Probe{}
	// First, because it may refuse a pattern.
	if c.Calls != nil {
		started, err := calls.Start(env, *c.Calls)
		if err != nil {
			return fmt.Errorf("start counting calls: %w", err)
		}
		p.add(started)
		p.unavailable = started.Unavailable()
	}
	if c.CPU != nil {
		started, err := cpu.Start(env, *c.CPU)
		if err != nil {
			return fmt.Errorf("start CPU profiling: %w", err)
		}
		p.add(started)
	}
	if c.Heap != nil {
		if err := p.startHeapProbes(env, c, limits, p.add); err != nil {
			return err
		}
	}
	if c.OffCPU != nil {
		p.addOptional("off_cpu", func() (probe.Probe, error) { return offcpu.Start(env, *c.OffCPU) })
	}
	if c.KernelHeap != nil {
		k := *c.KernelHeap
		k.WholeHost, k.LiveBlocks = len(c.Include) == 0, limits.LiveBlocks
		p.addOptional("kernel_heap", func() (probe.Probe, error) { return kernelheap.Start(env, k) })
	}
	if c.CUDA != nil {
		config := *c.CUDA
		config.LiveBlocks = limits.LiveBlocks
		p.addOptional("cuda", func() (probe.Probe, error) { return cuda.Start(env, config) })
	}
	if len(p.probes) == 0 {
		return p.unavailable
	}
	return nil
}

// Unavailable says what was asked for but cannot run on this host, and why.
func (p *Profiler) Unavailable() error { return p.unavailable }

func (p *Profiler) add(started probe.Probe) {
	p.probes = append(p.probes, started)
	for _, kind := range started.Kinds() {
		p.routes[kind] = started
	}
}

// addOptional starts a probe that needs what not every kernel has. If it cannot
// start, the others go on without it.
func (p *Profiler) addOptional(key string, start func() (probe.Probe, error)) {
	started, err := start()
	if err != nil {
		p.log.Error("A probe cannot run on this host, and is turned off", zap.String("probe", key), zap.Error(err))
		p.unavailable = errors.Join(p.unavailable, fmt.Errorf("%s is turned off: %w", key, err))
		return
	}
	p.add(started)
}

// probes passes the tracker's news on to each probe.
type probes []probe.Probe

func (ps probes) Update(target *process.Process) {
	for _, p := range ps {
		p.Update(target)
	}
}

func (ps probes) Remove(target *process.Process) {
	for _, p := range ps {
		p.Remove(target)
	}
}

func (ps probes) close() {
	var closed sync.WaitGroup
	for _, p := range ps {
		closed.Go(p.Close)
	}
	closed.Wait()
}
