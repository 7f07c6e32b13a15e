package offcpu

import (
	"errors"
	"fmt"
	"io"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// listBatch is how many waits are sent before the ring is drained. They take
// under 200 KiB of it.
const listBatch = 128

// programs is the probe's part in the kernel.
type programs struct {
	objects bpf.OffCPUObjects
	links   kernel.Links
	list    *link.Iter
	// interrupters is nil without user stacks.
	interrupters *interrupters
}

func (p *programs) open(k *kernel.Kernel, spec *ebpf.CollectionSpec, c *config.OffCPU) (err error) {
	k.AllocateOnDemand(spec.Maps[bpf.OffCPUMapMoreWaits])
	if err := k.Load(spec, map[string]any{bpf.OffCPUVarFilter: filterOf(c)}, &p.objects); err != nil {
		return err
	}

	// Switches come last, since they need the rest.
	var attached []*ebpf.Program
	if c.Stacks != config.KernelStacksOnly {
		if p.interrupters, err = openInterrupters(p.objects.Interrupters); err != nil {
			return err
		}
		attached = append(attached, p.objects.OnInterrupt)
	}
	if needsWakeups(c) {
		attached = append(attached, p.objects.OnWakeup)
	}
	if err := p.links.AttachTracing(append(attached, p.objects.OnSwitch)...); err != nil {
		return err
	}
	p.list, err = link.AttachIter(link.IterOptions{Program: p.objects.ListWaits})
	return kernel.Explain("attach the task iterator", err)
}

// listWaits has the kernel send the waits that are going on, and calls drain
// after each batch.
func (p *programs) listWaits(drain func()) error {
	reader, err := p.list.Open()
	if err != nil {
		return kernel.Explain("list blocked threads", err)
	}
	defer reader.Close()
	var sent [listBatch]byte
	for {
		if _, err := reader.Read(sent[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("list blocked threads: %w", err)
		}
		drain()
	}
}

// current returns the kernel's entry for a wait, unless the thread has begun
// another or has exited.
func (p *programs) current(id waitID, slot uint32) (entry bpf.OffCPUWait, ok bool) {
	err := p.objects.Waits.Lookup(slot, &entry)
	if err != nil || entry.Task != id.task {
		err = p.objects.MoreWaits.Lookup(id.task, &entry)
	}
	return entry, err == nil && kernel.Time(entry.Since) == id.since
}

// isGoingOn reports whether a wait's thread has yet to run again.
func (p *programs) isGoingOn(id waitID, slot uint32) bool {
	entry, ok := p.current(id, slot)
	return ok && entry.State != bpf.OffCPUWaitStateWAIT_OVER && entry.State != bpf.OffCPUWaitStateWAIT_NEEDS_STACK
}

func (p *programs) lost(cause bpf.OffCPUWaitLoss) (count int64) {
	_ = p.objects.WaitLosses.Lookup(cause, &count) // An array has every key.
	return count
}

func (p *programs) close() {
	p.links.Close()
	if p.list != nil {
		_ = p.list.Close()
	}
	p.interrupters.close()
	_ = p.objects.Close()
}
