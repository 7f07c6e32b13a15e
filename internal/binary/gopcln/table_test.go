package gopcln

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/capped"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

func open(t testing.TB, parts []elftest.Part) (*Table, error) {
	f := elftest.Craft(t, parts...)
	return Open(f, f)
}

// idle returns steps that change the line but never reach an address.
func idle(count int) []byte { return bytes.Repeat([]byte{2, 0}, count) }

func TestALineTableIsReadUpToItsLimit(t *testing.T) {
	for steps, line := range map[int]int{maxValueSteps - 1: maxValueSteps - 1, maxValueSteps: 0} {
		table, err := open(t, elftest.GoParts("main.f", 16, append(idle(steps), 2, 16), false))
		require.NoError(t, err)
		fn, _ := table.Find(elftest.Text)
		require.Equal(t, []Place{{Function: "main.f", Line: line}}, table.Places(fn, elftest.Text))
		require.Equal(t, line == 0, table.TooLarge())
	}
}

func TestATableInWhichEveryAddressIsDearIsCutShort(t *testing.T) {
	capped.Run(t, func() {
		table, err := open(t, elftest.GoParts("main.f", 1024, append(idle(maxValueSteps-1), 2, 0xff, 0x7f), true))
		require.NoError(t, err)
		for i := range uint64(1024) {
			fn, ok := table.Find(elftest.Text + i)
			require.True(t, ok)
			table.Places(fn, elftest.Text+i)
		}
		require.True(t, table.TooLarge())
	})
}

func TestFalseHeadersEndTheSearch(t *testing.T) {
	parts := elftest.GoParts("main.f", 16, nil, false)
	table := parts[len(parts)-1].Data
	parts[len(parts)-1].Data = append(bytes.Repeat(table[:8], maxHeaders), table...)
	// With an address of its code in the header, the table needs no module.
	copy(parts[len(parts)-1].Data[8*maxHeaders+24:], elftest.Pack(uint64(elftest.Text)))
	_, err := open(t, parts)
	require.ErrorIs(t, err, ErrNoTable)
	parts[len(parts)-1].Data = parts[len(parts)-1].Data[8:]
	_, err = open(t, parts)
	require.NoError(t, err)
}

func FuzzTable(f *testing.F) {
	for _, looped := range []bool{false, true} {
		parts := elftest.GoParts("main.f", 16, []byte{20, 4, 3, 12}, looped)
		f.Add(parts[len(parts)-1].Data, uint16(5))
	}
	f.Fuzz(func(t *testing.T, data []byte, offset uint16) {
		parts := elftest.GoParts("", 1, nil, false)
		parts[len(parts)-1].Data = data
		table, err := open(t, parts)
		if err != nil {
			return
		}
		address := elftest.Text + uint64(offset)
		if fn, ok := table.Find(address); ok {
			require.True(t, fn.Entry <= address && address < fn.End)
			require.LessOrEqual(t, len(table.Places(fn, address)), maxInlineDepth+1)
			for _, caller := range table.InlinedAt(fn, address) {
				require.True(t, fn.Entry <= caller && caller < fn.End)
			}
		}
	})
}
