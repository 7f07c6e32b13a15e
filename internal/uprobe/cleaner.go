package uprobe

import (
	"errors"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Cleaner takes breakpoints out of processes that have only inherited them. It is safe for
// concurrent use.
type Cleaner struct{ program *ebpf.Program }

// NewCleaner returns nil for a kernel without uprobe_multi, which does that by itself.
func NewCleaner(f kernel.Features) (*Cleaner, error) {
	if !f.UprobeMulti {
		return nil, nil
	}
	spec := kernel.EmptyProbe()
	spec.AttachType = ebpf.AttachTraceUprobeMulti
	program, err := ebpf.NewProgram(spec)
	if err != nil {
		return nil, kernel.Explain("load the program that removes inherited breakpoints", err)
	}
	return &Cleaner{program}, nil
}

// Clean probes the sites in the collector itself, which need not even map the file, and
// detaches again. At that the kernel cleans every process in which nobody wants the probes.
func (c *Cleaner) Clean(o *process.Object, sites []Site) error {
	if c == nil || len(sites) == 0 {
		return nil
	}
	return o.WithPath(func(path string) error {
		file, err := link.OpenExecutable(path)
		if err != nil {
			return err
		}
		links, err := attachMulti(file, Target{os.Getpid(), os.Getpid()}, Program{Multi: c.program}, sites)
		for _, l := range links {
			err = errors.Join(err, l.Close())
		}
		return err
	})
}

// Close accepts nil.
func (c *Cleaner) Close() {
	if c != nil {
		_ = c.program.Close()
	}
}
