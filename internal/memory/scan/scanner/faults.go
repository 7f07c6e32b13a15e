package scanner

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// faults runs bpf/containers.c for some processes. That costs each page fault on the host a little, so it is attached only while there are any.
type faults struct {
	objects bpf.ContainersObjects
	// followed needs the event lock.
	followed map[*process.Process]bool
	// wanted has the last of what the worker is to do. It sends its errors to report, and closes done once wanted is closed.
	wanted chan bool
	done   chan struct{}
}

func openFaults(k *kernel.Kernel, report func(error)) (*faults, error) {
	spec, err := bpf.LoadContainers()
	if err != nil {
		return nil, err
	}
	f := &faults{followed: map[*process.Process]bool{}, wanted: make(chan bool, 1), done: make(chan struct{})}
	k.AllocateOnDemand(spec.Maps[bpf.ContainersMapFillers])
	if err := k.Load(spec, nil, &f.objects); err != nil {
		return nil, err
	}
	go func() {
		defer close(f.done)
		events := kernel.PageFaults{Program: f.objects.OnContainerFault}
		defer events.Close()
		for wanted := range f.wanted {
			if err := events.Set(wanted); err != nil {
				report(err)
			}
		}
	}()
	return f, nil
}

// follow takes effect with the next apply. A process for which there is no room only gets no lines.
func (f *faults) follow(p *process.Process, wanted bool) {
	if wanted && !f.followed[p] {
		f.followed[p] = true
		_ = f.objects.Fillers.Put(&p.ID, &bpf.ContainersFiller{})
	} else if !wanted && f.followed[p] {
		delete(f.followed, p)
		_ = f.objects.Fillers.Delete(&p.ID)
	}
}

func (f *faults) apply() {
	select {
	case <-f.wanted:
	default:
	}
	f.wanted <- len(f.followed) > 0
}

func (f *faults) close() {
	close(f.wanted)
	<-f.done
	_ = f.objects.Close()
}
