package kernel

import (
	"errors"
	"runtime"

	"github.com/cilium/ebpf/btf"
)

// The bits of the preempt count that are set in a soft, hard or non-maskable
// interrupt. Kernels that count disabled interrupts there have moved the last two.
const (
	interruptMask      = 0x00ff0100
	movedInterruptMask = 0x7f000100
)

// Interrupts is the constant of that name in bpf/interrupts.h.
type Interrupts struct {
	PreemptCountOffset int64
	Mask               uint64
}

// FindInterrupts returns how programs can tell that they run in an interrupt.
func FindInterrupts(types *btf.Spec) (found Interrupts, err error) {
	found.Mask = interruptMask
	if _, err := types.AnyTypeByName("local_interrupt_disable_state"); err == nil {
		found.Mask = movedInterruptMask
	}
	if runtime.GOARCH == "amd64" {
		found.PreemptCountOffset, err = findPreemptCount(types)
	}
	return found, err
}

func member(t btf.Type, name string) (offset int64, found bool) {
	var members []btf.Member
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	for _, m := range members {
		if m.Name == name {
			return int64(m.Offset.Bytes()), true
		}
		if m.Name == "" {
			if within, ok := member(m.Type, name); ok {
				return int64(m.Offset.Bytes()) + within, true
			}
		}
	}
	return 0, false
}

// findPreemptCount returns how far x86's preempt count lies from the run queue.
// A program could name the variable itself only with CONFIG_KALLSYMS_ALL.
func findPreemptCount(types *btf.Spec) (int64, error) {
	var section *btf.Datasec
	var queue *btf.Struct
	offsets := map[string]int64{}
	if types.TypeByName(".data..percpu", &section) == nil && types.TypeByName("cfs_rq", &queue) == nil {
		for _, v := range section.Vars {
			offsets[v.Type.TypeName()] = int64(v.Offset)
			// From Linux 6.2 to 6.14 it is part of a struct.
			if hot, ok := v.Type.(*btf.Var); ok && hot.Name == "pcpu_hot" {
				if within, ok := member(hot.Type, "preempt_count"); ok {
					offsets["__preempt_count"] = int64(v.Offset) + within
				}
			}
		}
	}
	count, haveCount := offsets["__preempt_count"]
	queues, haveQueues := offsets["runqueues"]
	if haveCount && haveQueues {
		if _, ok := member(queue, "rq"); ok {
			return count - queues, nil
		}
	}
	return 0, errors.New("cannot tell interrupts from processes: that needs CONFIG_FAIR_GROUP_SCHED, and per-CPU variables in the kernel's BTF")
}
