package config

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/probe/calls"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

func TestEverySettingReachesTheProfiler(t *testing.T) {
	got := profilerConfig(mustLoad(t, `
include:
  - {pid: 1, tid: 2, kernel_threads: false, comm: a, executable: b, command_line: c, cgroup: d, container_id: e, service_name: f}
exclude: [{pid: 3, children: false}]
sample_attributes: [thread.name]
cpu: {frequency: 99, stacks: user, allow_unsafe_kernel: true}
heap: {source: uprobe, sample_bytes: 4, min_size: 5, max_size: 6, max_overhead_percent: 50, libraries: [g], symbol_prefixes: [h], mmap: true}
leak: {min_age: 7s, require_growth: false}
short_lived: {enabled: true, max_lifetime: 8ms, stack: free}
off_cpu: {enabled: true, min_duration: 1ms, max_duration: 2s, states: [runnable, uninterruptible]}
kernel_heap: {enabled: true, sample_bytes: 12}
cuda: {enabled: true}
calls: {groups: [vfs], functions: [{kernel: j}, {library: k, symbol: l}], per_thread: true, between: {library: m, start: o, stop: p}}
symbols: {debug_directories: [/i]}
limits: {stack_depth: 9, stack_bytes: 8KiB, live_blocks: 10, cache_bytes: 11, ring_bytes: 1MiB, call_series: 13}
`))
	re := regexp.MustCompile
	assert.Equal(t, engine.Config{
		Include: []process.Rule{{
			PID: 1, TID: 2, KernelThreads: new(false), Comm: re("a"), Executable: re("b"), CommandLine: re("c"), Cgroup: re("d"),
			ContainerID: "e", Children: true, ServiceName: "f",
		}},
		Exclude:   []process.Rule{{PID: 3}},
		PerThread: true,
		CPU:       &engine.CPUConfig{Frequency: 99, UserStacks: true, AllowUnsafeKernel: true},
		Heap: &engine.HeapConfig{
			Source: "uprobe", SampleBytes: 4, MinSize: 5, MaxSize: 6, MaxOverhead: 0.5,
			Libraries: []string{"g"}, SymbolPrefixes: []string{"h"}, Mmap: true,
			Leak:       &engine.LeakConfig{MinAge: 7 * time.Second},
			ShortLived: &engine.ShortLivedConfig{MaxLifetime: 8 * time.Millisecond, ByFreeStack: true},
		},
		OffCPU: &engine.OffCPUConfig{
			MinDuration: time.Millisecond, MaxDuration: 2 * time.Second, Uninterruptible: true, Runnable: true, AllowUnsafeKernel: true,
		},
		KernelHeap: &engine.KernelHeapConfig{SampleBytes: 12, Leak: &engine.LeakConfig{MinAge: 7 * time.Second}},
		CUDA:       &engine.CUDAConfig{Leak: &engine.LeakConfig{MinAge: 7 * time.Second}},
		Calls: &engine.CallsConfig{
			Groups: []string{"vfs"}, Functions: []calls.Pattern{{Symbol: re("j"), Kernel: true}, {Symbol: re("l"), Library: "k"}},
			PerThread: true, Between: &calls.Between{Library: "m", Start: "o", Stop: "p"}, MaxSeries: 13,
		},
		DebugDirectories: []string{"/i"},
		Limits:           engine.Limits{StackDepth: 9, StackBytes: 8 << 10, LiveBlocks: 10, CacheBytes: 11, RingBytes: 1 << 20},
	}, got)

	got = profilerConfig(mustLoad(t, "{cpu: {enabled: false}, heap: {max_overhead_percent: unlimited}, leak: {enabled: false}}"))
	assert.Nil(t, got.CPU)
	assert.Equal(t, &engine.HeapConfig{SampleBytes: 512 << 10}, got.Heap)
}

func TestTheStartLineSaysWhetherUprobesAreUsed(t *testing.T) {
	for text, want := range map[string]string{
		"{}":                     "Profiling CPU at 19 Hz, heap, leaks in every process; no uprobes are used on allocators, so only Go programs and those with USDT probes give heap data: add an include rule to get it for others",
		"heap: {source: usdt}":   "Profiling CPU at 19 Hz, heap, leaks in every process; no uprobes are used on allocators, and only programs with USDT probes give heap data",
		"heap: {source: go}":     "Profiling CPU at 19 Hz, heap, leaks in every process; no uprobes are used, and only Go programs give heap data",
		"include: [{pid: 1}]":    "Profiling CPU at 19 Hz, heap, leaks in the processes that include selects; uprobes may be used on them",
		"heap: {source: uprobe}": "Profiling CPU at 19 Hz, heap, leaks in every process; uprobes may be used on them",
		"heap: {enabled: false}": "Profiling CPU at 19 Hz in every process; no uprobes are used",
		"{heap: {enabled: false}, cuda: {enabled: true}}": "Profiling CPU at 19 Hz, CUDA in every process; uprobes may be used on them, but not for their heaps",
	} {
		cfg := profilerConfig(mustLoad(t, text))
		assert.Equal(t, want, describe(&cfg))
	}
}
