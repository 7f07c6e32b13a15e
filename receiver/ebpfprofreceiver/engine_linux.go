package ebpfprofreceiver

import (
	"regexp"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/probe/calls"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// prepareEngine takes a valid configuration, and does not touch the kernel.
func prepareEngine(c *Config, o Observer) (startFunc, error) {
	cfg := profilerConfig(c)
	cfg.ListBlocks, cfg.ListEvents = o.Blocks, o.Events
	return func(log *zap.Logger) (profiler, error) {
		p, err := engine.Start(cfg, log)
		if err != nil {
			return nil, err
		}
		log.Info(describe(&cfg))
		return p, nil
	}, nil
}

func profilerConfig(c *Config) engine.Config {
	cfg := engine.Config{
		Include:          processRules(c.Include),
		Exclude:          processRules(c.Exclude),
		PerThread:        slices.Contains(c.SampleAttributes, otlp.ThreadID) || slices.Contains(c.SampleAttributes, otlp.ThreadName),
		DebugDirectories: c.Symbols.DebugDirectories,
		Limits: engine.Limits{
			StackDepth:      c.Limits.StackDepth,
			StackBytes:      int(c.Limits.StackBytes),
			LiveBlocks:      c.Limits.LiveBlocks,
			CacheBytes:      int(c.Limits.CacheBytes),
			RingBytes:       int(c.Limits.RingBytes),
			ProbedProcesses: c.Limits.ProbedProcesses,
		},
	}
	if c.CPU.Enabled {
		cfg.CPU = &engine.CPUConfig{
			Frequency:         c.CPU.Frequency,
			UserStacks:        c.CPU.Stacks != stacksKernel,
			KernelStacks:      c.CPU.Stacks != stacksUser,
			AllowUnsafeKernel: c.CPU.AllowUnsafeKernel,
		}
	}
	if c.Heap.Enabled {
		cfg.Heap = heapConfig(c)
	}
	if o := c.OffCPU; o.Enabled {
		cfg.OffCPU = &engine.OffCPUConfig{
			MinDuration:       time.Duration(o.MinDuration),
			MaxDuration:       time.Duration(o.MaxDuration),
			Interruptible:     slices.Contains(o.States, stateInterruptible),
			Uninterruptible:   slices.Contains(o.States, stateUninterruptible),
			Runnable:          slices.Contains(o.States, stateRunnable),
			OmitUserStacks:    o.Stacks == stacksKernel,
			OmitKernelStacks:  o.Stacks == stacksUser,
			AllowUnsafeKernel: c.CPU.AllowUnsafeKernel,
		}
	}
	if c.KernelHeap.Enabled {
		cfg.KernelHeap = &engine.KernelHeapConfig{SampleBytes: uint64(c.KernelHeap.SampleBytes), Leak: leakConfig(c.Leak)}
	}
	if c.CUDA.Enabled {
		cfg.CUDA = &engine.CUDAConfig{Leak: leakConfig(c.Leak)}
	}
	if c.Calls.enabled() {
		cfg.Calls = callsConfig(c)
	}
	return cfg
}

func callsConfig(c *Config) *engine.CallsConfig {
	config := &engine.CallsConfig{
		Groups: c.Calls.Groups, PerThread: c.Calls.PerThread, Between: (*calls.Between)(c.Calls.Between), MaxSeries: c.Limits.CallSeries,
	}
	for _, f := range c.Calls.Functions {
		// Validate has compiled it, and found one of the two empty.
		config.Functions = append(config.Functions, calls.Pattern{Symbol: regexp.MustCompile(f.Kernel + f.Symbol), Kernel: f.Kernel != "", Library: f.Library})
	}
	return config
}

func leakConfig(c LeakConfig) *engine.LeakConfig {
	if !c.Enabled {
		return nil
	}
	return &engine.LeakConfig{MinAge: time.Duration(c.MinAge), RequireGrowth: c.RequireGrowth}
}

func heapConfig(c *Config) *engine.HeapConfig {
	heap := &engine.HeapConfig{
		SampleBytes:    uint64(c.Heap.SampleBytes),
		MinSize:        uint64(c.Heap.MinSize),
		MaxSize:        uint64(c.Heap.MaxSize),
		Libraries:      c.Heap.Libraries,
		SymbolPrefixes: c.Heap.SymbolPrefixes,
		Mmap:           c.Heap.Mmap,
		Leak:           leakConfig(c.Leak),
	}
	if c.Heap.Source != sourceAuto {
		heap.Source = probe.HeapSource(c.Heap.Source)
	}
	if c.Heap.MaxOverheadPercent != Unlimited {
		heap.MaxOverhead = float64(c.Heap.MaxOverheadPercent) / 100
	}
	if c.ShortLived.Enabled {
		heap.ShortLived = &engine.ShortLivedConfig{
			MaxLifetime: time.Duration(c.ShortLived.MaxLifetime),
			ByFreeStack: c.ShortLived.Stack == stackOfFree,
		}
	}
	return heap
}

func processRules(rules []Rule) []process.Rule {
	compile := func(pattern string) *regexp.Regexp {
		if pattern == "" {
			return nil
		}
		return regexp.MustCompile(pattern) // Validate has compiled it.
	}
	id := func(given *int) int {
		if given == nil {
			return 0
		}
		return *given
	}
	var result []process.Rule
	for _, r := range rules {
		result = append(result, process.Rule{
			PID:           id(r.PID),
			TID:           id(r.TID),
			KernelThreads: r.KernelThreads,
			Comm:          compile(r.Comm),
			Executable:    compile(r.Executable),
			CommandLine:   compile(r.CommandLine),
			Cgroup:        compile(r.Cgroup),
			ContainerID:   r.ContainerID,
			Children:      r.Children == nil || *r.Children,
			ServiceName:   r.ServiceName,
		})
	}
	return result
}
