package cursor

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzWindow checks that the size of the window makes no difference.
func FuzzWindow(f *testing.F) {
	f.Add([]byte("name\x00\x80\x01\xff\x7f12345678"), []byte{0, 1, 2, 3, 4, 13, 22, 0}, uint8(3))
	f.Fuzz(func(t *testing.T, data, script []byte, window uint8) {
		whole, windowed := Over(data), New(bytes.NewReader(data), uint64(len(data)), int(window))
		for _, op := range script {
			step := func(c *Cursor) []any {
				var value any
				switch n := uint64(op / 8); op % 8 {
				case 0:
					value = string(c.CString())
				case 1:
					value = c.ULEB()
				case 2:
					value = c.SLEB()
				case 3:
					value = c.U64()
				case 4:
					value = c.U8()
				case 5:
					value = string(c.Bytes(n))
				case 6:
					c.Restart(n)
				case 7:
					c.Skip(n)
				}
				return []any{value, c.Pos(), c.Err()}
			}
			require.Equal(t, step(&whole), step(windowed))
			require.LessOrEqual(t, whole.Pos(), whole.Size())
		}
	})
}
