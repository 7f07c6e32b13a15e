package config

import (
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
)

func load(t *testing.T, text string) (*Config, error) {
	retrieved, err := confmap.NewRetrievedFromYAML([]byte(text))
	require.NoError(t, err)
	conf, err := retrieved.AsConf()
	require.NoError(t, err)
	cfg := Default()
	if err := conf.Unmarshal(cfg); err != nil {
		return nil, err
	}
	return cfg, confmap.Validate(cfg)
}

func mustLoad(t *testing.T, text string) *Config {
	cfg, err := load(t, text)
	require.NoError(t, err)
	return cfg
}

func TestDefaultsMayBeSpelledOutOrLeftEmpty(t *testing.T) {
	spelled, err := os.ReadFile("testdata/defaults.yaml")
	require.NoError(t, err)
	for _, text := range []string{string(spelled), "{}", "cpu:\nheap:\nleak:\noff_cpu:\ncalls:\nlimits:\ninclude:\nsample_attributes:\n"} {
		assert.Empty(t, cmp.Diff(Default(), mustLoad(t, text), cmpopts.EquateEmpty()))
	}
}

func TestSizesAcceptUnits(t *testing.T) {
	for text, want := range map[string]ByteSize{"1": 1, `"77"`: 77, "1e6": 1e6, "512KiB": 512 << 10, "2 MiB": 2 << 20, "2GiB": 2 << 30, "3kB": 3000} {
		assert.Equal(t, want, mustLoad(t, "heap: {sample_bytes: "+text+"}").Heap.SampleBytes, text)
	}
}

func TestAPrintedConfigurationReadsBack(t *testing.T) {
	for _, budget := range []string{"unlimited", "0.5"} {
		want := mustLoad(t, "{heap: {max_overhead_percent: "+budget+", max_size: 1MiB}, include: [{pid: 3}]}")
		conf := confmap.New()
		require.NoError(t, conf.Marshal(want))
		got := &Config{}
		require.NoError(t, conf.Unmarshal(got))
		assert.Empty(t, cmp.Diff(want, got, cmpopts.EquateEmpty()))
	}
}

func TestAProblemNamesItsKey(t *testing.T) {
	for text, want := range map[string]string{
		"cpus: {}":                "invalid keys: cpus",
		"cpu: {hertz: 9}":         "'cpu' has invalid keys: hertz",
		"include: [{name: a}]":    "'include[0]' has invalid keys: name",
		"collection_interval: 15": `'collection_interval' "15" is not a duration with a unit`,
		"collection_interval: 0":  "collection_interval: must be at least",
		"include: [{}]":           "include[0]: has nothing to match on",
		"include: [{service_name: a, children: true}]":                              "include[0]: has nothing to match on",
		"exclude: [{pid: 1}, {comm: ''}]":                                           "exclude[1]: has nothing to match on",
		"exclude: [{pid: 1, service_name: a}]":                                      "exclude[0].service_name:",
		"include: [{pid: 0}]":                                                       "include[0].pid:",
		"include: [{tid: -1}]":                                                      "include[0].tid:",
		"include: [{comm: (}]":                                                      "include[0].comm: error parsing regexp",
		"include: [{executable: '*.so'}]":                                           "include[0].executable:",
		"include: [{command_line: (}]":                                              "include[0].command_line:",
		"include: [{cgroup: (}]":                                                    "include[0].cgroup:",
		"include: [{container_id: my-shop}]":                                        "include[0].container_id:",
		"sample_attributes: [service.name, pid]":                                    "sample_attributes[1]: must be one of",
		"{cpu: {enabled: false}, heap: {enabled: false}, memory: {enabled: false}}": "nothing to profile",
		"{memory: {stacks: always}}":                                                "memory.stacks: must be one of growing, included, never",
		"cpu: {frequency: 0}":                                                       "cpu.frequency:",
		"cpu: {stacks: both}":                                                       "cpu.stacks:",
		"heap: {source: magic}":                                                     "heap.source: must be one of",
		"heap: {sample_bytes: 0}":                                                   "heap.sample_bytes:",
		"heap: {sample_bytes: 3GiB}":                                                "heap.sample_bytes:",
		"heap: {sample_bytes: 512k}":                                                `'heap.sample_bytes' "512k" is not a size`,
		"heap: {sample_bytes: 1.5}":                                                 "'heap.sample_bytes'",
		"heap: {min_size: -1}":                                                      "'heap.min_size'",
		"heap: {max_size: 99999999999GiB}":                                          "'heap.max_size'",
		"heap: {min_size: 9, max_size: 8}":                                          "heap.max_size:",
		"heap: {max_overhead_percent: 0}":                                           "heap.max_overhead_percent:",
		"heap: {max_overhead_percent: none}":                                        "'heap.max_overhead_percent'",
		"heap: {max_overhead_percent: .nan}":                                        "'heap.max_overhead_percent'",
		"heap: {libraries: ['']}":                                                   "heap.libraries:",
		"heap: {symbol_prefixes: ['']}":                                             "heap.symbol_prefixes:",
		"scan: {enabled: true, max_cpu_percent: 0}":                                 "scan.max_cpu_percent:",
		"{scan: {enabled: true}, memory: {enabled: false}}":                         "scan.enabled:",
		"leak: {min_age: -1s}":                                                      "leak.min_age:",
		"{heap: {enabled: false}, short_lived: {enabled: true}}":                    "short_lived.enabled:",
		"short_lived: {max_lifetime: 0}":                                            "short_lived.max_lifetime:",
		"short_lived: {stack: both}":                                                "short_lived.stack:",
		"symbols: {debug_directories: [debug]}":                                     "symbols.debug_directories[0]:",
		"limits: {stack_depth: 801}":                                                "limits.stack_depth:",
		"limits: {stack_bytes: 4095}":                                               "limits.stack_bytes:",
		"limits: {live_blocks: -1}":                                                 "limits.live_blocks:",
		"limits: {ring_bytes: 3MiB}":                                                "limits.ring_bytes:",
		"limits: {ring_bytes: 128KiB}":                                              "limits.ring_bytes:",
		"off_cpu: {min_duration: -1s}":                                              "off_cpu.min_duration:",
		"off_cpu: {max_duration: 1us}":                                              "off_cpu.max_duration:",
		"off_cpu: {states: [asleep]}":                                               "off_cpu.states[0]:",
		"off_cpu: {states: []}":                                                     "off_cpu.states:",
		"kernel_heap: {sample_bytes: 0}":                                            "kernel_heap.sample_bytes:",
		"calls: {groups: [xfs]}":                                                    "calls.groups[0]:",
		"calls: {functions: [{library: a}]}":                                        "calls.functions[0]:",
		"calls: {functions: [{library: a, kernel: b}]}":                             "calls.functions[0]:",
		"calls: {functions: [{symbol: (}]}":                                         "calls.functions[0].symbol:",
		"calls: {functions: [{kernel: (}]}":                                         "calls.functions[0].kernel:",
		"calls: {between: {start: a, stop: b}}":                                     "calls.between:",
		"calls: {groups: [vfs], between: {start: a}}":                               "calls.between.stop:",
		"limits: {call_series: -1}":                                                 "limits.call_series:",
	} {
		_, err := load(t, text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestEveryProblemIsReported(t *testing.T) {
	_, err := load(t, "{cpu: {frequency: -1}, include: [{comm: (}], limits: {stack_depth: 0}}")
	for _, key := range []string{"cpu.frequency", "include[0].comm", "limits.stack_depth"} {
		assert.ErrorContains(t, err, key)
	}
}

func TestEveryKeyReachesItsField(t *testing.T) {
	got := mustLoad(t, `
collection_interval: 1s
include:
  - {pid: 1, tid: 2, kernel_threads: false, comm: a, executable: b, command_line: c, cgroup: d, container_id: e, service_name: f}
exclude: [{pid: 3, children: false}]
sample_attributes: [thread.name]
runtimes: [python]
cpu: {frequency: 99, stacks: user, allow_unsafe_kernel: true}
heap: {source: uprobe, attach: growing, sample_bytes: 4, min_size: 5, max_size: 6, max_overhead_percent: 50, libraries: [g], symbol_prefixes: [h], mmap: true}
memory: {stacks: never}
leak: {min_age: 7s, require_growth: false}
scan: {enabled: true, max_cpu_percent: 16}
short_lived: {enabled: true, max_lifetime: 8ms, stack: free}
off_cpu: {enabled: true, min_duration: 1ms, max_duration: 2s, states: [runnable], stacks: kernel}
kernel_heap: {enabled: true, sample_bytes: 12}
return_probes: unsafe
storage: file_storage/q
service_names: auto
resource_attributes: {service.instance.id: {enabled: true}, host.name: {enabled: true}}
kubernetes: {log_directory: /r, node_name: s}
cuda: {enabled: true}
calls: {groups: [vfs], functions: [{kernel: j}, {library: k, symbol: l}], per_thread: true, between: {library: m, start: o, stop: p}}
symbols: {debug_directories: [/i], debuginfod_urls: ["https://j"], debuginfod_cache: /k}
limits: {stack_depth: 9, stack_bytes: 8KiB, live_blocks: 10, cache_bytes: 11, ring_bytes: 1MiB, call_series: 13, backlog_bytes: 14, probed_processes: 15, scan_bytes: 17, debuginfod_bytes: 18}
`)
	const second, ms = Duration(time.Second), Duration(time.Millisecond)
	assert.Equal(t, &Config{
		CollectionInterval: second,
		Include: []Rule{{
			PID: new(1), TID: new(2), KernelThreads: new(false), Comm: "a", Executable: "b", CommandLine: "c", Cgroup: "d",
			ContainerID: "e", ServiceName: "f",
		}},
		Exclude:          []Rule{{PID: new(3), Children: new(false)}},
		SampleAttributes: []string{"thread.name"}, Runtimes: []string{"python"}, ReturnProbes: "unsafe", Storage: "file_storage/q",
		ServiceNames: NamesAuto, ResourceAttributes: ResourceAttributes{Switch{true}, Switch{true}}, Kubernetes: Kubernetes{"/r", "s"},
		CPU: CPU{Enabled: true, Frequency: 99, Stacks: UserStacksOnly, AllowUnsafeKernel: true},
		Heap: Heap{
			Enabled: true, Source: SourceUprobe, Attach: AttachGrowing, SampleBytes: 4, MinSize: 5, MaxSize: 6, MaxOverheadPercent: 50,
			Libraries: []string{"g"}, SymbolPrefixes: []string{"h"}, Mmap: true,
		},
		Memory:     Memory{Enabled: true, Stacks: StacksNever},
		Leak:       Leak{Enabled: true, MinAge: 7 * second},
		Scan:       Scan{Enabled: true, MaxCPUPercent: 16},
		ShortLived: ShortLived{Enabled: true, MaxLifetime: 8 * ms, Stack: "free"},
		OffCPU:     OffCPU{Enabled: true, MinDuration: ms, MaxDuration: 2 * second, States: []string{Runnable}, Stacks: KernelStacksOnly},
		KernelHeap: KernelHeap{Enabled: true, SampleBytes: 12},
		CUDA:       CUDA{Enabled: true},
		Calls: Calls{
			Groups: []string{"vfs"}, Functions: []FunctionPattern{{Kernel: "j"}, {Library: "k", Symbol: "l"}},
			PerThread: true, Between: &Between{Library: "m", Start: "o", Stop: "p"},
		},
		Symbols: Symbols{DebugDirectories: []string{"/i"}, DebuginfodURLs: []string{"https://j"}, DebuginfodCache: "/k"},
		Limits: Limits{
			StackDepth: 9, StackBytes: 8 << 10, LiveBlocks: 10, CacheBytes: 11, RingBytes: 1 << 20, CallSeries: 13, BacklogBytes: 14, ProbedProcesses: 15, ScanBytes: 17, DebuginfodBytes: 18,
		},
	}, got)
	assert.True(t, got.KeepsThreadsApart())
	assert.True(t, got.ShortLived.ByFreeStack())
	assert.Equal(t, got.Limits, got.ChooseLimits(2), "limits that are given stay")
}

func TestTheRingAndTheTableGrowWithTheCPUsAndWithDenseSampling(t *testing.T) {
	for _, c := range []struct {
		text       string
		cpus       int
		ring       ByteSize
		liveBlocks int
	}{
		{"{}", 2, 2 << 20, 1 << 17},
		{"{}", 48, 8 << 20, 1 << 17},
		{"{}", 4096, 64 << 20, 1 << 17},
		{"heap: {sample_bytes: 1}", 2, 32 << 20, 1 << 21},
		{"kernel_heap: {sample_bytes: 1}", 2, 2 << 20, 1 << 17},
		{"kernel_heap: {sample_bytes: 1, enabled: true}", 2, 32 << 20, 1 << 21},
	} {
		limits := mustLoad(t, c.text).ChooseLimits(c.cpus)
		assert.Equal(t, []any{c.ring, c.liveBlocks}, []any{limits.RingBytes, limits.LiveBlocks}, "%+v", c)
	}
}
