package cli

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// setting is a flag that sets keys of the receiver's configuration.
type setting struct {
	flag string
	// keys has spaces between them. At least one must be of a probe that is on.
	keys string
	// value gives the flag its type. Unless it is the zero value, it is the tool's default.
	value any
	usage string
}

func settings() []setting {
	return []setting{
		{"interval", "collection_interval", 3 * time.Second, "how often figures are collected and shown"},
		{"frequency", "cpu::frequency", 99, "CPU samples per second"},
		{"period", "cpu::frequency", time.Duration(0), "CPU time between samples, instead of --frequency; rounded to whole hertz"},
		{"stacks", "cpu::stacks off_cpu::stacks", "", "`part` of CPU and off-CPU stacks to keep: all, user or kernel"},
		{"min-duration", "off_cpu::min_duration", time.Duration(0), "shortest wait that counts (default 100µs)"},
		{"max-duration", "off_cpu::max_duration", time.Duration(0), "longest wait that counts"},
		{"states", "off_cpu::states", []string(nil), "waits that count: interruptible, uninterruptible, runnable (default the first two)"},
		{"sample-bytes", "heap::sample_bytes kernel_heap::sample_bytes", "64KiB", "mean `size` allocated between samples; 1 records every allocation"},
		{"min-size", "heap::min_size", "", "smallest block `size` that counts, as in 64 or 4KiB"},
		{"max-size", "heap::max_size", "", "largest block `size` that counts"},
		{"max-overhead", "heap::max_overhead_percent", "", "`percent` of a target's CPU time that heap probes may cost, or unlimited; 0.5% of a core is always allowed (default 2)"},
		{"heap-source", "heap::source", "", "`source` of heap figures: auto, usdt, go or uprobe"},
		{"library", "heap::libraries", []string(nil), "further library that holds an allocator, by name or path"},
		{"symbol-prefix", "heap::symbol_prefixes", []string(nil), "further prefix of the allocator's functions, as my_ for my_malloc"},
		{"discover", "heap::discover", true, "also probe the C heap of a Go program, and allocators that a library keeps to itself"},
		{"mmap", "heap::mmap", false, "also track anonymous mappings"},
		{"mapping-stacks", "memory::stacks", "included", "`when` new mappings get stacks, which costs every mmap and page fault on the host a little: included, growing or never"},
		{"scan", "scan::enabled", true, "scan the heaps of growing processes, and that of a command as it exits, for what is lost and who holds the rest"},
		{"scan-cpu", "scan::max_cpu_percent", 10, "`percent` of a core that scans of growing processes may take"},
		{"scan-bytes", "limits::scan_bytes", "", "most memory that a scan may take, as a `size` (default a quarter of what is free, up to 1GiB)"},
		{"min-age", "leak::min_age", 2 * time.Second, "how old a block must be to count as leaked"},
		{"every-old-block", "leak::require_growth", false, "count every block of that age as leaked, not only those of growing stacks"},
		{"max-lifetime", "short_lived::max_lifetime", time.Duration(0), "longest life of a short-lived block (default 1ms)"},
		{"short-lived-stack", "short_lived::stack", "", "`stack` that a short-lived block is charged to: allocation or free"},
		{"debuginfod", "symbols::debuginfod_urls", []string(nil), "ask the debuginfod server at this `URL` for debug files that this host lacks"},
		{"per-thread", "calls::per_thread", false, "keep the calls of threads apart"},
	}
}

// sections has the part of the configuration that each flag of a probe turns on.
func sections() map[string]string {
	return map[string]string{
		"cpu": "cpu", "off-cpu": "off_cpu", "memory": "memory", "heap": "heap", "leaks": "leak", "short-lived": "short_lived",
		"kernel-heap": "kernel_heap", "cuda": "cuda", "calls": "calls",
	}
}

func addProbeFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Bool("cpu", false, "record where CPU time goes")
	flags.Bool("off-cpu", false, "record where threads wait")
	flags.Bool("memory", false, "record how memory grows, and in which region; --heap and --leaks do so too")
	flags.Bool("heap", false, "record what is allocated and in use")
	flags.Bool("leaks", false, "record what is never freed")
	flags.Bool("short-lived", false, "record blocks that are freed soon after they are allocated")
	flags.Bool("kernel-heap", false, "record what the kernel allocates")
	flags.Bool("cuda", false, "record CUDA memory and copies")
	flags.StringSlice("calls", nil, "count and time these `groups` of calls: "+strings.Join(profile.CallGroups(), ", "))
	flags.Bool("exact", false, "record every allocation, whatever it costs the target")
	completes(cmd, "calls", profile.CallGroups()...)
}

func addSettingFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	for _, s := range settings() {
		switch value := s.value.(type) {
		case time.Duration:
			flags.Duration(s.flag, value, s.usage)
		case int:
			flags.Int(s.flag, value, s.usage)
		case bool:
			flags.Bool(s.flag, value, s.usage)
		case string:
			flags.String(s.flag, value, s.usage)
		case []string:
			flags.StringSlice(s.flag, value, s.usage)
		}
	}
	completes(cmd, "stacks", "all", "user", "kernel")
	completes(cmd, "states", "interruptible", "uninterruptible", "runnable")
	completes(cmd, "heap-source", "auto", "usdt", "go", "uprobe")
	completes(cmd, "mapping-stacks", "included", "growing", "never")
	completes(cmd, "short-lived-stack", "allocation", "free")
}

func isOn(flags *pflag.FlagSet, name string) bool {
	return flags.Changed(name) && flags.Lookup(name).Value.String() != "false"
}

// valueOf returns what a flag sets its keys to.
func (s setting) valueOf(flags *pflag.FlagSet) (any, error) {
	if s.flag == "every-old-block" {
		return !isOn(flags, s.flag), nil
	}
	switch s.value.(type) {
	case int:
		return flags.GetInt(s.flag)
	case bool:
		return flags.GetBool(s.flag)
	case []string:
		return flags.GetStringSlice(s.flag)
	}
	if s.flag != "period" {
		return flags.Lookup(s.flag).Value.String(), nil
	}
	period, _ := flags.GetDuration(s.flag)
	if period < 100*time.Microsecond || period > time.Second {
		return nil, fmt.Errorf("--period must be from 100µs to 1s, not %v", period)
	}
	return int(math.Round(1 / period.Seconds())), nil
}

// chooseProbes returns nothing unless a flag names one, and then turns the others off.
// Calls stay, since only a file can name functions.
func chooseProbes(flags *pflag.FlagSet) map[string]any {
	keys := map[string]any{}
	if !slices.ContainsFunc(slices.Collect(maps.Keys(sections())), func(flag string) bool { return isOn(flags, flag) }) {
		return keys
	}
	for flag, section := range sections() {
		keys[section+"::enabled"] = isOn(flags, flag)
	}
	delete(keys, "calls::enabled")
	if isOn(flags, "calls") {
		keys["calls::groups"], _ = flags.GetStringSlice("calls")
	}
	otherHeap := isOn(flags, "kernel-heap") || isOn(flags, "cuda")
	keys["heap::enabled"] = isOn(flags, "heap") || isOn(flags, "short-lived") || isOn(flags, "leaks") && !otherHeap
	keys["leak::enabled"] = isOn(flags, "heap") || isOn(flags, "leaks") || isOn(flags, "memory") || otherHeap
	keys["memory::enabled"] = isOn(flags, "memory") || !flags.Changed("memory") && (isOn(flags, "heap") || isOn(flags, "leaks"))
	return keys
}

// views says which parts of the heaps are shown. All are recorded.
func views(flags *pflag.FlagSet) []profile.HeapView {
	switch {
	case isOn(flags, "heap"):
	case isOn(flags, "leaks"):
		return []profile.HeapView{profile.InUse, profile.Leaked, profile.Lost, profile.ShortLived}
	case isOn(flags, "short-lived") && !isOn(flags, "kernel-heap") && !isOn(flags, "cuda"):
		return []profile.HeapView{profile.ShortLived}
	}
	return []profile.HeapView{profile.Allocated, profile.InUse, profile.Leaked, profile.Lost, profile.ShortLived}
}
