package engine

import (
	"fmt"

	"github.com/ebpfprof/ebpfprof/internal/memory/source"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/goruntime"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/malloc"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/usdtheap"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// startHeapProbes adds the chooser of heap sources, and then each source that it may choose.
func (p *Profiler) startHeapProbes(env probe.Env, c *Config, limits Limits, add func(probe.Probe)) error {
	h := *c.Heap
	h.LiveBlocks = limits.LiveBlocks
	chooser := source.Start(env, h.Source, func(target *process.Process) { p.probes.Update(target) })
	add(chooser)
	env.HeapSource = chooser.Source

	if h.Source == probe.HeapAuto || h.Source == probe.HeapUSDT {
		add(usdtheap.New(env, usdtheap.Config{
			Period: int64(h.SampleBytes), MinSize: h.MinSize, MaxSize: h.MaxSize,
			Leak: h.Leak, ShortLived: h.ShortLived, LiveBlocks: h.LiveBlocks,
		}))
	}
	if h.Source == probe.HeapAuto || h.Source == probe.HeapGo {
		add(goruntime.New(env, goruntime.Config{MinSize: h.MinSize, MaxSize: h.MaxSize, Leak: h.Leak, StackDepth: limits.StackDepth}))
	}
	if c.UsesUprobes() {
		started, err := malloc.Start(env, h)
		if err != nil {
			return fmt.Errorf("start heap profiling: %w", err)
		}
		add(started)
	}
	return nil
}
