package elffile_test

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"os"
	"runtime"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

const buildLibrary = "clang-19 -shared -fPIC -Wl,-soname,libx.so,--build-id=0xc0ffee11 OUT testdata/library.c "

func TestLibraryReadsTheSameWithoutSectionHeaders(t *testing.T) {
	for _, flags := range []string{"-fuse-ld=lld -Wl,--hash-style=sysv", "-fuse-ld=bfd -Wl,--hash-style=gnu"} {
		path := elftest.Build(t, buildLibrary+flags)
		want := elftest.Function(t, elftest.Open(t, path), "defined_here")
		elftest.Run(t, "llvm-objcopy-19 --strip-sections "+path)
		f, image := elftest.Open(t, path), elftest.Read(t, path)
		require.Equal(t, want, elftest.Function(t, f, "defined_here"))
		elftest.Function(t, f, "calls_through_plt")
		require.Equal(t, []any{"libx.so", []string{"libc.so.6"}, "", ""}, []any{f.Soname(), f.Needed(), f.GoVersion(), f.Interpreter()})

		n := min(len(image), 4096)
		sum := sha256.Sum256(binary.BigEndian.AppendUint64(slices.Concat(image[:n], image[len(image)-n:]), uint64(len(image))))
		gnu, _, htlhash := f.IDs()
		require.Equal(t, []string{"c0ffee11", hex.EncodeToString(sum[:16])}, []string{gnu, htlhash})

		// The kernel reports a mapping by the offset of its first page.
		page := uint64(os.Getpagesize())
		offset, _ := f.Offset(want.Address)
		address, _ := f.Address(offset / page * page)
		require.Equal(t, want.Address/page*page, address)

		targets := map[string]uint64{}
		for r := range f.RawRelocations() {
			found := f.Relocations([]uint64{r.Off})[r.Off]
			targets[found.Symbol] = found.Target
		}
		require.Subset(t, targets, map[string]uint64{"defined_here": want.Address, "puts": 0})
	}
}

func TestFunctionsAgreeWithTheStandardLibrary(t *testing.T) {
	reference, err := elf.Open(elftest.Libc(t))
	require.NoError(t, err)
	defer reference.Close()
	symbols, err := reference.DynamicSymbols()
	require.NoError(t, err)
	want, got := map[elffile.Symbol]bool{}, map[elffile.Symbol]bool{}
	for _, s := range symbols {
		if kind := elf.ST_TYPE(s.Info); s.Section != elf.SHN_UNDEF && (kind == elf.STT_FUNC || kind == elf.STT_GNU_IFUNC) {
			want[elffile.Symbol{Name: s.Name, Address: s.Value, Size: s.Size, IFunc: kind != elf.STT_FUNC, Dynamic: true, Global: true}] = true
		}
	}
	functions, err := elftest.Open(t, elftest.Libc(t)).Functions(func([]byte) bool { return true })
	require.NoError(t, err)
	for _, s := range functions {
		got[s] = true
	}
	require.Equal(t, want, got)
}

func TestKindsOfFile(t *testing.T) {
	require.Equal(t, runtime.Version(), elftest.Open(t, "/proc/self/exe").GoVersion())
	require.True(t, elftest.Open(t, elftest.Build(t, "clang-19 --target=i386-linux-gnu -c OUT testdata/library.c")).Is32Bit())
	_, err := elffile.FromBytes(elftest.Read(t, "testdata/library.c"))
	require.ErrorIs(t, err, elffile.ErrFormat)
}

func FuzzFile(f *testing.F) {
	elftest.Damage(elftest.Read(f, elftest.Build(f, buildLibrary+"-fuse-ld=lld")), 50, func(image []byte) { f.Add(image) })
	f.Fuzz(func(t *testing.T, image []byte) {
		file, err := elffile.FromBytes(image)
		if err != nil {
			return
		}
		file.IDs()
		require.True(t, utf8.ValidString(file.GoVersion()))
		for n := range file.Notes() {
			require.True(t, bytes.Contains(image, n.Data))
		}
		file.Needed()
		file.Soname()
		file.Interpreter()
		file.DebugLink()
		for r := range file.RawRelocations() {
			require.LessOrEqual(t, len(file.Relocations([]uint64{r.Off})), 1)
			break
		}
		symbols, _ := file.Functions(func([]byte) bool { return true })
		require.LessOrEqual(t, len(symbols), len(image))
		for _, s := range symbols {
			require.True(t, s.Name != "" && bytes.Contains(image, []byte(s.Name)))
		}
	})
}
