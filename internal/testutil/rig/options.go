package rig

import (
	"os"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// Settings is all that a test starts the engine with.
type Settings struct {
	config.Config
	engine.Options
}

// Option changes the settings.
type Option func(*Settings)

// ExactHeap traces every block with no budget, and calls every live one leaked.
func ExactHeap(c *Settings) {
	c.Heap.Enabled, c.Heap.SampleBytes, c.Heap.MaxOverheadPercent = true, 1, config.Unlimited
	c.Leak = config.Leak{Enabled: true, MinAge: 1}
	c.Limits.RingBytes, c.Limits.LiveBlocks = 16<<20, 1<<17
}

// WithCPU samples the CPU often enough for a short test.
func WithCPU(c *Settings) {
	c.CPU.Enabled, c.CPU.Frequency = true, Sized(997, 199)
	c.Limits.RingBytes = 16 << 20
}

// ShortLived returns the settings for short-lived blocks.
func ShortLived(maxLifetime time.Duration, byFreeStack bool) config.ShortLived {
	c := config.ShortLived{Enabled: true, MaxLifetime: config.Duration(maxLifetime)}
	if byFreeStack {
		c.Stack = "free"
	}
	return c
}

// LeaksByGrowth turns verdicts on, unless another option has said what counts as leaked.
func LeaksByGrowth(c *Settings) {
	if !c.Leak.Enabled {
		c.Leak = config.Leak{Enabled: true, MinAge: 1, RequireGrowth: true}
	}
}

// WatchMemory watches growth and regions. The stacks of new mappings are taken as memory.stacks says.
func WatchMemory(stacks string) Option {
	return func(c *Settings) {
		c.Memory = config.Memory{Enabled: true, Stacks: stacks}
		LeaksByGrowth(c)
	}
}

// Scanning scans the heap of each growing process as often as it is due, whatever that costs.
func Scanning(c *Settings) {
	c.Scan = config.Scan{Enabled: true, MaxCPUPercent: 100}
	if !c.Memory.Enabled {
		WatchMemory(config.StacksNever)(c)
	}
}

// UserStacksOnly leaves kernel frames out of CPU samples.
func UserStacksOnly(c *Settings) { c.CPU.Stacks = config.UserStacksOnly }

// Including selects processes by rules.
func Including(rules ...config.Rule) Option { return func(c *Settings) { c.Include = rules } }

// PIDs selects programs and their children.
func PIDs(programs ...*workload.Program) Option {
	return func(c *Settings) {
		for _, p := range programs {
			c.Include = append(c.Include, config.Rule{PID: new(p.PID)})
		}
	}
}

// ByThread keeps the samples of threads apart.
func ByThread(c *Settings) { c.SampleAttributes = []string{otlp.ThreadID} }

// FromSource sets heap.source.
func FromSource(source string) Option { return func(c *Settings) { c.Heap.Source = source } }

// Discovering sets heap.discover.
func Discovering(c *Settings) { c.Heap.Discover = true }

// LargeRing has room for thousands of stack copies.
func LargeRing(c *Settings) { c.Limits.RingBytes = 64 << 20 }

// WithCUDA traces CUDA.
func WithCUDA(c *Settings) {
	c.CUDA.Enabled = true
	LeaksByGrowth(c)
	c.Limits.RingBytes = 16 << 20
}

// KernelHeap traces the kernel's heap.
func KernelHeap(sampleBytes uint64) Option {
	return func(c *Settings) {
		c.KernelHeap = config.KernelHeap{Enabled: true, SampleBytes: config.ByteSize(sampleBytes)}
		LeaksByGrowth(c)
		c.Limits.RingBytes, c.Limits.LiveBlocks = 32<<20, 1<<17
	}
}

// OwnChildren selects the programs that the test starts from now on.
func OwnChildren(c *Settings) {
	c.Include = []config.Rule{{PID: new(os.Getpid())}}
	c.Exclude = []config.Rule{{PID: new(os.Getpid()), Children: new(false)}}
}

// OffCPU profiles waits with the given settings.
func OffCPU(c config.OffCPU) Option {
	c.Enabled = true
	return func(to *Settings) { to.OffCPU = c }
}

// BlockedTime profiles waits with the receiver's defaults.
func BlockedTime(c *Settings) {
	c.OffCPU.Enabled = true
}

// Budgeted is the receiver's default, but for the minimum age.
func Budgeted(c *Settings) {
	c.Heap = config.Default().Heap
	c.Leak = config.Leak{Enabled: true, MinAge: config.Duration(time.Second), RequireGrowth: true}
}

// EveryProbe turns on all probes.
func EveryProbe(c *Settings) {
	for _, o := range []Option{
		Budgeted, WatchMemory(config.StacksIfIncluded), Scanning, BlockedTime, KernelHeap(512 << 10), WithCUDA, Groups(profile.GroupSyscalls, profile.GroupPageCache), Symbols("libc", "^getppid$"),
	} {
		o(c)
	}
	c.CPU.Enabled, c.CPU.Frequency = true, 19
}
