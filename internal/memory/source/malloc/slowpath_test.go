package malloc

import (
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

func TestTheSlowPathOfAStrippedGlibcIsTheOneThatItsDebugFileNames(t *testing.T) {
	const path = "/lib/x86_64-linux-gnu/libc.so.6"
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	libc, err := elffile.FromBytes(content)
	require.NoError(t, err)
	env := probe.Env{Config: config.Default(), Kernel: &kernel.Kernel{Features: kernel.Features{ReturnProbes: true}}}
	p := &Probe{catalog: newCatalog(nil, true), env: memory.Env{Env: env}}
	pl, err := p.makePlan(&process.Object{Path: path, ELF: libc})
	require.NoError(t, err)
	require.NotNil(t, pl.slowPath)

	id, _, _ := libc.IDs()
	debugFile, err := elf.Open(filepath.Join("/usr/lib/debug/.build-id", id[:2], id[2:]+".debug"))
	require.NoError(t, err)
	defer debugFile.Close()
	symbols, err := debugFile.Symbols()
	require.NoError(t, err)
	named := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "_int_malloc" })]
	for _, at := range pl.slowPath.probes {
		address, _ := libc.Address(at.offset)
		require.Less(t, address-named.Value, named.Size)
	}
}
