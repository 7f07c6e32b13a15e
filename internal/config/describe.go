package config

import (
	"fmt"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/probe"
)

// describe says in one line what is profiled. It dwells on uprobes because a
// bare configuration gives no heap data for unmodified native programs, which
// surprises people.
func describe(cfg *engine.Config) string {
	var what []string
	if cfg.CPU != nil {
		what = append(what, fmt.Sprintf("CPU at %d Hz", cfg.CPU.Frequency))
	}
	if cfg.Heap != nil {
		what = append(what, "heap")
		if cfg.Heap.Leak != nil {
			what = append(what, "leaks")
		}
		if cfg.Heap.ShortLived != nil {
			what = append(what, "short-lived blocks")
		}
	}
	if cfg.OffCPU != nil {
		what = append(what, "off-CPU time")
	}
	if cfg.KernelHeap != nil {
		what = append(what, "the kernel's heap")
	}
	if cfg.CUDA != nil {
		what = append(what, "CUDA")
	}
	if cfg.Calls != nil {
		what = append(what, "calls")
	}

	whom := "every process"
	if len(cfg.Include) > 0 {
		whom = "the processes that include selects"
	}
	if len(cfg.Exclude) > 0 {
		whom += ", less those that exclude selects"
	}

	uprobes := "uprobes may be used on them"
	switch {
	case (cfg.CUDA != nil || cfg.Calls != nil && cfg.Calls.UsesUprobes()) && (cfg.Heap == nil || cfg.Heap.Source == probe.HeapGo):
		uprobes = "uprobes may be used on them, but not for their heaps"
	case cfg.Heap == nil:
		uprobes = "no uprobes are used"
	case cfg.Heap.Source == probe.HeapUSDT:
		uprobes = "no uprobes are used on allocators, and only programs with USDT probes give heap data"
	case cfg.Heap.Source == probe.HeapGo:
		uprobes = "no uprobes are used, and only Go programs give heap data"
	case !cfg.UsesUprobes():
		uprobes = "no uprobes are used on allocators, so only Go programs and those with USDT probes give heap data: " +
			"add an include rule to get it for others"
	}
	return fmt.Sprintf("Profiling %s in %s; %s", strings.Join(what, ", "), whom, uprobes)
}
