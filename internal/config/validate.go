package config

import (
	"errors"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	minInterval  = Duration(100 * time.Millisecond)
	minRingBytes = 256 << 10
	maxRingBytes = 1 << 30
)

// Validate reports every problem under its YAML key. It changes nothing, and
// does not look at the host.
func (c *Config) Validate() error {
	var p problems
	p.require(c.CollectionInterval >= minInterval, "collection_interval", "must be at least %v, not %v", minInterval, c.CollectionInterval)
	for i, rule := range c.Include {
		p.rule(fmt.Sprintf("include[%d]", i), rule)
	}
	for i, rule := range c.Exclude {
		key := fmt.Sprintf("exclude[%d]", i)
		p.rule(key, rule)
		p.require(rule.ServiceName == "", key+".service_name", "names processes rather than matching them, so it belongs in an include rule")
	}
	for i, name := range c.SampleAttributes {
		p.oneOf(fmt.Sprintf("sample_attributes[%d]", i), name, otlp.SampleAttributes()...)
	}
	p.require(c.CPU.Enabled || c.Heap.Enabled || c.OffCPU.Enabled || c.KernelHeap.Enabled || c.CUDA.Enabled || c.Calls.enabled(), "cpu.enabled",
		"is false, and so is heap.enabled, and no other probe is on: there is nothing to profile")
	p.within("cpu.frequency", int64(c.CPU.Frequency), 1, 10_000)
	p.oneOf("cpu.stacks", c.CPU.Stacks, stacksAll, stacksUser, stacksKernel)
	p.offCPU(c.OffCPU)
	p.heap(c)
	p.within("kernel_heap.sample_bytes", int64(c.KernelHeap.SampleBytes), 1, 1<<31)
	for i, directory := range c.Symbols.DebugDirectories {
		p.require(path.IsAbs(directory), fmt.Sprintf("symbols.debug_directories[%d]", i), "must be an absolute path, not %q", directory)
	}
	p.limits(c.Limits)
	p.calls(c.Calls)
	return errors.Join(p...)
}

type problems []error

func (p *problems) require(holds bool, key, format string, args ...any) {
	if !holds {
		*p = append(*p, fmt.Errorf("%s: %s", key, fmt.Sprintf(format, args...)))
	}
}

func (p *problems) within(key string, value, least, most int64) {
	p.require(least <= value && value <= most, key, "must be from %d to %d, not %d", least, most, value)
}

func (p *problems) oneOf(key, value string, choices ...string) {
	p.require(slices.Contains(choices, value), key, "must be one of %s, not %q", strings.Join(choices, ", "), value)
}

func (p *problems) rule(key string, r Rule) {
	p.require(r != Rule{Children: r.Children, ServiceName: r.ServiceName}, key,
		"has nothing to match on: give pid, tid, kernel_threads, comm, executable, command_line, cgroup or container_id")
	if r.PID != nil {
		p.within(key+".pid", int64(*r.PID), 1, math.MaxInt32)
	}
	if r.TID != nil {
		p.within(key+".tid", int64(*r.TID), 1, math.MaxInt32)
	}
	p.pattern(key+".comm", r.Comm)
	p.pattern(key+".executable", r.Executable)
	p.pattern(key+".command_line", r.CommandLine)
	p.pattern(key+".cgroup", r.Cgroup)
	p.require(strings.Trim(r.ContainerID, "0123456789abcdef") == "", key+".container_id",
		"must be the start of an id in lower-case hexadecimal, not %q", r.ContainerID)
}

func (p *problems) pattern(key, pattern string) {
	_, err := regexp.Compile(pattern)
	p.require(err == nil, key, "%v", err)
}

func (p *problems) offCPU(o OffCPUConfig) {
	p.require(o.MinDuration >= 0, "off_cpu.min_duration", "must not be negative")
	p.require(o.MaxDuration == 0 || o.MaxDuration >= max(0, o.MinDuration), "off_cpu.max_duration",
		"must be 0, for no limit, or at least off_cpu.min_duration")
	p.require(len(o.States) > 0, "off_cpu.states", "is empty, so no wait would count")
	p.oneOf("off_cpu.stacks", o.Stacks, stacksAll, stacksUser, stacksKernel)
	for i, state := range o.States {
		p.oneOf(fmt.Sprintf("off_cpu.states[%d]", i), state, stateInterruptible, stateUninterruptible, stateRunnable)
	}
}

func (p *problems) heap(c *Config) {
	h := c.Heap
	p.oneOf("heap.source", h.Source, sourceAuto, sourceUSDT, sourceGo, sourceUprobe)
	p.within("heap.sample_bytes", int64(h.SampleBytes), 1, 1<<31)
	p.require(h.MinSize >= 0, "heap.min_size", "must not be negative")
	p.require(h.MaxSize == 0 || h.MaxSize >= h.MinSize, "heap.max_size", "must be 0, for no limit, or at least heap.min_size")
	p.require(h.MaxOverheadPercent > 0, "heap.max_overhead_percent", "must be above 0, or %q", unlimitedText)
	p.require(!slices.Contains(h.Libraries, ""), "heap.libraries", "has an empty entry")
	p.require(!slices.Contains(h.SymbolPrefixes, ""), "heap.symbol_prefixes", "has an empty entry")

	p.require(c.Leak.MinAge >= 0, "leak.min_age", "must not be negative")
	p.require(h.Enabled || !c.ShortLived.Enabled, "short_lived.enabled", "needs heap.enabled")
	p.require(c.ShortLived.MaxLifetime > 0, "short_lived.max_lifetime", "must be above 0")
	p.oneOf("short_lived.stack", c.ShortLived.Stack, stackOfAllocation, stackOfFree)
}

func (p *problems) limits(l LimitsConfig) {
	p.within("limits.stack_depth", int64(l.StackDepth), 1, 800)
	p.within("limits.stack_bytes", int64(l.StackBytes), 4<<10, 1<<20)
	p.within("limits.live_blocks", int64(l.LiveBlocks), 0, math.MaxInt32)
	p.within("limits.call_series", int64(l.CallSeries), 0, 1<<20)
	p.require(l.CacheBytes >= 0, "limits.cache_bytes", "must not be negative")
	p.require(l.BacklogBytes >= 0, "limits.backlog_bytes", "must not be negative")
	p.within("limits.probed_processes", int64(l.ProbedProcesses), 0, math.MaxInt32)
	ring := l.RingBytes
	p.require(ring == 0 || minRingBytes <= ring && ring <= maxRingBytes && ring&(ring-1) == 0, "limits.ring_bytes",
		"must be a power of two from 256KiB to 1GiB, or 0 to have it chosen, not %d", ring)
}

func (p *problems) calls(c CallsConfig) {
	for i, group := range c.Groups {
		p.oneOf(fmt.Sprintf("calls.groups[%d]", i), group, profile.CallGroups()...)
	}
	for i, f := range c.Functions {
		key := fmt.Sprintf("calls.functions[%d]", i)
		p.require((f.Kernel == "") != (f.Symbol == "") && (f.Kernel == "" || f.Library == ""), key,
			"must have either kernel alone, or symbol with an optional library")
		p.pattern(key+".kernel", f.Kernel)
		p.pattern(key+".symbol", f.Symbol)
	}
	if b := c.Between; b != nil {
		p.require(c.enabled(), "calls.between", "needs calls.groups or calls.functions")
		p.require(b.Start != "", "calls.between.start", "must name a function")
		p.require(b.Stop != "" && b.Stop != b.Start, "calls.between.stop", "must name a function other than start")
	}
}
