package unwind

import (
	"debug/elf"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/cfi"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

// The compiler's tables say what the instructions alone should yield, at every one of them.
func TestARM64InstructionsGiveThePlansOfTheTables(t *testing.T) {
	for _, flags := range []string{"-O0", "-O2", "-O2 -fomit-frame-pointer", "-O2 -march=armv8.3-a"} {
		t.Run(flags, func(t *testing.T) {
			f := elftest.Open(t, elftest.Build(t, "clang-19 --target=aarch64-linux-gnu -mbranch-protection=standard -ffreestanding "+
				"-fasynchronous-unwind-tables -nostdlib -shared -fuse-ld=lld "+flags+" OUT testdata/frames.c"))
			o := New(Options{Machine: elf.EM_AARCH64}).object(f)
			for _, name := range []string{"leaf", "leaf_with_array", "early_exit", "large", "floating", "tail"} {
				function := elftest.Function(t, f, name)
				require.Positive(t, function.Size)
				for address := function.Address; address < function.Address+function.Size; address += 4 {
					var row cfi.Row
					require.NoError(t, o.lookup(address, &row))
					want, got := planFromRow(&row), decodeARM64(o, address, true)
					require.Equal(t, planDecoded, got.kind, "%s+%d", name, address-function.Address)
					// Between its store and the first call, and after its load, the register holds it too.
					if got.ret.How == cfi.AtOffset && want.ret.How == cfi.AtOffset || !holdsLinkRegister(o, function.Address, address) {
						require.Equal(t, want.ret, got.ret, "%s+%d", name, address-function.Address)
					}
					if want.cfa.Register == got.cfa.Register {
						require.Equal(t, want.cfa, got.cfa, "%s+%d", name, address-function.Address)
					}
				}
			}
		})
	}
}

// holdsLinkRegister reports whether no call precedes an address, or x30 was loaded since.
func holdsLinkRegister(o *object, function, address uint64) bool {
	for at := address - 4; at >= function; at -= 4 {
		switch word := arm64Word(o, at); {
		case isARM64Call(word):
			return false
		case word&0xfe407c00 == 0xa8407800, word&0xfe40001f == 0xf840001e, word&0xfe40001f == 0xa840001e: // ldp, ldr
			return true
		}
	}
	return true
}
