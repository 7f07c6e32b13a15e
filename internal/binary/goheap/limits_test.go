package goheap

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/capped"
)

// list is memory with buckets whose stacks overlap, and whose counters are not read.
func list(buckets, depth uint64) image {
	values := []uint64{16, 4096}
	for i := range buckets {
		next := (16 + (i+1)*headerBytes) * min(buckets-1-i, 1)
		values = append(values, 0, next, typeMemory, 0, 64, depth)
	}
	return words(append(values, make([]uint64, maxDepth+8)...)...)
}

func TestAListIsTakenAtItsLimitsAndRefusedPastThem(t *testing.T) {
	capped.Run(t, func() {
		for depth, buckets := range map[uint64]uint64{0: maxBuckets, maxDepth: maxStackWords / maxDepth} {
			_, err := newReader().Read(list(buckets, depth))
			require.NoError(t, err)
			_, err = newReader().Read(list(buckets+1, depth))
			require.ErrorIs(t, err, ErrTooLarge)
		}
		_, err := newReader().Read(list(1, maxDepth+1))
		require.ErrorIs(t, err, ErrUnknownLayout)
	})
}

func FuzzReferences(f *testing.F) {
	f.Add([]byte("\x48\x8b\x05\x10\x00\x00\x00\xc3"))
	f.Add([]byte("\x00\x00\x00\x90\x00\x04\x40\xf9"))
	f.Add([]byte("\xc5\xf8"))
	f.Fuzz(func(t *testing.T, code []byte) {
		const shift = 1 << 40
		for _, find := range []func([]byte, uint64) []uint64{x86References, arm64References} {
			var moved []uint64
			for _, address := range find(code, 0) {
				moved = append(moved, address+shift)
			}
			require.Equal(t, moved, find(code, shift), "references are relative to the code")
		}
	})
}
