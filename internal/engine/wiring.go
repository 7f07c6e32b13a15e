package engine

import (
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/scanner"
	"github.com/ebpfprof/ebpfprof/internal/memory/source"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/cuda"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/goruntime"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/javaheap"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/kernelheap"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/malloc"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/usdtheap"
	"github.com/ebpfprof/ebpfprof/internal/memory/watch"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/probe/calls"
	"github.com/ebpfprof/ebpfprof/internal/probe/cpu"
	"github.com/ebpfprof/ebpfprof/internal/probe/offcpu"
	"github.com/ebpfprof/ebpfprof/internal/stack"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes/jvm"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes/python"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes/v8js"
)

// wire is how the engine starts one probe.
type wire struct {
	// name is for errors. That of an optional probe is its key in the configuration.
	name   string
	wanted bool
	start  func(memory.Env) (probe.Probe, error)
	// optional marks a probe that needs what not every kernel has. If it cannot start, the
	// others go on without it.
	optional bool
	// detect is set for a source that competes for the main heap of processes. See source.Candidate.
	detect func(f *elffile.File, isProgram bool) (bool, error)
	// hasC is set for the one of those that reads the heap of a runtime, and not that of C.
	hasC func(f *elffile.File) bool
}

// wiring lists every probe, in the order in which they start. Of the sources that compete, the
// earlier is preferred, and its name is its value of heap.source.
func wiring(c *config.Config, o *Options) []wire {
	return []wire{
		// First, because it may refuse a pattern.
		{name: "counting calls", wanted: c.Calls.Enabled(), start: func(env memory.Env) (probe.Probe, error) { return calls.Start(env.Env, o.KernelProbes) }},
		{name: "CPU profiling", wanted: c.CPU.Enabled, start: withoutHeaps(cpu.Start)},
		{name: config.SourceGo, wanted: c.Heap.Allows(config.SourceGo), start: goruntime.Start, detect: goruntime.Detect, hasC: goruntime.HasC},
		{name: config.SourceUSDT, wanted: c.Heap.Allows(config.SourceUSDT), start: usdtheap.Start, detect: usdtheap.Detect},
		{name: "heap profiling", wanted: c.ProbesAllocators(), start: malloc.Start},
		{name: "heap.discover", wanted: c.ProbesAllocators() && c.Heap.Discover && c.ReadsJVM(), start: javaheap.Start, optional: true},
		{name: "off_cpu", wanted: c.OffCPU.Enabled, start: withoutHeaps(offcpu.Start), optional: true},
		{name: "kernel_heap", wanted: c.KernelHeap.Enabled, start: kernelheap.Start, optional: true},
		{name: "cuda", wanted: c.CUDA.Enabled, start: cuda.Start, optional: true},
		{name: "scan", wanted: c.Scan.Enabled, start: func(env memory.Env) (probe.Probe, error) { return scanner.Start(env, o.ScanRequests) }, optional: true},
		// After the heaps and the scan, whose figures it looks at.
		{name: "memory", wanted: c.Memory.Enabled, start: func(env memory.Env) (probe.Probe, error) { return watch.Start(env, o.readings, o.CountsEveryEnd) }, optional: true},
	}
}

func withoutHeaps(start func(probe.Env) (probe.Probe, error)) func(memory.Env) (probe.Probe, error) {
	return func(env memory.Env) (probe.Probe, error) { return start(env.Env) }
}

// Candidates returns the sources that compete for the main heap of processes, the best first.
func Candidates(c *config.Config) (candidates []source.Candidate) {
	for _, w := range wiring(c, &Options{}) {
		if w.wanted && w.detect != nil {
			candidates = append(candidates, source.Candidate{Source: w.name, Detect: w.detect, HasC: w.hasC})
		}
	}
	return candidates
}

// attachesPromptly reports whether new processes are to get their uprobes as they start.
func attachesPromptly(c *config.Config) bool {
	return c.ProbesAllocators() && c.Heap.Attach != config.AttachGrowing || c.CUDA.Enabled || c.Heap.Enabled && c.Heap.Source == config.SourceUSDT && len(c.Include) > 0
}

// kernelOptions says what the wanted probes need of the kernel.
func kernelOptions(c *config.Config) kernel.Options {
	return kernel.Options{
		RingBytes: int(c.Limits.RingBytes), StackDepth: c.Limits.StackDepth, StackBytes: int(c.Limits.StackBytes),
		Uprobes:      attachesPromptly(c) || c.ProbesAllocators(),
		FewCallers:   c.Heap.Enabled && c.Heap.Source != config.SourceGo || c.Memory.TakesStacks(),
		Tracepoints:  c.OffCPU.Enabled || c.KernelHeap.Enabled,
		Python:       c.ReadsPython(),
		JITs:         c.ReadsJVM() || c.ReadsV8(),
		ReturnProbes: map[string]*bool{"safe": new(true), "unsafe": new(false)}[c.ReturnProbes],
	}
}

// stackOptions gives unwind rules a sixth of limits.cache_bytes, and the runtimes a quarter more.
func stackOptions(c *config.Config, k *kernel.Kernel, log *zap.Logger) stack.Options {
	cache := int64(c.Limits.CacheBytes)
	o := stack.Options{Depth: c.Limits.StackDepth, CacheBytes: cache / 6, FunctionBytes: cache / 12, PerThread: c.KeepsThreadsApart(), Log: log}
	read := runtimes.NewCache(cache / 6)
	if c.ReadsPython() {
		o.Runtimes = append(o.Runtimes, python.New(k, read))
	}
	if c.ReadsJVM() {
		o.Runtimes = append(o.Runtimes, jvm.New(k, read, log))
	}
	if c.ReadsV8() {
		o.Runtimes = append(o.Runtimes, v8js.New(k, read))
	}
	return o
}
