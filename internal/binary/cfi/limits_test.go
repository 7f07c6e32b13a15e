package cfi

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
	"github.com/ebpfprof/ebpfprof/internal/testutil/capped"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

// commonFrame is a CIE of .debug_frame, and entryHead the size of an FDE's fields.
const (
	commonFrame = "\x0c\x00\x00\x00\xff\xff\xff\xff\x01\x00\x01\x78\x10\x0c\x07\x08"
	entryHead   = 20
)

// frames indexes copies of an entry for the code from elftest.Text on.
func frames(program []byte, copies int) *Table {
	entry := elftest.Pack(uint32(entryHead+len(program)), uint32(0), uint64(elftest.Text), uint64(1<<20), program)
	c := cursor.Over(append([]byte(commonFrame), bytes.Repeat(entry, copies)...))
	return Index(&c, 0, 0, true)
}

func TestFramesAreTakenAtALimitAndRefusedPastIt(t *testing.T) {
	for name, craft := range map[string]func(extra int) *Table{
		"entry size": func(extra int) *Table { return frames(make([]byte, maxEntryBytes-entryHead+extra), 1) },
		"entries":    func(extra int) *Table { return frames(nil, maxIndexed-1+extra) },
	} {
		t.Run(name, func(t *testing.T) {
			capped.Run(t, func() {
				table := craft(0)
				require.NoError(t, table.Lookup(elftest.Text, new(Row)))
				require.False(t, table.TooLarge())
				require.True(t, craft(1).TooLarge())
			})
		})
	}
}

func TestATableInWhichEveryAddressIsDearIsCutShort(t *testing.T) {
	capped.Run(t, func() {
		table := frames(bytes.Repeat([]byte{opRememberState, opRestoreState}, (maxEntryBytes-entryHead)/2), 1)
		var err error
		for i := range uint64(1024) {
			err = table.Lookup(elftest.Text+i, new(Row))
		}
		require.ErrorIs(t, err, ErrCorrupt)
		require.True(t, table.TooLarge())
	})
}

func FuzzExpression(f *testing.F) {
	f.Add(pltExpression, "\x2f\xfd\xff")
	f.Fuzz(func(t *testing.T, earlier, expression string) {
		var used Evaluator
		_, _ = used.Evaluate(earlier, 8, thread{})
		got, gotErr := used.Evaluate(expression, 40, thread{})
		want, wantErr := new(Evaluator).Evaluate(expression, 40, thread{})
		require.Equal(t, []any{want, wantErr}, []any{got, gotErr}, "an evaluator carries nothing over")
	})
}
