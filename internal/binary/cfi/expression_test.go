package cfi

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
)

// thread has 0x100 times its number in each register, and address+1 in memory.
type thread struct{}

func (thread) Register(number uint64) (uint64, bool) { return number << 8, number < Columns }
func (thread) Word(address uint64) (uint64, bool)    { return address + 1, address != 0 }

const pltExpression = "\x77\x08\x80\x0b\x3f\x1a\x3b\x2a\x33\x24\x22"

func TestExpressions(t *testing.T) {
	var e Evaluator
	for expression, want := range map[string]uint64{
		pltExpression:              0x710,
		"\x76\x78\x06":             0x5f9,
		"\x09\xfe\x22":             38,
		"\x31\x32\x16\x1c":         1,
		"\x31\x28\x01\x00\x35\x96": 40,
	} {
		got, err := e.Evaluate(expression, 40, thread{})
		require.NoError(t, err)
		require.Equal(t, want, got, "%x", expression)
	}
	for expression, want := range map[string]error{
		"\x2f\xfd\xff": ErrCorrupt, "\x30\x1b": ErrCorrupt, "\x13": ErrCorrupt,
		"\x30\x06": ErrNoMemory, "\x92\x2e\x00": ErrNoRegister,
	} {
		_, err := e.Evaluate(expression, 40, thread{})
		require.ErrorIs(t, err, want, "%x", expression)
	}
}

func FuzzFrames(f *testing.F) {
	const cie = "\x10\x00\x00\x00\x00\x00\x00\x00\x01zR\x00\x01\x78\x10\x01\x03\x0c\x07\x08"
	f.Add([]byte(cie + "\x1c\x00\x00\x00\x18\x00\x00\x00\x10\x00\x00\x00\x20\x00\x00\x00\x00\x0a\x41\x0f\x0b" + pltExpression))
	f.Fuzz(func(t *testing.T, section []byte) {
		for _, debug := range []bool{false, true} {
			c := cursor.Over(section)
			table := Index(&c, 0, 0, debug)
			var row Row
			if table.Lookup(0x18, &row) == nil {
				start, end, err := table.Bounds(0x18)
				require.True(t, err == nil && start <= 0x18 && end > 0x18)
				_, _ = new(Evaluator).Evaluate(row.CFA.Expression, 0, thread{})
			}
		}
	})
}
