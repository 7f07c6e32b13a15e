package kernelheap

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/cilium/ebpf/btf"
)

// The bits of the preempt count that are set in a soft, hard or non-maskable
// interrupt. Kernels that count disabled interrupts there have moved the last two.
const (
	interruptMask      = 0x00ff0100
	movedInterruptMask = 0x7f000100
)

// layout is what differs between kernels in ways that CO-RE cannot follow.
type layout struct {
	// sized lists the tracepoints that have the bytes granted at sizeArgument.
	sized              []string
	sizeArgument       uint32
	interruptMask      uint32
	preemptCountOffset int64
}

func readLayout() (layout, error) {
	types, err := btf.LoadKernelSpec()
	if err != nil {
		return layout{}, fmt.Errorf("read the kernel's BTF: %w", err)
	}
	l, err := findTracepoints(types)
	if err != nil {
		return l, err
	}
	l.interruptMask = interruptMask
	if _, err := types.AnyTypeByName("local_interrupt_disable_state"); err == nil {
		l.interruptMask = movedInterruptMask
	}
	if runtime.GOARCH == "amd64" {
		l.preemptCountOffset, err = findPreemptCount(types)
	}
	return l, err
}

// arguments returns those of a tracepoint, and whether it exists.
func arguments(types *btf.Spec, tracepoint string) ([]btf.FuncParam, bool) {
	var declared *btf.Typedef
	if types.TypeByName("btf_trace_"+tracepoint, &declared) != nil {
		return nil, false
	}
	if pointer, ok := declared.Type.(*btf.Pointer); ok {
		// The first parameter is the tracer's own.
		if function, ok := pointer.Target.(*btf.FuncProto); ok && len(function.Params) > 0 {
			return function.Params[1:], true
		}
	}
	return nil, false
}

func findTracepoints(types *btf.Spec) (l layout, err error) {
	for _, name := range []string{"kmalloc", "kfree", "kmem_cache_alloc", "kmem_cache_free", "mm_page_alloc", "mm_page_free"} {
		if _, ok := arguments(types, name); !ok {
			return l, fmt.Errorf("this kernel has no BTF tracepoint kmem:%s", name)
		}
	}
	for _, name := range []string{"kmalloc", "kmem_cache_alloc", "kmalloc_node", "kmem_cache_alloc_node"} {
		args, ok := arguments(types, name)
		// The bytes granted follow the bytes asked for.
		var size uint32
		for i, a := range args {
			if a.Type.TypeName() == "size_t" {
				size = uint32(i)
			}
		}
		switch {
		case !ok, size == 0 && name == "kmem_cache_alloc":
			continue
		case size != 3 && size != 4, l.sized != nil && size != l.sizeArgument:
			return l, fmt.Errorf("the arguments of this kernel's tracepoint kmem:%s are not known", name)
		}
		l.sized, l.sizeArgument = append(l.sized, name), size
	}
	return l, nil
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
