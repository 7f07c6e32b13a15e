package config

import (
	"fmt"
	"strings"
)

// Describe says in one line what is profiled. It dwells on uprobes because a
// bare configuration gives no heap data for unmodified native programs, which
// surprises people.
func (c *Config) Describe() string {
	var what []string
	if c.CPU.Enabled {
		what = append(what, fmt.Sprintf("CPU at %d Hz", c.CPU.Frequency))
	}
	if c.Memory.Enabled {
		what = append(what, "memory growth")
	}
	if c.Heap.Enabled {
		what = append(what, "heap")
		if c.Leak.Enabled {
			what = append(what, "leaks")
		}
		if c.ShortLived.Enabled {
			what = append(what, "short-lived blocks")
		}
	}
	if c.Scan.Enabled {
		what = append(what, "scans of growing heaps")
	}
	if c.OffCPU.Enabled {
		what = append(what, "off-CPU time")
	}
	if c.KernelHeap.Enabled {
		what = append(what, "the kernel's heap")
	}
	if c.CUDA.Enabled {
		what = append(what, "CUDA")
	}
	if c.Calls.Enabled() {
		what = append(what, "calls")
	}

	whom := "every process"
	if len(c.Include) > 0 {
		whom = "the processes that include selects"
	}
	if len(c.Exclude) > 0 {
		whom += ", less those that exclude selects"
	}

	uprobes := "uprobes may be used on them"
	switch {
	case (c.CUDA.Enabled || c.Calls.UsesUprobes()) && (!c.Heap.Enabled || c.Heap.Source == SourceGo):
		uprobes = "uprobes may be used on them, but not for their heaps"
	case !c.Heap.Enabled:
		uprobes = "no uprobes are used"
	case c.Heap.Source == SourceUSDT:
		uprobes = "no uprobes are used on allocators, and only programs with USDT probes give heap data"
	case c.Heap.Source == SourceGo:
		uprobes = "no uprobes are used, and only Go programs give heap data"
	case c.Heap.Attach == AttachGrowing:
		uprobes = "uprobes may be used on those whose memory grows"
	case !c.ProbesAllocators():
		uprobes = "no uprobes are used on allocators, so only Go programs and those with USDT probes give heap data: " +
			"add an include rule to get it for others, or set heap.attach to growing"
	}
	return fmt.Sprintf("Profiling %s in %s; %s", strings.Join(what, ", "), whom, uprobes)
}
