package uprobe

import (
	"bytes"
	"debug/elf"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/capped"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

// crafted returns a file with copies of a function, one after another from elftest.Text.
func crafted(t *testing.T, function []byte, copies int, more ...elftest.Part) *Code {
	var symbols []byte
	for i := range copies {
		symbols = append(symbols, elftest.Symbol(1, uint64(elftest.Text+i*len(function)), uint64(len(function)))...)
	}
	return NewCode(elftest.Craft(t, append([]elftest.Part{
		{Name: ".text", Flags: elf.SHF_EXECINSTR, Data: bytes.Repeat(function, copies)},
		{Data: []byte("\x00f\x00")},
		{Type: elf.SHT_SYMTAB, Link: 2, Data: symbols},
	}, more...)...))
}

func TestAFunctionPastALimitIsNotProbed(t *testing.T) {
	// leadingOn is a function of nops that jumps to the one after it.
	leadingOn := func(size int) []byte { return append(bytes.Repeat([]byte{0x90}, size-2), 0xeb, 0) }
	for want, craft := range map[string]func(*testing.T) *Code{
		"above 262144 bytes":            func(t *testing.T) *Code { return crafted(t, leadingOn(maxFunctionBytes+1), 1) },
		"more than 32 others":           func(t *testing.T) *Code { return crafted(t, leadingOn(4), maxParts+1) },
		"more than 262144 instructions": func(t *testing.T) *Code { return crafted(t, leadingOn(maxFunctionBytes), maxParts) },
		"following its jumps": func(t *testing.T) *Code {
			// Each jump goes through another slot, which is sought among a million relocations.
			dynamic := elftest.Pack([]uint64{uint64(elf.DT_RELASZ), 24 << 20})
			return crafted(t, bytes.Repeat([]byte("\xff\x25\x00\x00\x00\x00"), 40000), 1, elftest.Part{Segment: elf.PT_DYNAMIC, Data: dynamic})
		},
	} {
		t.Run(want, func(t *testing.T) {
			capped.Run(t, func() {
				_, err := craft(t).Exits(elftest.Text)
				require.ErrorContains(t, err, want)
			})
		})
	}
}

// FuzzFunction checks that nothing is probed but the start of an instruction.
func FuzzFunction(f *testing.F) {
	f.Add([]byte("\xf3\x0f\x1e\xfa\x48\x89\xfe\x48\x83\xec\x08\x55\x74\x01\xc3\xe8\x00\x00\x00\x00\xc3"))
	f.Add([]byte("\x66\xc5"))
	f.Fuzz(func(t *testing.T, function []byte) {
		starts := map[uint64]bool{elftest.Text: true}
		for at := uint64(0); at < uint64(len(function)); {
			in, err := decodeX86(function[at:], 0)
			if err != nil {
				break
			}
			starts[elftest.Text+at] = true
			at += in.length
		}
		code := crafted(t, function, 1)
		entry := code.Entry(elftest.Text, 0b11, 64)
		require.True(t, starts[entry.Address] && entry.StackBytes <= 64)
		exits, _ := code.Exits(elftest.Text)
		for _, exit := range exits {
			require.True(t, starts[exit.Address])
		}
		require.Subset(t, []uint64{elftest.Text}, code.Implementations(elftest.Text))
	})
}
