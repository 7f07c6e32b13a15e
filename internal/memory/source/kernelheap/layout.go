package kernelheap

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

// layout is what differs between kernels in ways that CO-RE cannot follow.
type layout struct {
	// sized lists the tracepoints that have the bytes granted at sizeArgument.
	sized        []string
	sizeArgument uint32
	interrupts   kernel.Interrupts
}

// kmallocs returns the tracepoints at which a kmalloc can show. Before Linux 6.1 with
// CONFIG_NUMA, one that comes from kvmalloc shows at kmalloc_node alone.
func (l layout) kmallocs() []string {
	return slices.DeleteFunc(slices.Clone(l.sized), func(name string) bool { return !strings.HasPrefix(name, "kmalloc") })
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
	l.interrupts, err = kernel.FindInterrupts(types)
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
