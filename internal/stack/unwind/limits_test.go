package unwind

import (
	"debug/elf"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/capped"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

func TestOversizedFramesAreCounted(t *testing.T) {
	for name, part := range map[string]elftest.Part{
		"entry":    {Name: ".eh_frame", Data: elftest.Pack(uint32(1 << 31)), Hole: 1 << 40},
		"inflated": {Name: ".debug_frame", Flags: elf.SHF_COMPRESSED, Data: elftest.Pack([]uint64{1, maxInflatedFrames + 1, 1}), Hole: 1 << 20},
		"bomb":     {Name: ".debug_frame", Flags: elf.SHF_COMPRESSED, Data: elftest.Pack([]uint64{1, 1 << 40, 1}), Hole: 2},
	} {
		t.Run(name, func(t *testing.T) {
			capped.Run(t, func() {
				u := New(Options{Machine: elf.EM_X86_64})
				u.Rule(Code{File: elftest.Craft(t, part), Address: elftest.Text})
				require.Equal(t, map[string]int64{"too_large": 1}, u.Stats().Refused)
			})
		})
	}
}

// FuzzCodeWithoutTables follows arbitrary instructions to a return.
func FuzzCodeWithoutTables(f *testing.F) {
	f.Add([]byte("\x55\x48\x89\xe5\x48\x83\xec\x10\x74\x02\xc9\xc3\xeb\xfe"))
	f.Fuzz(func(t *testing.T, code []byte) {
		file := elftest.Craft(t, elftest.Part{Name: ".text", Flags: elf.SHF_EXECINSTR, Data: append(code[:len(code):len(code)], 0xcc)})
		p := New(Options{Machine: elf.EM_X86_64}).planFor(Code{File: file, Address: elftest.Text}, true)
		if p.kind == planDecoded {
			require.GreaterOrEqual(t, p.cfa.Offset, int64(8), "the caller's frame is above the return address")
		}
	})
}
