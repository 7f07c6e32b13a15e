package calls

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// KernelProbe is a way to probe a kernel function.
type KernelProbe string

// The ways.
const (
	Fentry KernelProbe = "fentry"
	Kprobe KernelProbe = "kprobe"
)

// kernelFunctions probes functions of the kernel, or tracepoints in their place.
type kernelFunctions struct {
	probe      *Probe
	spec       *ebpf.CollectionSpec
	frames     *ebpf.Map
	interrupts kernel.Interrupts
	movesBytes *regexp.Regexp
	// ways has those that the kernel has not refused outright, and refusals says why it did the others.
	ways     []KernelProbe
	refusals error
	worked   map[KernelProbe]bool
	attached map[function]bool
	programs []*ebpf.Program
}

func startKernelFunctions(p *Probe, sets []kernelSet) *kernelFunctions {
	k := &kernelFunctions{probe: p, movesBytes: bytesFunctions(), ways: slices.Clone(p.kernelProbes)}
	k.worked, k.attached = map[KernelProbe]bool{}, map[function]bool{}
	if k.ways == nil {
		k.ways = []KernelProbe{Fentry, Kprobe}
	}
	if err := k.open(); err != nil {
		p.turnOff("kernel functions", err)
		return k
	}
	for _, set := range sets {
		k.attachSet(set)
	}
	return k
}

func (k *kernelFunctions) open() (err error) {
	types, err := k.probe.env.Kernel.Types().Kernel()
	if err != nil {
		return err
	}
	if k.interrupts, err = kernel.FindInterrupts(types); err != nil {
		return err
	}
	if k.spec, err = bpf.LoadKernelCalls(); err != nil {
		return err
	}
	k.frames, err = ebpf.NewMap(k.spec.Maps[bpf.KernelCallsMapKernelFrames])
	return kernel.Explain("create the table of running calls", err)
}

func (k *kernelFunctions) attachSet(set kernelSet) {
	var timed, untimed, missing []string
	for _, c := range set.concepts {
		if i := slices.IndexFunc(c.functions, func(name string) bool { return k.attachFunction(set, name) }); i >= 0 {
			timed = append(timed, c.functions[i])
		} else if i := slices.IndexFunc(c.tracepoints, func(name string) bool { return k.attachTracepoint(set, name) }); i >= 0 {
			untimed = append(untimed, c.tracepoints[i])
		} else {
			missing = append(missing, c.functions[0])
		}
	}
	cause := errors.New("the kernel has none of the functions, or lets none of them be probed")
	if len(k.ways) == 0 {
		cause = errors.Join(errors.New("this kernel allows neither fentry nor kprobes"), k.refusals)
	}
	log := k.probe.env.Log.With(zap.String("calls", set.label))
	switch {
	case timed == nil && untimed == nil:
		k.probe.turnOff(set.label, cause)
		return
	case timed == nil:
		log.Warn("Calls are counted from tracepoints, so there are no times", zap.Strings("tracepoints", untimed), zap.Error(cause))
	case untimed != nil:
		log.Info("Some functions cannot be probed in this kernel, and are counted from tracepoints without times", zap.Strings("tracepoints", untimed))
	}
	if missing != nil {
		log.Info("Some functions cannot be probed in this kernel, and are not counted", someOf(missing)...)
	}
}

// attachFunction reports whether any way works.
func (k *kernelFunctions) attachFunction(set kernelSet, name string) bool {
	s, exists := set.signatures[name]
	if !exists || s.ambiguous {
		return false
	}
	f := function{group: set.group, name: name}
	// Nothing is known of what a pattern's functions mean by a negative result.
	if set.group != profile.GroupFunctions {
		f.result, f.movesBytes = s.result, k.movesBytes.MatchString(name)
	}
	for _, way := range slices.Clone(k.ways) {
		if k.attached[f] {
			break
		}
		attach := k.attachFentry
		if way == Kprobe {
			attach = k.attachKprobe
		}
		err := attach(f, s)
		k.attached[f] = err == nil
		k.worked[way] = k.worked[way] || err == nil
		if !k.worked[way] && (errors.Is(err, os.ErrPermission) || errors.Is(err, ebpf.ErrNotSupported) || way == Kprobe && !hasKprobes()) {
			k.ways = slices.DeleteFunc(k.ways, func(other KernelProbe) bool { return other == way })
			// The hints in the whole error are for a collector that lacks privileges.
			if errno, ok := errors.AsType[syscall.Errno](err); ok {
				err = errno
			}
			k.refusals = errors.Join(k.refusals, fmt.Errorf("%s: %w", way, err))
		}
	}
	return k.attached[f]
}

func hasKprobes() bool {
	_, err := os.Stat("/sys/bus/event_source/devices/kprobe")
	return err == nil
}

func (k *kernelFunctions) load(f function, s signature, programs any) error {
	number, err := k.probe.numbers.number(f)
	if err != nil {
		return err
	}
	k.spec.Programs[bpf.KernelCallsProgOnFentry].AttachTo = f.name
	k.spec.Programs[bpf.KernelCallsProgOnFexit].AttachTo = f.name
	return k.probe.table.loadWith(k.spec, map[string]any{
		bpf.KernelCallsVarFunction:   uint32(number),
		bpf.KernelCallsVarArguments:  uint32(s.arguments),
		bpf.KernelCallsVarResultKind: f.result,
		bpf.KernelCallsVarInterrupts: k.interrupts,
	}, map[string]*ebpf.Map{bpf.KernelCallsMapKernelFrames: k.frames}, programs)
}

// keep attaches programs in order, all or none, and takes them over.
func (k *kernelFunctions) keep(attach func(*ebpf.Program) (link.Link, error), programs ...*ebpf.Program) error {
	var links []link.Link
	for _, program := range programs {
		l, err := attach(program)
		if err != nil {
			for _, l := range links {
				_ = l.Close()
			}
			for _, program := range programs {
				_ = program.Close()
			}
			return err
		}
		links = append(links, l)
	}
	k.probe.links, k.programs = append(k.probe.links, links...), append(k.programs, programs...)
	return nil
}

func (k *kernelFunctions) attachFentry(f function, s signature) error {
	var programs struct {
		Entry *ebpf.Program `ebpf:"on_fentry"`
		Exit  *ebpf.Program `ebpf:"on_fexit"`
	}
	if err := k.load(f, s, &programs); err != nil {
		return err
	}
	return k.keep(func(p *ebpf.Program) (link.Link, error) {
		return link.AttachTracing(link.TracingOptions{Program: p})
	}, programs.Exit, programs.Entry)
}

func (k *kernelFunctions) attachKprobe(f function, s signature) error {
	var programs struct {
		Entry *ebpf.Program `ebpf:"on_kprobe"`
		Exit  *ebpf.Program `ebpf:"on_kretprobe"`
	}
	if !hasKprobes() {
		return errors.New("it was built without CONFIG_KPROBE_EVENTS")
	}
	if err := k.load(f, s, &programs); err != nil {
		return err
	}
	return k.keep(func(p *ebpf.Program) (link.Link, error) {
		if p == programs.Exit {
			return link.Kretprobe(f.name, p, nil)
		}
		return link.Kprobe(f.name, p, nil)
	}, programs.Exit, programs.Entry)
}

func (k *kernelFunctions) attachTracepoint(set kernelSet, name string) bool {
	var programs struct {
		Program *ebpf.Program `ebpf:"on_tracepoint"`
	}
	return k.load(function{group: set.group, name: name}, signature{}, &programs) == nil &&
		k.keep(func(p *ebpf.Program) (link.Link, error) {
			return link.AttachRawTracepoint(link.RawTracepointOptions{Name: name, Program: p})
		}, programs.Program) == nil
}

func (k *kernelFunctions) close() {
	for _, program := range k.programs {
		_ = program.Close()
	}
	_ = k.frames.Close()
}
