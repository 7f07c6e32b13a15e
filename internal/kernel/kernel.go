// Package kernel loads BPF objects and owns what they share: the ring buffer,
// the loss counters and the common settings.
package kernel

import (
	"errors"
	"fmt"
	"maps"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// PageSize is the unit in which stacks are copied.
const PageSize = len(bpf.SharedStackPage{}.Bytes)

const (
	// cachedRules is for some thousands of call sites in each of several processes.
	cachedRules = 1 << 15
	// tracedThreads is how many threads can be calling probed allocators.
	tracedThreads = 1 << 14
	// runtimeProcesses is how many can have Python's frames read, and how many those of HotSpot or V8.
	runtimeProcesses = 1 << 12
)

// Options sizes the shared maps.
type Options struct {
	// RingBytes is a power of two.
	RingBytes              int
	StackDepth, StackBytes int
	// Uprobes makes room for what only probes on calls need.
	Uprobes bool
	// FewCallers makes less room, for the few processes of a host whose USDT probes or mappings are followed.
	FewCallers bool
	// Tracepoints makes room for the rules of probes that take user stacks from within the kernel.
	Tracepoints bool
	// Python has the programs record its frames, and JITs those of HotSpot and V8.
	Python, JITs bool
	// ReturnProbes, unless it is nil, takes the place of the feature.
	ReturnProbes *bool
}

// Kernel is one receiver's share of the kernel.
type Kernel struct {
	Features Features
	// Selected is for the process tracker, and the others for the stack resolver.
	Selected, Rules, Pythons, JITs *ebpf.Map
	Ring                           *Ring

	shared   bpf.SharedObjects
	settings bpf.SharedKnobs
	channel  *Array[bpf.SharedChannelState]
	types    atomic.Pointer[btf.Cache]
}

// Open creates the shared maps. Its errors say what the host lacks.
func Open(o Options) (_ *Kernel, err error) {
	if err := CheckHost(); err != nil {
		return nil, err
	}
	// Only kernels before 5.11 charge maps to this limit, and raising it needs
	// a capability that nothing else here does.
	_ = rlimit.RemoveMemlock()

	k := &Kernel{settings: bpf.SharedKnobs{
		RingBytes:  uint32(o.RingBytes),
		StackDepth: uint32(o.StackDepth),
		StackPages: uint32(o.StackBytes / PageSize),
	}}
	defer func() {
		if err != nil {
			k.Close()
		}
	}()
	k.types.Store(btf.NewCache())
	types, err := k.types.Load().Kernel()
	if err != nil {
		return nil, fmt.Errorf("read the kernel's BTF: %w (needs /sys mounted, and a kernel built with CONFIG_DEBUG_INFO_BTF)", err)
	}
	if k.Features, err = probeFeatures(types); err != nil {
		return nil, err
	}
	if o.ReturnProbes != nil {
		k.Features.ReturnProbes = *o.ReturnProbes
	}
	if err := k.createShared(o); err != nil {
		return nil, err
	}
	if k.channel, err = MapArray[bpf.SharedChannelState](k.shared.Channel); err != nil {
		return nil, err
	}
	if k.Ring, err = OpenRing(k.shared.Events, (*uint32)(&k.channel.Items[0].Reader)); err != nil {
		return nil, err
	}
	k.Selected, k.Rules, k.Pythons, k.JITs = k.shared.Selected, k.shared.Rules, k.shared.Pythons, k.shared.Jits
	return k, nil
}

func (k *Kernel) createShared(o Options) error {
	spec, err := bpf.LoadShared()
	if err != nil {
		return err
	}
	spec.Maps[bpf.SharedMapEvents].MaxEntries = uint32(o.RingBytes)
	if o.Uprobes {
		spec.Maps[bpf.SharedMapRules].MaxEntries = cachedRules
		spec.Maps[bpf.SharedMapCalls].MaxEntries = tracedThreads
	} else if o.Tracepoints {
		spec.Maps[bpf.SharedMapRules].MaxEntries = cachedRules
	} else if o.FewCallers {
		spec.Maps[bpf.SharedMapRules].MaxEntries = cachedRules / 4
	}
	if o.Python {
		spec.Maps[bpf.SharedMapPythons].MaxEntries, k.settings.ReadsPython = runtimeProcesses, 1
	}
	if o.JITs {
		spec.Maps[bpf.SharedMapJits].MaxEntries, k.settings.ReadsJits = runtimeProcesses, 1
	}
	k.AllocateOnDemand(spec.Maps[bpf.SharedMapJits])
	k.AllocateOnDemand(spec.Maps[bpf.SharedMapPythons])
	k.AllocateOnDemand(spec.Maps[bpf.SharedMapCalls])
	k.AllocateOnDemand(spec.Maps[bpf.SharedMapSelected])
	if err := loadAndAssign(spec, &k.shared, &ebpf.CollectionOptions{Cache: k.types.Load()}); err != nil {
		return Explain("create the BPF maps", err)
	}

	var found bpf.SharedKnobs
	if _, err := k.shared.FindNamespace.Run(&ebpf.RunOptions{}); err != nil {
		return Explain("find the collector's PID namespace", err)
	}
	if err := k.shared.Found.Lookup(uint32(0), &found); err != nil {
		return fmt.Errorf("find the collector's PID namespace: %w", err)
	}
	k.settings.PidNamespace, k.settings.PidLevel = found.PidNamespace, found.PidLevel
	return nil
}

// AllocateOnDemand makes a hash map take memory only for the entries it holds,
// on kernels where that is safe in tracing programs.
func (k *Kernel) AllocateOnDemand(m *ebpf.MapSpec) {
	if k.Features.OnDemandMaps {
		m.Flags |= unix.BPF_F_NO_PREALLOC
	}
}

// Load loads spec into objects, a struct that bpf2go generated, with the shared
// maps and settings and with the given constants.
func (k *Kernel) Load(spec *ebpf.CollectionSpec, constants map[string]any, objects any) error {
	return k.LoadWith(spec, constants, nil, objects)
}

// LoadWith is Load for an object that also shares some maps of the caller's.
func (k *Kernel) LoadWith(spec *ebpf.CollectionSpec, constants map[string]any, own map[string]*ebpf.Map, objects any) error {
	replacements, shared := map[string]*ebpf.Map{}, map[string]*ebpf.Map{
		bpf.SharedMapEvents:   k.shared.Events,
		bpf.SharedMapChannel:  k.shared.Channel,
		bpf.SharedMapSelected: k.shared.Selected,
		bpf.SharedMapCalls:    k.shared.Calls,
		bpf.SharedMapRules:    k.shared.Rules,
		bpf.SharedMapPythons:  k.shared.Pythons,
		bpf.SharedMapJits:     k.shared.Jits,
	}
	maps.Copy(shared, own)
	for name, m := range shared {
		if s := spec.Maps[name]; s != nil {
			s.MaxEntries, s.Flags = m.MaxEntries(), m.Flags()
			replacements[name] = m
		}
	}
	err := spec.Variables[bpf.SharedVarSettings].Set(k.settings)
	for name, value := range constants {
		err = errors.Join(err, spec.Variables[name].Set(value))
	}
	if err == nil {
		err = loadAndAssign(spec, objects, &ebpf.CollectionOptions{MapReplacements: replacements, Cache: k.types.Load()})
	}
	return Explain("load the BPF programs", err)
}

// Types returns the kernel's type information, or nil after DoneLoading.
func (k *Kernel) Types() *btf.Cache { return k.types.Load() }

// DoneLoading frees the kernel's type information, which only Load needs. A later
// Load reads it again for itself.
func (k *Kernel) DoneLoading() { k.types.Store(nil) }

// Close releases the maps. Nothing may use them or the ring any more.
func (k *Kernel) Close() {
	if k.Ring != nil {
		k.Ring.Close()
	}
	k.channel.Close()
	_ = k.shared.Close()
}
