// Package cpu samples running threads from a software clock on each CPU.
package cpu

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// Probe is the CPU sampler.
type Probe struct {
	env       probe.Env
	period    time.Duration
	objects   bpf.CPUObjects
	timers    *kernel.PerCPU
	processes map[*process.Process]*counts
}

type counts struct {
	interval *stack.Tally
	total    int64
}

var _ interface {
	probe.EventHandler
	probe.StackPreparer
} = (*Probe)(nil)

func checkKernel(c config.CPU, v kernel.Version) error {
	if !stack.CanLockUp(v) || c.Stacks == config.KernelStacksOnly || c.AllowUnsafeKernel {
		return nil
	}
	return fmt.Errorf("sampling user stacks can lock up Linux %v: upgrade to 6.1.36, 6.3.10 or later, "+
		"set cpu.stacks to kernel, or set cpu.allow_unsafe_kernel if this kernel has the fix", v)
}

// Start begins sampling.
func Start(env probe.Env) (probe.Probe, error) {
	c := env.Config.CPU
	if err := checkKernel(c, env.Kernel.Features.Version); err != nil {
		return nil, err
	}
	p := &Probe{env: env, period: time.Second / time.Duration(c.Frequency), processes: map[*process.Process]*counts{}}
	spec, err := bpf.LoadCPU()
	if err != nil {
		return nil, err
	}
	constants := map[string]any{
		bpf.CPUVarWantUserStack:   c.Stacks != config.KernelStacksOnly,
		bpf.CPUVarWantKernelStack: c.Stacks != config.UserStacksOnly,
	}
	if err := env.Kernel.Load(spec, constants, &p.objects); err != nil {
		return nil, err
	}
	attr := unix.PerfEventAttr{
		Type:   unix.PERF_TYPE_SOFTWARE,
		Config: unix.PERF_COUNT_SW_CPU_CLOCK,
		Sample: uint64(p.period),
		Bits:   unix.PerfBitExcludeIdle,
	}
	p.timers, err = kernel.OpenPerCPU(attr, func(fd int) (func(), error) {
		return func() {}, unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, p.objects.OnTick.FD())
	})
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Kinds implements probe.EventHandler.
func (*Probe) Kinds() []bpf.SharedEventKind {
	return []bpf.SharedEventKind{bpf.SharedEventKindEVENT_CPU}
}

// PrepareStack implements probe.StackPreparer.
func (p *Probe) PrepareStack(from *process.Process, s kernel.Sample) error {
	return p.env.Stacks.Prepare(from, s, false)
}

// Handle implements probe.EventHandler.
func (p *Probe) Handle(from *process.Process, s kernel.Sample) {
	c := p.processes[from]
	if c == nil {
		c = &counts{interval: stack.NewTally(p.env.StackLimit)}
		p.processes[from] = c
	}
	c.interval.Add(p.env.Stacks.Resolve(from, s, "cpu", false), p.env.Stacks.Thread(s), 1)
}

// Collect implements probe.Probe.
func (p *Probe) Collect(r *probe.Report) error {
	for from, c := range p.processes {
		figures := r.For(from)
		samples := figures.AddProfile(profile.CPU(), int64(p.period), "")
		for place, count := range c.interval.Flush() {
			c.total += samples.Add(place, count)
		}
		figures.Metrics = append(figures.Metrics, profile.Metric{Name: profile.CPUTime, Float: float64(c.total) * p.period.Seconds()})
		if from.Ended != 0 {
			delete(p.processes, from)
		}
	}
	_, err := p.timers.Refresh()
	return err
}

// Close implements probe.Probe.
func (p *Probe) Close() {
	p.timers.Close()
	_ = p.objects.Close()
}
