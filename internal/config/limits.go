package config

import (
	"cmp"
	"math/bits"
)

// Limits bounds memory and work. Those without a default are chosen by ChooseLimits while they are 0.
type Limits struct {
	StackDepth int      `mapstructure:"stack_depth" default:"256" check:"range=1..800"`
	StackBytes ByteSize `mapstructure:"stack_bytes" default:"128KiB" check:"range=4096..1048576"`
	// LiveBlocks is how many blocks one source can track, in all processes together.
	LiveBlocks int      `mapstructure:"live_blocks" check:"range=0..2147483647"`
	CacheBytes ByteSize `mapstructure:"cache_bytes" check:"not_negative"`
	RingBytes  ByteSize `mapstructure:"ring_bytes" check:"ring_size"`
	// CallSeries bounds the combinations of process, thread and function whose calls are counted.
	CallSeries int `mapstructure:"call_series" check:"range=0..1048576"`
	// BacklogBytes is for the intervals that the pipelines could not take yet.
	BacklogBytes ByteSize `mapstructure:"backlog_bytes" check:"not_negative"`
	// ProbedProcesses is how many may have uprobes on one file.
	ProbedProcesses int `mapstructure:"probed_processes" check:"range=0..2147483647"`
	// ScanBytes is the memory that one scan of a heap may take. While it is 0, that is chosen for each scan.
	ScanBytes ByteSize `mapstructure:"scan_bytes" check:"not_negative"`
	// DebuginfodBytes is the most that downloaded debug files may take on disk.
	DebuginfodBytes ByteSize `mapstructure:"debuginfod_bytes" check:"not_negative"`
}

// Below denseSampling, in bytes, a large share of all allocations is recorded.
const denseSampling = 16 << 10

// ChooseLimits returns the limits with each 0 replaced by a value that suits the other
// settings and a host with so many CPUs.
func (c *Config) ChooseLimits(cpus int) Limits {
	l := c.Limits
	// Half of the ring is for copies of stacks, and each CPU may be making one.
	ring := max(2<<20, ByteSize(1)<<bits.Len(uint(cpus*int(l.StackBytes)-1)))
	blocks := 1 << 17
	if c.Heap.Enabled && c.Heap.SampleBytes < denseSampling || c.KernelHeap.Enabled && c.KernelHeap.SampleBytes < denseSampling {
		ring, blocks = max(ring, 32<<20), 1<<21
	}
	l.RingBytes = cmp.Or(l.RingBytes, min(ring, 64<<20))
	l.LiveBlocks = cmp.Or(l.LiveBlocks, blocks)
	l.CacheBytes = cmp.Or(l.CacheBytes, 48<<20)
	l.CallSeries = cmp.Or(l.CallSeries, 16384)
	l.BacklogBytes = cmp.Or(l.BacklogBytes, 16<<20)
	l.ProbedProcesses = cmp.Or(l.ProbedProcesses, 512)
	l.DebuginfodBytes = cmp.Or(l.DebuginfodBytes, 2<<30)
	return l
}
