package calls

import (
	"debug/elf"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

// library returns a file that exports the functions in a list. Names that are joined by "=" share an address.
func library(t *testing.T, path, list string) *process.Object {
	names, symbols := []byte{0}, elftest.Pack(elf.Sym64{})
	for i, aliases := range strings.Fields(list) {
		for name := range strings.SplitSeq(aliases, "=") {
			symbols = append(symbols, elftest.Pack(elf.Sym64{
				Name: uint32(len(names)), Info: elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC), Shndx: 1, Value: elftest.Text + uint64(i), Size: 1,
			})...)
			names = append(append(names, name...), 0)
		}
	}
	return &process.Object{Path: path, ELF: elftest.Craft(t,
		elftest.Part{Name: ".text", Flags: elf.SHF_EXECINSTR, Hole: elftest.Text},
		elftest.Part{Type: elf.SHT_DYNSYM, Link: 3, Data: symbols},
		elftest.Part{Type: elf.SHT_STRTAB, Data: names})}
}

// matched returns the names under which a configuration counts the functions of a file.
func matched(t *testing.T, c *config.Calls, o *process.Object) (names []string) {
	for _, s := range searches(c) {
		matches, err := s.run(o)
		require.NoError(t, err)
		for _, m := range matches {
			names = append(names, m.name)
		}
	}
	return names
}

func inShop(symbol string) *config.Calls {
	return &config.Calls{Functions: []config.FunctionPattern{{Library: "libshop", Symbol: symbol}}}
}

func TestAPatternMatchesEitherTheSymbolOrItsDemangledName(t *testing.T) {
	o := library(t, "/lib/libshop.so.2", "_ZN4shop3payEv _ZN4shop3payEv.cold _ZN4shop3payEv.part.0 refund")
	for _, pattern := range []string{"^shop::pay", "^_ZN4shop"} {
		require.Equal(t, []string{"shop::pay", "shop::pay.part.0"}, matched(t, inShop(pattern), o), pattern)
	}
}

func TestAPatternAppliesOnlyToItsLibrary(t *testing.T) {
	for path, want := range map[string]int{"/lib/libshop.so": 1, "/lib/libshop-2.31.so": 1, "/lib/libshopping.so": 0, "/libshop/libc.so.6": 0} {
		require.Len(t, matched(t, inShop("pay"), library(t, path, "pay")), want, path)
	}
}

func TestAPatternWithTooManyMatchesIsRefused(t *testing.T) {
	var list strings.Builder
	for i := range MaxMatches {
		fmt.Fprintf(&list, "f%d ", i)
	}
	require.Len(t, matched(t, inShop("^f"), library(t, "libshop.so", list.String())), MaxMatches)
	_, err := searches(inShop("^f"))[0].run(library(t, "libshop.so", list.String()+"further"))
	require.EqualError(t, err, "{library: libshop, symbol: ^f} is refused: it matches 1001 functions, and the limit is 1000")
}

func TestLibcsAliasesCountOnceUnderTheShortestName(t *testing.T) {
	c, exports := &config.Calls{Groups: []string{profile.GroupLibc}}, "open64=open puts mmap=mmap64"
	require.Equal(t, []string{"open", "mmap"}, matched(t, c, library(t, "/lib/libc.so.6", exports)))
	require.Empty(t, matched(t, c, library(t, "/lib/libcrypto.so.3", exports)))
}

func TestMPICallsAreNotCountedAgainInFortranBindingsOrWrappers(t *testing.T) {
	c, exports := &config.Calls{Groups: []string{profile.GroupMPI}}, "MPI_Send MPI_SEND mpi_send_ MPI_Send_f MPI_Send_f08 MPI_Wtime"
	require.Equal(t, []string{"MPI_Send", "MPI_Wtime"}, matched(t, c, library(t, "libmpi.so", exports+" PMPI_Init")))
	require.Empty(t, matched(t, c, library(t, "libwrapper.so", exports)))
}

func TestTheStopFunctionIsFoundBeforeTheStartFunction(t *testing.T) {
	c := &config.Calls{Between: &config.Between{Library: "libshop", Start: "begin", Stop: "end"}}
	require.Equal(t, []string{"end", "begin"}, matched(t, c, library(t, "libshop.so", "begin beginning end")))
}

func TestKernelFunctionsThatAProbeRunsOnAreUnsafe(t *testing.T) {
	unsafe := unsafeFunctions()
	for name := range strings.FieldsSeq("_raw_spin_lock mutex_unlock __rcu_read_unlock bpf_prog_run ktime_get __schedule do_exit memcpy") {
		require.True(t, unsafe.MatchString(name), name)
	}
	for name := range strings.FieldsSeq("vfs_read ext4_free_blocks block_write_begin tcp_sendmsg schedule_timeout") {
		require.False(t, unsafe.MatchString(name), name)
	}
}
