// Package diagnosis finds out what a host allows, and how a process would be profiled.
package diagnosis

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/cilium/ebpf/btf"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/probe/calls"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/symbolize"
)

// Finding is whether one feature works.
type Finding struct {
	Feature string
	// Gap is nil if it works. Otherwise it says why not, and what to do.
	Gap error
	// Note is what else is worth knowing.
	Note string
	// Essential features are needed by all others.
	Essential bool
}

// ErrNotTried is the gap of every feature after an essential one that is missing.
var ErrNotTried = errors.New("not tried")

func openKernel() (*kernel.Kernel, error) {
	return kernel.Open(kernel.Options{RingBytes: 1 << 20, StackDepth: 1, StackBytes: kernel.PageSize})
}

// Host tries each feature for a moment, on this process alone.
func Host(ctx context.Context) []Finding {
	_, noTypes := btf.LoadKernelSpec()
	findings := []Finding{
		{Feature: "Privileges", Gap: kernel.CheckHost(), Essential: true},
		{Feature: "Kernel types (BTF)", Gap: withFix(noTypes, "mount /sys, or use a kernel built with CONFIG_DEBUG_INFO_BTF"), Essential: true},
		{Feature: "BPF programs", Gap: ErrNotTried, Essential: true},
	}
	var features kernel.Features
	if base := &findings[2]; findings[0].Gap == nil && noTypes == nil {
		var k *kernel.Kernel
		if k, base.Gap = openKernel(); base.Gap == nil {
			features, base.Note = k.Features, "Linux "+k.Features.Version.String()
			k.Close()
		}
	}
	for _, t := range trials(ctx, features) {
		f := Finding{Feature: t.feature, Gap: ErrNotTried}
		if findings[2].Gap == nil {
			f.Note, f.Gap = t.run()
		}
		findings = append(findings, f)
	}
	return findings
}

func withFix(gap error, fix string) error {
	if gap == nil || fix == "" {
		return gap
	}
	return fmt.Errorf("%w: %s", gap, fix)
}

type trial struct {
	feature string
	run     func() (note string, gap error)
}

func trials(ctx context.Context, features kernel.Features) []trial {
	starts := func(feature, fix string, c engine.Config) trial {
		return trial{feature, func() (string, error) { return "", withFix(tryProbe(ctx, c), fix) }}
	}
	counts := func(feature, fix string, c engine.CallsConfig) trial {
		return starts(feature, fix, engine.Config{Calls: &c})
	}
	return []trial{
		starts("CPU profiles", "", engine.Config{CPU: &engine.CPUConfig{Frequency: 19, UserStacks: true, KernelStacks: true}}),
		{"Names of kernel functions", func() (string, error) {
			return "", withFix(symbolize.CheckKernel(), "grant CAP_SYSLOG, and set kernel.kptr_restrict to 0 or 1")
		}},
		starts("Off-CPU time", "", engine.Config{OffCPU: &engine.OffCPUConfig{MinDuration: time.Second, Interruptible: true, Runnable: true}}),
		{"Uprobes, for native heaps, CUDA and libraries", func() (string, error) { return tryUprobes(features) }},
		starts("Native heaps", "", engine.Config{Heap: &engine.HeapConfig{Source: probe.HeapUprobe, SampleBytes: 1 << 20, MaxOverhead: 0.02}}),
		{"Windows, for the heaps of busy processes", func() (string, error) {
			if !features.UprobeMulti {
				return "", errors.New("the kernel has no uprobe_multi links that see every thread: " +
					"use Linux 6.6.35, 6.9.5 or later, or start busy programs with LD_PRELOAD=libebpfprof.so")
			}
			return "", nil
		}},
		starts("The kernel's heap", "", engine.Config{KernelHeap: &engine.KernelHeapConfig{SampleBytes: 1 << 20}}),
		counts("Syscalls", "use a kernel built with CONFIG_FTRACE", engine.CallsConfig{Groups: []string{profile.GroupSyscalls}}),
		counts("Times of kernel functions", "use a kernel built with CONFIG_FUNCTION_TRACER or CONFIG_KPROBE_EVENTS, and not locked down",
			engine.CallsConfig{Functions: []calls.Pattern{{Kernel: true, Symbol: regexp.MustCompile("^vfs_fallocate$")}}}),
		counts("Counts of ext4 and the page cache", "load the ext4 module",
			engine.CallsConfig{Groups: []string{profile.GroupExt4, profile.GroupPageCache}, KernelProbes: []calls.KernelProbe{}}),
	}
}

func tryProbe(ctx context.Context, c engine.Config) error {
	c.Include, c.Limits = []process.Rule{{PID: os.Getpid()}}, engine.Limits{StackDepth: 16, StackBytes: kernel.PageSize}
	p, err := engine.Start(c, zap.NewNop())
	if err != nil {
		return err
	}
	_, _, err = p.Stop(ctx)
	return errors.Join(p.Unavailable(), err)
}

func tryUprobes(features kernel.Features) (string, error) {
	costs, done, err := uprobe.NewAttacher(features, 0).Measure()
	done()
	if err != nil {
		return "", withFix(err, "use a kernel built with CONFIG_UPROBE_EVENTS, and grant CAP_SYS_ADMIN")
	}
	const precision = 100 * time.Nanosecond
	return fmt.Sprintf("a probe costs %v to %v", costs.Emulated.Round(precision), costs.Stepped.Round(precision)), nil
}
