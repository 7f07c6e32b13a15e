package kernelheap

import (
	"bytes"
	"maps"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

// kernelWith returns the BTF of tracepoints whose arguments are given a letter each:
// s for a size_t, and any other for what is not.
func kernelWith(t *testing.T, tracepoints map[string]string) *btf.Spec {
	long := &btf.Int{Name: "unsigned long", Size: 8}
	size := &btf.Typedef{Name: "size_t", Type: long}
	var types []btf.Type
	for name, letters := range tracepoints {
		function := &btf.FuncProto{Return: &btf.Void{}, Params: []btf.FuncParam{{Type: long}}}
		for _, letter := range letters {
			function.Params = append(function.Params, btf.FuncParam{Type: long})
			if letter == 's' {
				function.Params[len(function.Params)-1].Type = size
			}
		}
		types = append(types, &btf.Typedef{Name: "btf_trace_" + name, Type: &btf.Pointer{Target: function}})
	}
	builder, err := btf.NewBuilder(types, nil)
	require.NoError(t, err)
	encoded, err := builder.Marshal(nil, nil)
	require.NoError(t, err)
	spec, err := btf.LoadSpecFromReader(bytes.NewReader(encoded))
	require.NoError(t, err)
	return spec
}

func tracepointsOf61() map[string]string {
	return map[string]string{
		"kmalloc": "ipssgn", "kfree": "ip", "kmem_cache_alloc": "ipcgn", "kmem_cache_free": "ipc",
		"mm_page_alloc": "pogm", "mm_page_free": "po",
	}
}

func TestTheSizeIsFoundInEachKernelsTracepoints(t *testing.T) {
	all := []string{"kmalloc", "kmem_cache_alloc", "kmalloc_node", "kmem_cache_alloc_node"}
	for release, c := range map[string]struct {
		arguments string
		want      layout
	}{
		"5.15": {"ipssg", layout{sized: all, sizeArgument: 3}},
		"6.0":  {"ipcssg", layout{sized: all, sizeArgument: 4}},
		"6.1":  {"", layout{sized: all[:1], sizeArgument: 3}},
	} {
		tracepoints := tracepointsOf61()
		if a := c.arguments; a != "" {
			maps.Copy(tracepoints, map[string]string{all[0]: a, all[1]: a, all[2]: a + "n", all[3]: a + "n"})
		}
		got, err := findTracepoints(kernelWith(t, tracepoints))
		require.NoError(t, err, release)
		assert.Equal(t, c.want, got, release)
	}
}

func TestALargeKmallocIsAlsoLookedForAtTheNodeTracepoint(t *testing.T) {
	tracepoints := tracepointsOf61()
	kmallocs := func() []string {
		l, err := findTracepoints(kernelWith(t, tracepoints))
		require.NoError(t, err)
		return l.kmallocs()
	}
	assert.Equal(t, []string{"kmalloc"}, kmallocs())
	maps.Copy(tracepoints, map[string]string{"kmalloc": "ipssg", "kmem_cache_alloc": "ipssg", "kmalloc_node": "ipssgn", "kmem_cache_alloc_node": "ipssgn"})
	assert.Equal(t, []string{"kmalloc", "kmalloc_node"}, kmallocs())
}

func TestAMissingOrStrangeTracepointIsNamed(t *testing.T) {
	for name := range tracepointsOf61() {
		tracepoints := tracepointsOf61()
		delete(tracepoints, name)
		_, err := findTracepoints(kernelWith(t, tracepoints))
		assert.EqualError(t, err, "this kernel has no BTF tracepoint kmem:"+name)
	}
	tracepoints := tracepointsOf61()
	tracepoints["kmalloc"] = "ipsg"
	_, err := findTracepoints(kernelWith(t, tracepoints))
	assert.ErrorContains(t, err, "kmem:kmalloc are not known")
}

func TestAKernelThatHidesItsContextIsRefused(t *testing.T) {
	_, err := kernel.FindInterrupts(kernelWith(t, tracepointsOf61()))
	assert.ErrorContains(t, err, "CONFIG_FAIR_GROUP_SCHED")
}

func TestFunctionsTellWhatAStackIsFor(t *testing.T) {
	f, err := parseFunctions(strings.NewReader(`1000 T bpf_trace_run4
1100 T __alloc_pages
1200 t allocate_slab.constprop.0
1200 t an_alias
1300 T inet_twsk_alloc
1400 T pipe_write
`))
	require.NoError(t, err)
	assert.Equal(t, []uint64{0x1110, 0x1410}, f.withoutTracing([]uint64{0xc000, 0x1010, 0x1110, 0x1410}))
	assert.True(t, f.makesSlab([]uint64{0x1110, 0x1300}), "a call can end a function")
	assert.False(t, f.makesSlab([]uint64{0x1110, 0x1410}))
	assert.False(t, f.makesSlab([]uint64{0x1110, 1, 2, 3, 4, 5, 0x1210}), "an interrupt can land on the slab allocator")
	assert.True(t, f.staysInTimeWait([]uint64{0x1110, 0x1310}))
	assert.False(t, f.staysInTimeWait([]uint64{0x1110}))

	_, err = parseFunctions(strings.NewReader("0000 t allocate_slab\n0000 T pipe_write\n"))
	assert.ErrorContains(t, err, "kptr_restrict")
}

func TestTheKernelHoldsWhatNobodyElseDoes(t *testing.T) {
	assert.EqualValues(t, 1000-400-200-100-30-7-3, kernelPages(`Node 0, zone      DMA
  per-node stats
      nr_inactive_anon 200
      nr_slab_reclaimable 30
      nr_slab_unreclaimable 50
  pages free     400
        managed  1000
      nr_free_pages 400
      nr_free_pages_blocks 256
      nr_zone_inactive_anon 200
      nr_zone_active_file 100
  pagesets
    cpu: 0
              count: 7
    cpu: 1
              count:    3
`))
}
