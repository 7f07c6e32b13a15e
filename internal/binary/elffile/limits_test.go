package elffile_test

import (
	"bytes"
	"debug/elf"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/capped"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

type parts = []elftest.Part

func TestATableIsTakenAtItsLimitAndRefusedPastIt(t *testing.T) {
	dynamic := func(entries []byte) parts { return parts{{Segment: elf.PT_DYNAMIC, Data: entries}} }
	for name, craft := range map[string]func(extra int) parts{
		"sections": func(extra int) parts { return make(parts, elffile.MaxSections-2+extra) },
		"notes":    func(extra int) parts { return parts{{Type: elf.SHT_NOTE, Hole: uint64(elffile.MaxNoteBytes + extra)}} },
		"dynamic": func(extra int) parts {
			return dynamic(bytes.Repeat(elftest.Pack(elf.Dyn64{Tag: int64(elf.DT_NEEDED)}), elffile.MaxDynamicEntries+extra))
		},
		"relocations": func(extra int) parts {
			return dynamic(elftest.Pack(elf.Dyn64{Tag: int64(elf.DT_RELASZ), Val: 24 * uint64(elffile.MaxRelocations+extra)}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			capped.Run(t, func() {
				require.NoError(t, elftest.Craft(t, craft(0)...).CheckLimits())
				f := elftest.Craft(t, craft(1)...)
				require.ErrorIs(t, f.CheckLimits(), elffile.ErrTooLarge)
				require.Zero(t, f.RelocationCount())
				for range f.Notes() {
					t.Fatal("a note was read")
				}
			})
		})
	}
}

func TestTooManySegmentsAreNoELFFile(t *testing.T) {
	for count, want := range map[uint16]error{elffile.MaxSegments: nil, elffile.MaxSegments + 1: elffile.ErrFormat} {
		header := elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Phoff: 64, Phentsize: 56, Phnum: count}
		_, err := elffile.FromBytes(elftest.Pack(header, make([]elf.Prog64, count)))
		require.ErrorIs(t, err, want)
	}
}

func TestASearchOfSymbolsIsBounded(t *testing.T) {
	sharingALongName := func(count int) []byte { return bytes.Repeat(elftest.Symbol(1, elftest.Text, 1), count) }
	for name, c := range map[string]struct {
		table elftest.Part
		keep  bool
	}{
		"entries":    {elftest.Part{Hole: 24 * (elffile.MaxSymbols + 1)}, false},
		"names read": {elftest.Part{Data: sharingALongName(1 << 17)}, false},
		"names kept": {elftest.Part{Data: sharingALongName(1 << 16)}, true},
	} {
		t.Run(name, func(t *testing.T) {
			capped.Run(t, func() {
				c.table.Type, c.table.Link = elf.SHT_SYMTAB, 1
				f := elftest.Craft(t, elftest.Part{Data: []byte(strings.Repeat("x", 2*cursor.MaxString))}, c.table)
				_, err := f.Functions(func([]byte) bool { return c.keep })
				require.ErrorIs(t, err, elffile.ErrTooLarge)
			})
		})
	}
}
