package kernel

import (
	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// PageFaults runs a program at every page fault on the host, while that is wanted. It is not safe for concurrent use.
type PageFaults struct {
	Program *ebpf.Program
	events  *PerCPU
}

// Set attaches or detaches the program. It also takes in the CPUs that have come online.
func (f *PageFaults) Set(wanted bool) (err error) {
	switch {
	case !wanted:
		f.Close()
	case f.events != nil:
		_, err = f.events.Refresh()
	default:
		attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_PAGE_FAULTS, Sample: 1, Sample_type: unix.PERF_SAMPLE_ADDR}
		f.events, err = OpenPerCPU(attr, func(fd int) (func(), error) {
			return func() {}, unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, f.Program.FD())
		})
	}
	return err
}

// Close detaches the program.
func (f *PageFaults) Close() {
	f.events.Close()
	f.events = nil
}
