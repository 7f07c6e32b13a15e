// Package mappings learns from system calls which stack made each new mapping of a process, and
// gives the leak verdict to the stacks whose mappings keep growing.
package mappings

import (
	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Tracer follows the mappings of some processes. Its program costs every system call on the host
// a little, so it is attached only while there is such a process.
//
// Its methods need the event lock, unless they say otherwise.
type Tracer struct {
	env     memory.Env
	objects bpf.MappingsObjects
	targets map[*process.Process]*Target
	// dropped has the processes that may have left entries in the kernel's table.
	dropped map[bpf.SharedProcessId]bool
	// links belongs to the caller of Apply and Close.
	links kernel.Links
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
	return t, nil
}

// Follow begins to follow a process, from the next Apply at the latest. It returns nil if there is no room.
func (t *Tracer) Follow(p *process.Process) *Target {
	if t.dropped[p.ID] || t.objects.Mappers.Put(&p.ID, uint64(0)) != nil {
		return nil
	}
	t.targets[p] = newTarget(t, p)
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
	var wanted bool
	var dropped map[bpf.SharedProcessId]bool
	t.env.Do(func() { wanted, dropped, t.dropped = len(t.targets) > 0, t.dropped, map[bpf.SharedProcessId]bool{} })
	if len(dropped) > 0 {
		t.removeEntries(dropped)
	}
	if !wanted {
		t.links.Close()
	} else if len(t.links) == 0 {
		return t.links.AttachTracing(t.objects.OnMappingCall)
	}
	return nil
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

// lostEvents returns how many events of a process have been lost.
func (t *Tracer) lostEvents(p *process.Process) (lost uint64) {
	_ = t.objects.Mappers.Lookup(&p.ID, &lost) // Its entry stays until Drop.
	return lost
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
	_ = t.objects.Close()
}
