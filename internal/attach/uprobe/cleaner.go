package uprobe

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"slices"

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

// BreakpointsAreGone reports whether a process has none at the given addresses. It
// returns false if it cannot tell.
func BreakpointsAreGone(pid int, addresses []uint64) bool {
	breakpoint := []byte{0xcc}
	if runtime.GOARCH == "arm64" {
		breakpoint = []byte{0xa0, 0x00, 0x20, 0xd4} // brk #5
	}
	code := make([][]byte, len(addresses))
	for i := range code {
		code[i] = make([]byte, len(breakpoint))
	}
	read := process.ReadScattered(pid, addresses, code)
	return read != nil && !slices.Contains(read, false) &&
		!slices.ContainsFunc(code, func(instruction []byte) bool { return bytes.Equal(instruction, breakpoint) })
}

// Close accepts nil.
func (c *Cleaner) Close() {
	if c != nil {
		_ = c.program.Close()
	}
}
