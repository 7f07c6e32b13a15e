package ebpfprofreceiver

import "github.com/ebpfprof/ebpfprof/internal/config"

// The receiver's settings. Each field stands for the YAML key of the same name, and
// docs/configuration.md describes them all. The factory's CreateDefaultConfig returns a *Config.
type (
	// Config is the receiver's YAML.
	Config = config.Config
	// Rule selects processes. Every key that is given must match.
	Rule = config.Rule
	// CPUConfig configures CPU sampling.
	CPUConfig = config.CPU
	// OffCPUConfig says which waits count as off-CPU time.
	OffCPUConfig = config.OffCPU
	// MemoryConfig configures the watching of growth and regions.
	MemoryConfig = config.Memory
	// HeapConfig configures heap profiling.
	HeapConfig = config.Heap
	// LeakConfig says which blocks count as leaked.
	LeakConfig = config.Leak
	// ScanConfig configures the scans of the heaps of growing processes.
	ScanConfig = config.Scan
	// ShortLivedConfig says which blocks count as short-lived.
	ShortLivedConfig = config.ShortLived
	// KernelHeapConfig configures profiling of the kernel's heap.
	KernelHeapConfig = config.KernelHeap
	// CUDAConfig configures profiling of CUDA memory and copies.
	CUDAConfig = config.CUDA
	// CallsConfig says which calls are counted and timed.
	CallsConfig = config.Calls
	// FunctionPattern has either Kernel or Symbol, which are regular expressions.
	FunctionPattern = config.FunctionPattern
	// BetweenConfig names the functions that start and stop the measuring of a process.
	BetweenConfig = config.Between
	// SymbolsConfig says where names are looked for.
	SymbolsConfig = config.Symbols
	// ResourceAttributesConfig turns on the attributes that change Prometheus's labels, each by a Switch.
	ResourceAttributesConfig = config.ResourceAttributes
	// Switch is something that is off unless it is asked for.
	Switch = config.Switch
	// KubernetesConfig says where the names of pods come from.
	KubernetesConfig = config.Kubernetes
	// LimitsConfig bounds memory and work.
	LimitsConfig = config.Limits

	// Duration is a time.Duration whose YAML needs a unit unless it is 0.
	Duration = config.Duration
	// ByteSize is a number of bytes. In YAML it may have a unit, as in 512KiB.
	ByteSize = config.ByteSize
	// Budget is a percentage, or Unlimited.
	Budget = config.Budget
)

// Unlimited is the Budget that YAML spells `unlimited`.
const Unlimited = config.Unlimited
