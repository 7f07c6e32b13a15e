//go:build linux && (amd64 || arm64)

package bpf

import (
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// programs returns those of every object, by name. They are not loaded.
func programs(t *testing.T) map[string]*ebpf.ProgramSpec {
	all := map[string]*ebpf.ProgramSpec{}
	for _, load := range []func() (*ebpf.CollectionSpec, error){
		LoadShared, LoadProcess, LoadAttach, LoadCPU, LoadHeap, LoadUSDT, LoadCUDA, LoadOffCPU, LoadKernelHeap, LoadSyscalls, LoadUserCalls, LoadKernelCalls,
		LoadUsage, LoadReserves, LoadMappings,
	} {
		spec, err := load()
		require.NoError(t, err)
		for name, program := range spec.Programs {
			require.NotContains(t, all, name)
			all[name] = program
		}
	}
	return all
}

// padding returns how many bytes of a type belong to none of its members.
func padding(t *testing.T, typ btf.Type) (bytes int) {
	switch typ := btf.UnderlyingType(typ).(type) {
	case *btf.Array:
		return int(typ.Nelems) * padding(t, typ.Type)
	case *btf.Struct:
		bytes = int(typ.Size)
		for _, m := range typ.Members {
			size, err := btf.Sizeof(m.Type)
			require.NoError(t, err)
			bytes -= size - padding(t, m.Type)
		}
	}
	return bytes
}

// Linux 5.15 refuses a pointer to stack memory with any byte that was never written,
// and clang leaves padding so. The kernels that the tests run on allow it.
func TestGlobalFunctionsTakeNoStructWithPadding(t *testing.T) {
	padded := map[string]int{}
	for _, program := range programs(t) {
		// The first function is the program itself, whose argument is the kernel's.
		for i := 1; i < len(program.Instructions); i++ {
			function := btf.FuncMetadata(&program.Instructions[i])
			if function == nil || function.Linkage != btf.GlobalFunc {
				continue
			}
			for _, parameter := range function.Type.(*btf.FuncProto).Params {
				if pointer, ok := btf.UnderlyingType(parameter.Type).(*btf.Pointer); ok {
					padded[btf.UnderlyingType(pointer.Target).TypeName()] = padding(t, pointer.Target)
				}
			}
		}
	}
	require.Contains(t, padded, "copy")
	for name, bytes := range padded {
		assert.Zero(t, bytes, "struct %s", name)
	}
}

// See stay_on_the_thread_stack.
func TestNoUprobeProgramCanGetAPerCPUStack(t *testing.T) {
	var uprobes []string
	for name, program := range programs(t) {
		if program.SectionName != "uprobe" {
			continue
		}
		uprobes = append(uprobes, name)
		assert.True(t, slices.ContainsFunc(program.Instructions, func(i asm.Instruction) bool {
			return i.IsBuiltinCall() && asm.BuiltinFunc(i.Constant) == asm.FnTailCall
		}), "%s has no tail call", name)
	}
	assert.Contains(t, uprobes, HeapProgOnProbe)
}
