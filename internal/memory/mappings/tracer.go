// Package mappings learns from system calls which stack made each new mapping of a process, and
// gives the leak verdict to the stacks whose mappings keep growing.
package mappings

import (
	"errors"

	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Tracer follows the mappings of some processes. Its programs cost every process on the host a little
// for each mapping and page fault, so they are attached only while they are needed.
//
// Its methods need the event lock, unless they say otherwise.
type Tracer struct {
	env     memory.Env
	objects bpf.MappingsObjects
	targets map[*process.Process]*Target
	// dropped has the processes that may have left entries in the kernel's table.
	dropped map[bpf.SharedProcessId]bool
	// These belong to the caller of Apply and Close.
	links  kernel.Links
	faults kernel.PageFaults
}

// Open loads the program, but does not attach it.
func Open(env memory.Env) (*Tracer, error) {
	t := &Tracer{env: env, targets: map[*process.Process]*Target{}, dropped: map[bpf.SharedProcessId]bool{}}
	spec, err := bpf.LoadMappings()
	if err != nil {
		return nil, err
	}
	env.Kernel.AllocateOnDemand(spec.Maps[bpf.MappingsMapMappers])
	env.Kernel.AllocateOnDemand(spec.Maps[bpf.MappingsMapSentMappings])
	if err := env.Kernel.Load(spec, nil, &t.objects); err != nil {
		return nil, err
	}
	t.faults.Program = t.objects.OnPageFault
	return t, nil
}

// Follow begins to follow a process, from the next Apply at the latest. It returns nil if there is no room.
// large is its largest blocks so far.
func (t *Tracer) Follow(p *process.Process, large []region.Block) *Target {
	if t.dropped[p.ID] || t.objects.Mappers.Put(&p.ID, uint64(0)) != nil {
		return nil
	}
	t.targets[p] = newTarget(t, p)
	t.targets[p].containers.observe(large)
	return t.targets[p]
}

// Drop stops following a process, and forgets its mappings.
func (t *Tracer) Drop(target *Target) {
	_ = t.objects.Mappers.Delete(&target.process.ID)
	delete(t.targets, target.process)
	t.dropped[target.process.ID] = true
	target.discard()
}

// Apply attaches or detaches the program, and tidies its table. It is called without the event
// lock, by one goroutine at a time.
func (t *Tracer) Apply() error {
	var wanted, wantsFaults bool
	var dropped map[bpf.SharedProcessId]bool
	t.env.Do(func() {
		wanted, dropped, t.dropped = len(t.targets) > 0, t.dropped, map[bpf.SharedProcessId]bool{}
		for _, target := range t.targets {
			wantsFaults = wantsFaults || target.WantsFaults
		}
	})
	if len(dropped) > 0 {
		t.removeEntries(dropped)
	}
	err := t.faults.Set(wantsFaults)
	if !wanted {
		t.links.Close()
	} else if len(t.links) == 0 {
		// In this order, so that no call is seen without the addresses that were found for it.
		err = errors.Join(err, t.links.AttachTracing(t.objects.OnAreaFound, t.objects.OnMappingCall))
	}
	return err
}

func (t *Tracer) removeEntries(of map[bpf.SharedProcessId]bool) {
	table := t.objects.SentMappings
	// In batches, since going key by key starts afresh whenever a process unmaps the current one.
	keys, ends := make([]bpf.MappingsMappingKey, 1024), make([]uint64, 1024)
	for cursor := (ebpf.MapBatchCursor{}); ; {
		n, err := table.BatchLookup(&cursor, keys, ends, nil)
		for _, key := range keys[:n] {
			if of[bpf.SharedProcessId(key.Process)] {
				_ = table.Delete(&key)
			}
		}
		if err != nil {
			return
		}
	}
}

// Handle takes in an event.
func (t *Tracer) Handle(from *process.Process, s kernel.Sample) {
	if target := t.targets[from]; target != nil {
		target.handle(s)
	}
}

// Close detaches the program. It is called without the event lock.
func (t *Tracer) Close() {
	t.links.Close()
	t.faults.Close()
	_ = t.objects.Close()
}
