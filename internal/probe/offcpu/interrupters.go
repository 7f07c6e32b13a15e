package offcpu

import (
	"os"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

// interrupters lets a program interrupt its own CPU. The kernel wakes the readers
// of a perf event from such an interrupt, whether or not there are any.
type interrupters struct {
	events *kernel.PerCPU
	array  *ebpf.Map
}

func openInterrupters(array *ebpf.Map) (*interrupters, error) {
	attr := unix.PerfEventAttr{
		Type:        unix.PERF_TYPE_SOFTWARE,
		Config:      unix.PERF_COUNT_SW_BPF_OUTPUT,
		Sample_type: unix.PERF_SAMPLE_RAW,
		Sample:      1,
		Wakeup:      1,
	}
	events, err := kernel.OpenPerCPU(attr, func(fd int) (func(), error) {
		// A read-only buffer is overwritten, so it never fills.
		buffer, err := unix.Mmap(fd, 0, 2*os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED)
		return func() { _ = unix.Munmap(buffer) }, err
	})
	if err != nil {
		return nil, err
	}
	i := &interrupters{events, array}
	return i, i.publish()
}

func (i *interrupters) publish() error {
	for cpu, fd := range i.events.All() {
		if err := i.array.Put(uint32(cpu), uint32(fd)); err != nil {
			return kernel.Explain("hand a perf event to the BPF programs", err)
		}
	}
	return nil
}

// refresh takes in the CPUs that have come online. It accepts nil.
func (i *interrupters) refresh() error {
	if i == nil {
		return nil
	}
	if opened, err := i.events.Refresh(); err != nil || !opened {
		return err
	}
	return i.publish()
}

// close accepts nil.
func (i *interrupters) close() {
	if i != nil {
		i.events.Close()
	}
}
