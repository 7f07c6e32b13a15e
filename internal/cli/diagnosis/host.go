// Package diagnosis finds out what a host allows, and how a process would be profiled.
package diagnosis

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cilium/ebpf/btf"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/probe/calls"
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
		k, base.Gap = openKernel()
		if base.Gap == nil {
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
	starts := func(feature, fix string, turnOn func(*config.Config, *engine.Options)) trial {
		return trial{feature, func() (string, error) { return "", withFix(tryProbe(ctx, turnOn), fix) }}
	}
	counts := func(feature, fix string, wanted config.Calls, ways []calls.KernelProbe) trial {
		return starts(feature, fix, func(c *config.Config, o *engine.Options) { c.Calls, o.KernelProbes = wanted, ways })
	}
	return []trial{
		starts("CPU profiles", "", func(c *config.Config, _ *engine.Options) { c.CPU.Enabled = true }),
		{"Names of kernel functions", func() (string, error) {
			return "", symbolize.CheckKernel()
		}},
		starts("Growth and regions", "", func(c *config.Config, _ *engine.Options) { c.Memory.Enabled = true }),
		starts("Off-CPU time", "", func(c *config.Config, _ *engine.Options) {
			c.OffCPU.Enabled, c.OffCPU.MinDuration = true, config.Duration(time.Second)
			c.OffCPU.States = []string{config.Interruptible, config.Runnable}
		}),
		{"Uprobes, for native heaps, CUDA and libraries", func() (string, error) { return tryUprobes(features) }},
		starts("Native heaps", "", func(c *config.Config, _ *engine.Options) { c.Heap.Enabled, c.Heap.Source = true, config.SourceUprobe }),
		{"Windows, for the heaps of busy processes", func() (string, error) {
			if !features.UprobeMulti {
				return "", errors.New("the kernel has no uprobe_multi links that see every thread: " +
					"use Linux 6.6.35, 6.9.5 or later, or start busy programs with LD_PRELOAD=libebpfprof.so")
			}
			return "", nil
		}},
		starts("The kernel's heap", "", func(c *config.Config, _ *engine.Options) { c.KernelHeap.Enabled = true }),
		counts("Syscalls", "use a kernel built with CONFIG_FTRACE", config.Calls{Groups: []string{profile.GroupSyscalls}}, nil),
		counts("Times of kernel functions", "use a kernel built with CONFIG_FUNCTION_TRACER or CONFIG_KPROBE_EVENTS, and not locked down",
			config.Calls{Functions: []config.FunctionPattern{{Kernel: "^vfs_fallocate$"}}}, nil),
		counts("Counts of ext4 and the page cache", "load the ext4 module",
			config.Calls{Groups: []string{profile.GroupExt4, profile.GroupPageCache}}, []calls.KernelProbe{}),
	}
}

// tryProbe starts and stops the one probe that turnOn enables.
func tryProbe(ctx context.Context, turnOn func(*config.Config, *engine.Options)) error {
	c, o := config.Default(), engine.Options{Log: zap.NewNop()}
	c.CPU.Enabled, c.Memory.Enabled, c.Heap.Enabled, c.Leak.Enabled = false, false, false, false
	c.Include = []config.Rule{{PID: new(os.Getpid()), Children: new(false)}}
	c.Limits.StackDepth, c.Limits.StackBytes = 16, config.ByteSize(kernel.PageSize)
	turnOn(c, &o)
	p, err := engine.Start(*c, o)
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
