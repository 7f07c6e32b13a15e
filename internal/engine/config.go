package engine

import (
	"cmp"
	"math/bits"
	"runtime"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/cuda"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/kernelheap"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/malloc"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/probe/calls"
	"github.com/ebpfprof/ebpfprof/internal/probe/cpu"
	"github.com/ebpfprof/ebpfprof/internal/probe/offcpu"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Config says what to profile. The caller has validated it.
type Config struct {
	// Include is empty to select every process. Exclude wins over it.
	Include, Exclude []process.Rule
	// PerThread keeps the samples of different threads apart.
	PerThread bool
	// ListBlocks and ListEvents ask for the Blocks and Events of each process.
	ListBlocks, ListEvents bool
	// A probe's configuration is nil when it is off.
	CPU              *CPUConfig
	Heap             *HeapConfig
	OffCPU           *OffCPUConfig
	KernelHeap       *KernelHeapConfig
	CUDA             *CUDAConfig
	Calls            *CallsConfig
	DebugDirectories []string
	Limits           Limits
	// StallPatience is for how long uprobes stay on while no event is read. 0 is the default.
	StallPatience time.Duration
}

type (
	// CPUConfig configures CPU sampling.
	CPUConfig = cpu.Config
	// HeapConfig configures heap profiling.
	HeapConfig = malloc.Config
	// OffCPUConfig configures off-CPU profiling.
	OffCPUConfig = offcpu.Config
	// KernelHeapConfig configures profiling of the kernel's heap.
	KernelHeapConfig = kernelheap.Config
	// CUDAConfig configures profiling of CUDA memory.
	CUDAConfig = cuda.Config
	// CallsConfig says which calls are counted.
	CallsConfig = calls.Config
	// LeakConfig says which blocks count as leaked.
	LeakConfig = leak.Config
	// ShortLivedConfig says which blocks count as short-lived.
	ShortLivedConfig = memory.ShortLivedConfig
)

// Limits bounds memory and work. Those of the second line are
// chosen to suit the rest of the configuration when they are 0.
type Limits struct {
	StackDepth, StackBytes                             int
	LiveBlocks, CacheBytes, RingBytes, ProbedProcesses int
}

// UsesUprobes reports whether any process can get uprobes on its allocator.
func (c *Config) UsesUprobes() bool {
	return c.Heap != nil && (c.Heap.Source == probe.HeapUprobe || c.Heap.Source == probe.HeapAuto && len(c.Include) > 0)
}

// attachesPromptly reports whether new processes are to get their uprobes as they start.
func (c *Config) attachesPromptly() bool {
	return c.UsesUprobes() || c.CUDA != nil || c.Heap != nil && c.Heap.Source == probe.HeapUSDT && len(c.Include) > 0
}

const (
	defaultCacheBytes      = 48 << 20
	defaultProbedProcesses = 512
	// Below denseSampling, in bytes, a large share of all allocations is recorded.
	denseSampling = 16 << 10
)

// limits returns the limits with their defaults filled in.
func (c *Config) limits() Limits {
	// Half of the ring is for stack copies, and each CPU may be making one.
	ring, blocks := max(2<<20, 1<<bits.Len(uint(runtime.NumCPU()*c.Limits.StackBytes-1))), 1<<17
	if c.Heap != nil && c.Heap.SampleBytes < denseSampling || c.KernelHeap != nil && c.KernelHeap.SampleBytes < denseSampling {
		ring, blocks = max(ring, 32<<20), 1<<21
	}
	l := c.Limits
	l.RingBytes = cmp.Or(l.RingBytes, min(ring, 64<<20))
	l.LiveBlocks = cmp.Or(l.LiveBlocks, blocks)
	l.CacheBytes = cmp.Or(l.CacheBytes, defaultCacheBytes)
	l.ProbedProcesses = cmp.Or(l.ProbedProcesses, defaultProbedProcesses)
	return l
}
