package compat

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"

	prof "github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver"
)

// effects says what each key of every-key.yaml does to c. The collector joins keys with "::".
func effects(c *prof.Config) map[string]func() {
	return map[string]func(){
		"collection_interval": sets(&c.CollectionInterval, prof.Duration(7*time.Second)),
		"include": sets(&c.Include, []prof.Rule{{
			PID: new(101), TID: new(102), KernelThreads: new(false), Comm: "^shop$", Executable: "^/opt/shop/",
			CommandLine: "--port=80", Cgroup: `/shop\.service$`, ContainerID: "0123abc", Children: new(true), ServiceName: "shop",
		}}),
		"exclude": sets(&c.Exclude, []prof.Rule{{
			PID: new(201), TID: new(202), KernelThreads: new(true), Comm: "^backup$", Executable: "^/opt/backup/",
			CommandLine: "--nightly", Cgroup: `/backup\.service$`, ContainerID: "4567def", Children: new(false),
		}}),
		"sample_attributes": sets(&c.SampleAttributes, []string{
			"service.name", "process.pid", "container.id", "thread.name", "thread.id", "process.executable.name",
		}),

		"cpu::enabled":             sets(&c.CPU.Enabled, true),
		"cpu::frequency":           sets(&c.CPU.Frequency, 97),
		"cpu::stacks":              sets(&c.CPU.Stacks, "user"),
		"cpu::allow_unsafe_kernel": sets(&c.CPU.AllowUnsafeKernel, true),

		"off_cpu::enabled":      sets(&c.OffCPU.Enabled, true),
		"off_cpu::min_duration": sets(&c.OffCPU.MinDuration, prof.Duration(250*time.Microsecond)),
		"off_cpu::max_duration": sets(&c.OffCPU.MaxDuration, prof.Duration(3*time.Second)),
		"off_cpu::states":       sets(&c.OffCPU.States, []string{"runnable", "uninterruptible", "interruptible"}),
		"off_cpu::stacks":       sets(&c.OffCPU.Stacks, "kernel"),

		"heap::enabled":              sets(&c.Heap.Enabled, true),
		"heap::source":               sets(&c.Heap.Source, "uprobe"),
		"heap::sample_bytes":         sets(&c.Heap.SampleBytes, 4<<10),
		"heap::min_size":             sets(&c.Heap.MinSize, 16),
		"heap::max_size":             sets(&c.Heap.MaxSize, 1_000_000_000),
		"heap::max_overhead_percent": sets(&c.Heap.MaxOverheadPercent, 3.5),
		"heap::libraries":            sets(&c.Heap.Libraries, []string{"libpool.so"}),
		"heap::symbol_prefixes":      sets(&c.Heap.SymbolPrefixes, []string{"my_"}),
		"heap::mmap":                 sets(&c.Heap.Mmap, true),

		"leak::enabled":        sets(&c.Leak.Enabled, true),
		"leak::min_age":        sets(&c.Leak.MinAge, prof.Duration(5*time.Minute)),
		"leak::require_growth": sets(&c.Leak.RequireGrowth, true),

		"short_lived::enabled":      sets(&c.ShortLived.Enabled, true),
		"short_lived::max_lifetime": sets(&c.ShortLived.MaxLifetime, prof.Duration(20*time.Millisecond)),
		"short_lived::stack":        sets(&c.ShortLived.Stack, "free"),

		"kernel_heap::enabled":      sets(&c.KernelHeap.Enabled, true),
		"kernel_heap::sample_bytes": sets(&c.KernelHeap.SampleBytes, 8<<10),

		"cuda::enabled": sets(&c.CUDA.Enabled, true),

		"calls::groups": sets(&c.Calls.Groups, []string{"syscalls", "vfs", "ext4", "page_cache", "libc", "mpi"}),
		"calls::functions": sets(&c.Calls.Functions, []prof.FunctionPattern{
			{Library: "libssl", Symbol: "^SSL_read$"}, {Symbol: "^parse_"}, {Kernel: "^tcp_sendmsg$"},
		}),
		"calls::per_thread": sets(&c.Calls.PerThread, true),
		"calls::between":    sets(&c.Calls.Between, &prof.BetweenConfig{Library: "libjob", Start: "job_begin", Stop: "job_end"}),

		"symbols::debug_directories": sets(&c.Symbols.DebugDirectories, []string{"/opt/debug", "/usr/lib/debug"}),

		"limits::stack_depth":      sets(&c.Limits.StackDepth, 128),
		"limits::stack_bytes":      sets(&c.Limits.StackBytes, 64<<10),
		"limits::live_blocks":      sets(&c.Limits.LiveBlocks, 50_000),
		"limits::cache_bytes":      sets(&c.Limits.CacheBytes, 32<<20),
		"limits::ring_bytes":       sets(&c.Limits.RingBytes, 2<<20),
		"limits::call_series":      sets(&c.Limits.CallSeries, 3000),
		"limits::backlog_bytes":    sets(&c.Limits.BacklogBytes, 16<<20),
		"limits::probed_processes": sets(&c.Limits.ProbedProcesses, 40),
	}
}

func sets[T any](field *T, value T) func() { return func() { *field = value } }

// load lays a receiver's section over c, as the collector does, and returns c.
func load(t *testing.T, c *prof.Config, section map[string]any) *prof.Config {
	t.Helper()
	require.NoError(t, confmap.NewFromStringMap(section).Unmarshal(c))
	return c
}

// readEveryKey returns a release's every-key.yaml, and the keys of effects that it has.
func readEveryKey(t *testing.T, release string) (conf *confmap.Conf, keys []string) {
	t.Helper()
	var section map[string]any
	readYAML(t, release, "every-key.yaml", &section)
	conf = confmap.NewFromStringMap(section)
	for _, key := range conf.AllKeys() {
		// The keys of calls.between go together, since they make one pointer.
		if strings.HasPrefix(key, "calls::between::") {
			key = "calls::between"
		}
		require.Contains(t, effects(&prof.Config{}), key)
		keys = append(keys, key)
	}
	require.NotEmpty(t, keys)
	return conf, slices.Compact(keys)
}

func TestAConfigurationWithEveryKeyLoadsAndIsValid(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		conf, keys := readEveryKey(t, release)
		want := defaultConfig(t)
		for _, key := range keys {
			effects(want)[key]()
		}
		got := load(t, defaultConfig(t), conf.ToStringMap())
		assert.Equal(t, want, got)
		assert.NoError(t, got.Validate())
	})
}

// Loaded together, two keys that are both true could swap their fields unnoticed.
func TestEachKeyAloneSetsOnlyItsOwnField(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		conf, keys := readEveryKey(t, release)
		for _, key := range keys {
			want := &prof.Config{}
			effects(want)[key]()
			assert.Equal(t, want, load(t, &prof.Config{}, map[string]any{key: conf.Get(key)}), key)
		}
	})
}

func TestReleasedConfigurationsAreStillValid(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		var sections map[string]map[string]any
		readYAML(t, release, "configurations.yaml", &sections)
		require.NotEmpty(t, sections)
		for name, section := range sections {
			t.Run(name, func(t *testing.T) { assert.NoError(t, load(t, defaultConfig(t), section).Validate()) })
		}
	})
}

func TestSizesAndBudgetsKeepTheirSpellings(t *testing.T) {
	for spelling, want := range map[any]prof.ByteSize{
		3: 3, 3e6: 3e6, "3": 3, "3B": 3, "3kB": 3e3, "3KB": 3e3, "3MB": 3e6, "3GB": 3e9,
		"3KiB": 3 << 10, "3 KiB": 3 << 10, "3MiB": 3 << 20, "3GiB": 3 << 30,
	} {
		c := load(t, defaultConfig(t), map[string]any{"heap::max_size": spelling})
		assert.Equal(t, want, c.Heap.MaxSize, "%#v", spelling)
	}
	for spelling, want := range map[any]prof.Budget{5: 5, 0.5: 0.5, "0.5": 0.5, "unlimited": prof.Unlimited} {
		c := load(t, defaultConfig(t), map[string]any{"heap::max_overhead_percent": spelling})
		assert.Equal(t, want, c.Heap.MaxOverheadPercent, "%#v", spelling)
	}
}
