package profiler

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Config says what to profile. The caller has validated it.
type Config struct {
	// Include is empty to select every process. Exclude wins over it.
	Include, Exclude []process.Rule
	// PerThread keeps the samples of different threads apart.
	PerThread bool
	// CPU and Heap are nil when they are off.
	CPU              *CPUConfig
	Heap             *HeapConfig
	DebugDirectories []string
	Limits           Limits
}

// CPUConfig configures CPU sampling.
type CPUConfig struct {
	Frequency                int
	UserStacks, KernelStacks bool
	// AllowUnsafeKernel samples user stacks even on a kernel that this can lock up.
	AllowUnsafeKernel bool
}

// HeapConfig configures heap profiling.
type HeapConfig struct {
	// ForceUprobes puts uprobes on every selected process. Otherwise only the
	// processes that an include rule selects get them.
	ForceUprobes bool
	SampleBytes  uint64
	// MaxSize is 0 for no limit.
	MinSize, MaxSize uint64
	// MaxOverhead is a share of the target's CPU time, as in 0.02. It is 0 for
	// no limit.
	MaxOverhead               float64
	Libraries, SymbolPrefixes []string
	Mmap                      bool
	// Leak and ShortLived are nil when they are off.
	Leak       *LeakConfig
	ShortLived *ShortLivedConfig
}

// LeakConfig says which blocks count as leaked.
type LeakConfig struct {
	MinAge        time.Duration
	RequireGrowth bool
}

// ShortLivedConfig says which blocks count as short-lived.
type ShortLivedConfig struct {
	MaxLifetime time.Duration
	// ByFreeStack charges a block to the stack that freed it.
	ByFreeStack bool
}

// Limits bounds memory and work. LiveBlocks, CacheBytes and RingBytes are
// chosen to suit the rest of the configuration when they are 0.
type Limits struct {
	StackDepth, StackBytes            int
	LiveBlocks, CacheBytes, RingBytes int
}

// UsesUprobes reports whether any process can get uprobes.
func (c *Config) UsesUprobes() bool {
	return c.Heap != nil && (c.Heap.ForceUprobes || len(c.Include) > 0)
}
