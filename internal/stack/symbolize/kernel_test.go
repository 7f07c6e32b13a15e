package symbolize

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/stretchr/testify/require"
)

func TestKernelSymbolsComeAndGo(t *testing.T) {
	var core strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&core, "%x t __alias\n%[1]x T function%d\n", 0x100000+16*i, i)
	}
	core.WriteString("200000 T _etext\n300000 D data\n")
	proc := t.TempDir()
	k := newKernel(proc, map[string]int64{})
	k.programs = func() ([]ebpf.ProgramID, bool) { return nil, true }
	names := func(module, symbols string, addresses ...uint64) (list []string) {
		require.NoError(t, os.WriteFile(proc+"/modules", []byte(module+" 4096 0 - Live 0x900000\n"), 0o600))
		require.NoError(t, os.WriteFile(proc+"/kallsyms", []byte(core.String()+symbols), 0o600))
		for _, frame := range k.frames(addresses) {
			require.Zero(t, frame.Address)
			list = append(list, frame.Lines[0].Function)
		}
		return list
	}
	require.Equal(t, []string{"[kernel]", "function0", "function4000", "[kernel]", "first", "[kernel]"},
		names("a", "900100 d table\t[a]\n900000 t first\t[a]\n", 0xfffff, 0x100000, 0x100000+64015, 0x200001, 0x900010, 0x900110))
	require.Equal(t, []string{"first"}, names("a", "900000 t unread\t[a]\n", 0x900011))
	require.Equal(t, []string{"second", "[kernel]"}, names("b", "900000 t second\t[b]\n", 0x900010, 0x900000+maxKernelFunction))

	loaded := []ebpf.ProgramID{1}
	k.programs = func() ([]ebpf.ProgramID, bool) { return loaded, true }
	k.functionsOf = func(ids []ebpf.ProgramID) []bpfFunction { return []bpfFunction{{0xa00000, 0xa00100, ids[0]}} }
	require.Equal(t, []string{"lasts"}, names("b", "900000 t second\t[b]\na00000 t lasts\t[bpf]\n", 0xa00010))
	loaded = []ebpf.ProgramID{1, 2}
	require.Equal(t, []string{"second", "lasts"}, names("b", "900000 t unread\t[b]\na00000 t unread\t[bpf]\n", 0x900010, 0xa00010))
	loaded = []ebpf.ProgramID{2, 3}
	require.Equal(t, []string{"successor"}, names("b", "a00000 t successor\t[bpf]\n", 0xa00010))

	core.Reset()
	k = newKernel(proc, k.refused)
	require.Equal(t, []string{"[kernel]"}, names("b", "0000000000000000 T hidden\n", 0x100000))
	require.Equal(t, map[string]int64{"kallsyms_hidden": 1}, k.refused)
}
