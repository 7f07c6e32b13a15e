package malloc

import (
	"debug/elf"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

// fileWith returns a file with the functions in a list, which only return. Names that
// are joined by "=" share an address.
func fileWith(t *testing.T, table elf.SectionType, list string) *elffile.File {
	const ret = 0xc3
	names, symbols := []byte{0}, elftest.Pack(elf.Sym64{})
	var code []byte
	for aliases := range strings.FieldsSeq(list) {
		for name := range strings.SplitSeq(aliases, "=") {
			symbols = append(symbols, elftest.Symbol(uint32(len(names)), elftest.Text+uint64(len(code)), 1)...)
			names = append(append(names, name...), 0)
		}
		code = append(code, ret)
	}
	return elftest.Craft(t,
		elftest.Part{Name: ".text", Flags: elf.SHF_EXECINSTR, Data: code},
		elftest.Part{Type: table, Link: 3, Data: symbols},
		elftest.Part{Type: elf.SHT_STRTAB, Data: names})
}

// found lists the functions to probe, with a star on those that may get a return probe.
func found(t *testing.T, c *catalog, f *elffile.File, internal bool) string {
	functions, err := c.find(f, internal)
	require.NoError(t, err)
	var names []string
	for _, fn := range functions {
		if fn.hijackable {
			fn.name += "*"
		}
		names = append(names, fn.name)
	}
	return strings.Join(names, " ")
}

func TestAllocatorsAreRecognisedByWhatTheyExport(t *testing.T) {
	for _, c := range []struct{ name, exports, want string }{
		{"glibc, whose reallocarray calls realloc", "malloc free reallocarray realloc puts gnu_get_libc_version", "malloc* free* realloc*"},
		{"musl", "malloc free reallocarray __dls3", "malloc* free* reallocarray*"},
		{"jemalloc", "malloc free mallocx sdallocx", "malloc* free* mallocx* sdallocx*"},
		{"jemalloc in Rust", "_rjem_mallocx _rjem_sdallocx", "_rjem_mallocx* _rjem_sdallocx*"},
		{"tcmalloc, with one probe for aliases", "tc_malloc=malloc tc_free=free=tc_delete tc_new=_Znwm", "malloc* free* tc_new"},
		{"mimalloc with its operators", "mi_malloc mi_free mi_zalloc _Znwm _ZdlPv", "mi_malloc* mi_free* mi_zalloc* _Znwm _ZdlPv"},
		{"mimalloc in Rust, without mi_malloc", "mi_malloc_aligned mi_realloc_aligned mi_free", "mi_malloc_aligned* mi_realloc_aligned* mi_free*"},
		{"mimalloc without a free", "mi_malloc_aligned mi_heap_realloc", ""},
		{"Google's tcmalloc", "malloc free _ZdlPv _Znwm12__hot_cold_t __size_returning_new", "malloc free _ZdlPv _Znwm12__hot_cold_t __size_returning_new"},
		{"tcmalloc's fallbacks, which call the usual new", "_Znwm12__hot_cold_t __size_returning_new", ""},
		{"a malloc that is also new, and so may throw", "malloc=_Znwm free=_ZdlPv mallocx", "malloc free* mallocx*"},
		{"an unknown allocator", "malloc free", "malloc free"},
		{"allocations without frees", "malloc calloc je_free", ""},
		{"the C++ library", "_Znwm _ZdlPv", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			require.Equal(t, c.want, found(t, newCatalog(nil, false), fileWith(t, elf.SHT_DYNSYM, c.exports), false))
		})
	}
}

func TestOtherPrefixesAndMappingsAreProbedOnlyWhenAskedFor(t *testing.T) {
	f := fileWith(t, elf.SHT_DYNSYM, "pool_malloc pool_free mmap munmap")
	require.Empty(t, found(t, newCatalog(nil, false), f, false))
	require.Equal(t, "pool_malloc pool_free", found(t, newCatalog([]string{"pool_"}, false), f, false))
	require.Equal(t, "mmap munmap", found(t, newCatalog(nil, true), f, false))
}

func TestInternalSymbolsCountOnlyWhenAskedFor(t *testing.T) {
	c, f := newCatalog(nil, false), fileWith(t, elf.SHT_SYMTAB, "malloc free _int_malloc")
	require.Empty(t, found(t, c, f, false))
	require.Equal(t, "malloc* free*", found(t, c, f, true))
}

func TestDiscoveryFindsHiddenAllocatorsAndJemallocBehindAnyPrefix(t *testing.T) {
	c := newCatalog(nil, true)
	for symbols, want := range map[string][]string{
		"mi_malloc_aligned mi_free":                          {"mi_malloc_aligned", "mi_free"},
		"je_arrow_mallocx je_arrow_mallctl je_arrow_dallocx": {"je_arrow_mallocx", "je_arrow_dallocx"},
		"odd_mallocx odd_free":                               nil,
		"pool_malloc pool_free":                              nil,
		"mmap munmap":                                        nil,
	} {
		functions, err := c.discover(fileWith(t, elf.SHT_SYMTAB, symbols), false)
		require.NoError(t, err)
		var names []string
		for _, fn := range functions {
			names = append(names, fn.name)
		}
		require.Equal(t, want, names, symbols)
	}
	require.False(t, c.names["je_arrow_mallocx"], "one file's prefix is no other's")
}

func TestAStaticProgramsOwnMallocIsNotTakenForGlibcs(t *testing.T) {
	f := fileWith(t, elf.SHT_SYMTAB, "malloc free gnu_get_libc_version")
	require.Equal(t, "malloc free", found(t, newCatalog(nil, false), f, true))
}

func TestASignatureNamesTheArgumentsThatMustBeReadable(t *testing.T) {
	standard := standardFunctions()
	for name, mask := range map[string]uint8{
		"malloc": 0b1, "free": 0b1, "calloc": 0b11, "memalign": 0b10, "posix_memalign": 0b101, "reallocarray": 0b111,
	} {
		require.Equal(t, mask, standard[name].arguments(), name)
	}
	require.EqualValues(t, 0b1111, signature{shape: bpf.HeapShapeSHAPE_MMAP, size: 2}.arguments(), "the flags are the fourth")
}
