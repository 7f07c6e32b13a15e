package config

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
)

// Config is the receiver's YAML. docs/configuration.md describes every key.
type Config struct {
	CollectionInterval Duration `mapstructure:"collection_interval"`
	// Include is empty to select every process. Exclude wins over it.
	Include          []Rule   `mapstructure:"include"`
	Exclude          []Rule   `mapstructure:"exclude"`
	SampleAttributes []string `mapstructure:"sample_attributes"`

	CPU        CPUConfig        `mapstructure:"cpu"`
	OffCPU     OffCPUConfig     `mapstructure:"off_cpu"`
	Heap       HeapConfig       `mapstructure:"heap"`
	Leak       LeakConfig       `mapstructure:"leak"`
	ShortLived ShortLivedConfig `mapstructure:"short_lived"`
	KernelHeap KernelHeapConfig `mapstructure:"kernel_heap"`
	CUDA       CUDAConfig       `mapstructure:"cuda"`
	Calls      CallsConfig      `mapstructure:"calls"`
	Symbols    SymbolsConfig    `mapstructure:"symbols"`
	Limits     LimitsConfig     `mapstructure:"limits"`
}

// Rule selects processes. Every key that is given must match.
type Rule struct {
	PID           *int  `mapstructure:"pid"`
	TID           *int  `mapstructure:"tid"`
	KernelThreads *bool `mapstructure:"kernel_threads"`
	// Comm, Executable, CommandLine and Cgroup are regular expressions.
	Comm        string `mapstructure:"comm"`
	Executable  string `mapstructure:"executable"`
	CommandLine string `mapstructure:"command_line"`
	Cgroup      string `mapstructure:"cgroup"`
	// ContainerID is a prefix.
	ContainerID string `mapstructure:"container_id"`
	// Children extends a match to descendants. Nil means true.
	Children    *bool  `mapstructure:"children"`
	ServiceName string `mapstructure:"service_name"`
}

// CPUConfig configures CPU sampling.
type CPUConfig struct {
	Enabled   bool   `mapstructure:"enabled"`
	Frequency int    `mapstructure:"frequency"`
	Stacks    string `mapstructure:"stacks"`
	// AllowUnsafeKernel samples user stacks even on a kernel that this can lock up.
	AllowUnsafeKernel bool `mapstructure:"allow_unsafe_kernel"`
}

// HeapConfig configures heap profiling.
type HeapConfig struct {
	Enabled     bool     `mapstructure:"enabled"`
	Source      string   `mapstructure:"source"`
	SampleBytes ByteSize `mapstructure:"sample_bytes"`
	MinSize     ByteSize `mapstructure:"min_size"`
	// MaxSize is 0 for no limit.
	MaxSize            ByteSize `mapstructure:"max_size"`
	MaxOverheadPercent Budget   `mapstructure:"max_overhead_percent"`
	Libraries          []string `mapstructure:"libraries"`
	SymbolPrefixes     []string `mapstructure:"symbol_prefixes"`
	Mmap               bool     `mapstructure:"mmap"`
}

// LeakConfig says which blocks count as leaked.
type LeakConfig struct {
	Enabled       bool     `mapstructure:"enabled"`
	MinAge        Duration `mapstructure:"min_age"`
	RequireGrowth bool     `mapstructure:"require_growth"`
}

// ShortLivedConfig says which blocks count as short-lived.
type ShortLivedConfig struct {
	Enabled     bool     `mapstructure:"enabled"`
	MaxLifetime Duration `mapstructure:"max_lifetime"`
	Stack       string   `mapstructure:"stack"`
}

// SymbolsConfig says where names are looked for.
type SymbolsConfig struct {
	DebugDirectories []string `mapstructure:"debug_directories"`
}

// LimitsConfig bounds memory and work. The profiler chooses LiveBlocks,
// CacheBytes, RingBytes, CallSeries, BacklogBytes and ProbedProcesses when they are 0.
type LimitsConfig struct {
	StackDepth int      `mapstructure:"stack_depth"`
	StackBytes ByteSize `mapstructure:"stack_bytes"`
	LiveBlocks int      `mapstructure:"live_blocks"`
	CacheBytes ByteSize `mapstructure:"cache_bytes"`
	RingBytes  ByteSize `mapstructure:"ring_bytes"`
	CallSeries int      `mapstructure:"call_series"`
	// BacklogBytes is for the intervals that the pipelines could not take yet.
	BacklogBytes ByteSize `mapstructure:"backlog_bytes"`
	// ProbedProcesses is how many may have uprobes on one file.
	ProbedProcesses int `mapstructure:"probed_processes"`
}

// OffCPUConfig says which waits count as off-CPU time. MaxDuration is 0 for no limit.
type OffCPUConfig struct {
	Enabled     bool     `mapstructure:"enabled"`
	MinDuration Duration `mapstructure:"min_duration"`
	MaxDuration Duration `mapstructure:"max_duration"`
	States      []string `mapstructure:"states"`
	Stacks      string   `mapstructure:"stacks"`
}

// KernelHeapConfig configures profiling of the kernel's heap.
type KernelHeapConfig struct {
	Enabled     bool     `mapstructure:"enabled"`
	SampleBytes ByteSize `mapstructure:"sample_bytes"`
}

// CUDAConfig configures profiling of CUDA memory and copies.
type CUDAConfig struct {
	Enabled bool `mapstructure:"enabled"`
}

// CallsConfig says which calls are counted and timed.
type CallsConfig struct {
	Groups    []string          `mapstructure:"groups"`
	Functions []FunctionPattern `mapstructure:"functions"`
	PerThread bool              `mapstructure:"per_thread"`
	// Between is nil to measure all the time.
	Between *BetweenConfig `mapstructure:"between"`
}

func (c *CallsConfig) enabled() bool { return len(c.Groups)+len(c.Functions) > 0 }

// FunctionPattern has either Kernel or Symbol, which are regular expressions.
type FunctionPattern struct {
	Kernel string `mapstructure:"kernel"`
	// Library is empty for the executable.
	Library string `mapstructure:"library"`
	Symbol  string `mapstructure:"symbol"`
}

// BetweenConfig names the functions that start and stop the measuring of a process.
type BetweenConfig struct {
	// Library is empty for the executable.
	Library string `mapstructure:"library"`
	Start   string `mapstructure:"start"`
	Stop    string `mapstructure:"stop"`
}

// The values of cpu.stacks, heap.source, short_lived.stack and off_cpu.states.
const (
	stacksAll    = "all"
	stacksUser   = "user"
	stacksKernel = "kernel"

	sourceAuto   = "auto"
	sourceUprobe = "uprobe"
	sourceUSDT   = "usdt"
	sourceGo     = "go"

	stackOfAllocation = "allocation"
	stackOfFree       = "free"

	stateInterruptible   = "interruptible"
	stateUninterruptible = "uninterruptible"
	stateRunnable        = "runnable"
)

func defaultConfig() *Config {
	return &Config{
		CollectionInterval: Duration(15 * time.Second),
		SampleAttributes:   []string{otlp.ServiceName, otlp.ProcessPID, otlp.ContainerID},
		CPU:                CPUConfig{Enabled: true, Frequency: 19, Stacks: stacksAll},
		OffCPU: OffCPUConfig{
			MinDuration: Duration(100 * time.Microsecond),
			States:      []string{stateInterruptible, stateUninterruptible},
			Stacks:      stacksAll,
		},
		Heap:       HeapConfig{Enabled: true, Source: sourceAuto, SampleBytes: 512 << 10, MaxOverheadPercent: 2},
		Leak:       LeakConfig{Enabled: true, MinAge: Duration(time.Minute), RequireGrowth: true},
		ShortLived: ShortLivedConfig{MaxLifetime: Duration(time.Millisecond), Stack: stackOfAllocation},
		KernelHeap: KernelHeapConfig{SampleBytes: 512 << 10},
		Symbols:    SymbolsConfig{DebugDirectories: []string{"/usr/lib/debug"}},
		Limits:     LimitsConfig{StackDepth: 256, StackBytes: 128 << 10},
	}
}
