package config

import (
	"cmp"
	"math"
)

// Heap configures the profiling of the heaps of processes.
type Heap struct {
	Enabled     bool     `mapstructure:"enabled" default:"true"`
	Source      string   `mapstructure:"source" default:"auto" check:"one_of=auto usdt go uprobe"`
	Attach      string   `mapstructure:"attach" default:"included" check:"one_of=included growing"`
	SampleBytes ByteSize `mapstructure:"sample_bytes" default:"512KiB" check:"range=1..2147483648"`
	MinSize     ByteSize `mapstructure:"min_size" check:"not_negative"`
	// MaxSize is 0 for no limit.
	MaxSize            ByteSize `mapstructure:"max_size"`
	MaxOverheadPercent Budget   `mapstructure:"max_overhead_percent" default:"2" check:"positive_or_unlimited"`
	Libraries          []string `mapstructure:"libraries" check:"no_empty_entry"`
	SymbolPrefixes     []string `mapstructure:"symbol_prefixes" check:"no_empty_entry"`
	Mmap               bool     `mapstructure:"mmap"`
	// Discover also probes the C heap of a Go program, and allocators that a library keeps to itself.
	Discover bool `mapstructure:"discover"`
}

// The values of heap.source. All but the first also label profiles.
const (
	SourceAuto   = "auto"
	SourceUSDT   = "usdt"
	SourceGo     = "go"
	SourceUprobe = "uprobe"
)

// The values of heap.attach, which says which processes may get uprobes on their allocator.
const (
	AttachIncluded = "included"
	AttachGrowing  = "growing"
)

// Allows reports whether a process's heap may be measured by the given source.
func (h *Heap) Allows(source string) bool {
	return h.Enabled && (h.Source == SourceAuto || h.Source == source)
}

// Sizes returns those of the smallest and the largest block that count.
func (h *Heap) Sizes() (least, most uint64) {
	return uint64(h.MinSize), cmp.Or(uint64(h.MaxSize), math.MaxUint64)
}

func (h *Heap) checkTogether(p problems) {
	p.at("max_size").require(h.MaxSize == 0 || h.MaxSize >= h.MinSize, "must be 0, for no limit, or at least heap.min_size")
}

// Leak says which blocks count as leaked, in every heap.
type Leak struct {
	Enabled       bool     `mapstructure:"enabled" default:"true"`
	MinAge        Duration `mapstructure:"min_age" default:"1m" check:"not_negative"`
	RequireGrowth bool     `mapstructure:"require_growth" default:"true"`
}

// NeedsVerdict reports whether old blocks count as leaked only if their stack has a leak verdict.
func (l *Leak) NeedsVerdict() bool { return l.Enabled && l.RequireGrowth }

// ShortLived says which blocks count as short-lived.
type ShortLived struct {
	Enabled     bool     `mapstructure:"enabled"`
	MaxLifetime Duration `mapstructure:"max_lifetime" default:"1ms" check:"positive"`
	Stack       string   `mapstructure:"stack" default:"allocation" check:"one_of=allocation free"`
}

// ByFreeStack reports whether short-lived blocks are charged to the stack that freed them.
func (s *ShortLived) ByFreeStack() bool { return s.Enabled && s.Stack == "free" }

// KernelHeap configures the profiling of the kernel's heap.
type KernelHeap struct {
	Enabled     bool     `mapstructure:"enabled"`
	SampleBytes ByteSize `mapstructure:"sample_bytes" default:"512KiB" check:"range=1..2147483648"`
}

// CUDA configures the profiling of CUDA memory and copies.
type CUDA struct {
	Enabled bool `mapstructure:"enabled"`
}
