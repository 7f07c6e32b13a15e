package walk

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPoolsFreeListMustAgreeWithItsCount(t *testing.T) {
	const start, first = 0x10000, 0x10000 + poolHeaderBytes
	// Four blocks of 32 bytes have been carved, and two are in use. The second is free, and leads to next.
	for next, isSound := range map[uint64]bool{first + 96: true, 0: false, first + 32: false, first + 128: false, first + 8: false, start - 32: false, 1<<64 - 16: false} {
		w := &Walker{}
		w.WalkPython(4096)
		p := w.python
		copy(p.words, []uint64{2, first + 32, 0, 0, 1 << 32, (4096-32)<<32 | poolHeaderBytes + 4*32})
		p.words[(poolHeaderBytes+32)/8] = next
		header, ok := p.parse(p.words)
		require.True(t, ok)
		assert.Equal(t, isSound, p.markFree(header, start), "%#x", next)
	}
}
