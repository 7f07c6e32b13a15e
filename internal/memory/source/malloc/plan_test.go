package malloc

import (
	"debug/elf"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

func planOf(t *testing.T, exports string, returnProbes bool, libraries ...string) (*plan, error) {
	env := probe.Env{Config: config.Default(), Kernel: &kernel.Kernel{Features: kernel.Features{ReturnProbes: returnProbes}}}
	env.Config.Heap.Libraries = libraries
	p := &Probe{catalog: newCatalog(nil, true), env: memory.Env{Env: env}}
	return p.makePlan(&process.Object{Path: "/lib/libpool.so.1", ELF: fileWith(t, elf.SHT_DYNSYM, exports)})
}

func shapesOf(probes []probeSite) (shapes []bpf.HeapShape) {
	for _, p := range probes {
		shapes = append(shapes, p.site.Shape)
	}
	return shapes
}

func TestAReturnProbeNeedsAKnownAllocatorAndASafeKernel(t *testing.T) {
	for _, c := range []struct {
		exports    string
		safeKernel bool
		want       bpf.HeapShape
	}{
		{"malloc free gnu_get_libc_version", true, bpf.HeapShapeSHAPE_RETURNED},
		{"malloc free gnu_get_libc_version", false, bpf.HeapShapeSHAPE_RETURNING},
		{"malloc free", true, bpf.HeapShapeSHAPE_RETURNING},
	} {
		pl, err := planOf(t, c.exports, c.safeKernel)
		require.NoError(t, err)
		require.Equal(t, []bpf.HeapShape{bpf.HeapShapeSHAPE_ALLOC, c.want}, shapesOf(pl.probes(0b01)), "%+v", c)
		require.Equal(t, []bpf.HeapShape{bpf.HeapShapeSHAPE_FREE}, shapesOf(pl.probes(0b10)), "free needs only its entry")
	}
}

func TestWindowsLeaveOutTheProbesOfMappings(t *testing.T) {
	pl, err := planOf(t, "malloc mmap munmap free __dls3", true)
	require.NoError(t, err)
	require.Equal(t, []bpf.HeapShape{bpf.HeapShapeSHAPE_ALLOC, bpf.HeapShapeSHAPE_RETURNED, bpf.HeapShapeSHAPE_FREE}, shapesOf(pl.blockProbes(allFunctions)))
	require.Len(t, pl.probes(allFunctions), 7, "the plan itself keeps them")
}

func TestFunctionsThatEndInTheSameCodeShareItsProbe(t *testing.T) {
	first, second, exit := probeSite{offset: 1}, probeSite{offset: 2}, probeSite{offset: 3}
	pl := plan{functions: [][]probeSite{{first, exit}, {second, exit}}}
	require.Equal(t, []probeSite{first, exit, second}, pl.probes(allFunctions))
}

func TestAFileWithoutAnAllocatorIsAnErrorOnlyIfItWasNamed(t *testing.T) {
	pl, err := planOf(t, "puts", true)
	require.NoError(t, err)
	require.Empty(t, pl.functions)

	_, err = planOf(t, "puts", true, "libpool")
	require.ErrorIs(t, err, errPlan)
	require.ErrorContains(t, err, "heap.symbol_prefixes")
}
