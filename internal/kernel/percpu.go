package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// PerCPU keeps one perf event open on each CPU that is online.
type PerCPU struct {
	attr   unix.PerfEventAttr
	setUp  func(fd int) (tearDown func(), err error)
	events []cpuEvent
}

type cpuEvent struct {
	fd int
	// tearDown is nil while the CPU has no event.
	tearDown func()
}

// OpenPerCPU opens the events, and calls setUp for each before it is enabled.
func OpenPerCPU(attr unix.PerfEventAttr, setUp func(fd int) (tearDown func(), err error)) (*PerCPU, error) {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, fmt.Errorf("count the CPUs: %w", err)
	}
	attr.Size = uint32(unsafe.Sizeof(attr))
	attr.Bits |= unix.PerfBitDisabled
	attr.Read_format = unix.PERF_FORMAT_TOTAL_TIME_ENABLED
	p := &PerCPU{attr: attr, setUp: setUp, events: make([]cpuEvent, cpus)}
	if _, err := p.Refresh(); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Refresh opens events on the CPUs that have come online, and reports whether
// there were any. An event dies with its CPU and does not return with it.
func (p *PerCPU) Refresh() (opened bool, err error) {
	for cpu := range p.events {
		e := &p.events[cpu]
		if e.tearDown != nil && e.isRunning() {
			continue
		}
		e.close()
		switch err := p.open(cpu); {
		case err == nil:
			opened = true
		case !errors.Is(err, unix.ENODEV):
			return opened, Explain(fmt.Sprintf("open a perf event on CPU %d", cpu), err)
		}
	}
	return opened, nil
}

// All yields each CPU that has an event, with the event's descriptor.
func (p *PerCPU) All() iter.Seq2[int, int] {
	return func(yield func(cpu, fd int) bool) {
		for cpu, e := range p.events {
			if e.tearDown != nil && !yield(cpu, e.fd) {
				return
			}
		}
	}
}

func (p *PerCPU) open(cpu int) error {
	fd, err := unix.PerfEventOpen(&p.attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return err
	}
	tearDown, err := p.setUp(fd)
	if err != nil {
		_ = unix.Close(fd)
		return err
	}
	p.events[cpu] = cpuEvent{fd: fd, tearDown: tearDown}
	return unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_ENABLE, 0)
}

// isRunning reports whether the event's clock still advances.
func (e *cpuEvent) isRunning() bool {
	read := func() uint64 {
		var values [16]byte
		_, _ = unix.Read(e.fd, values[:])
		return binary.NativeEndian.Uint64(values[8:])
	}
	// A coarse clock may not tick in between. Then the event is reopened needlessly.
	before := read()
	return read() != before
}

func (e *cpuEvent) close() {
	if e.tearDown != nil {
		e.tearDown()
		_ = unix.Close(e.fd)
	}
	*e = cpuEvent{}
}

// Close closes the events. It accepts nil, and may be called twice.
func (p *PerCPU) Close() {
	if p != nil {
		for cpu := range p.events {
			p.events[cpu].close()
		}
		p.events = nil
	}
}
