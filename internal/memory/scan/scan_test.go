package scan

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
)

func TestBothAllocatorsAreWalkedInOneProcess(t *testing.T) {
	r, err := Run(t.Context(), newFake(), Options{MaxBytes: 64 << 20})
	require.NoError(t, err)
	blocks := map[string]int64{}
	for _, g := range r.Groups {
		blocks[string(g.State)+" "+g.Type] += g.Blocks
	}
	assert.Equal(t, map[string]int64{
		"held 40-byte block": 1, "held 56-byte block": 1, "lost 104-byte block": 1, "held 128-byte block": 2, "lost 128-byte block": 1,
	}, blocks)
	assert.EqualValues(t, fakeHeapEnd-fakeHeap-0x140-8+0x60, r.Heaps[walk.Glibc].FreeBytes)
	assert.EqualValues(t, 29*128, r.Heaps[walk.Jemalloc].FreeBytes)
}

func TestAScanEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := Run(ctx, newFake(), Options{MaxBytes: 64 << 20, Progress: func(string, float64) { cancel() }})
	assert.ErrorIs(t, err, context.Canceled)
}

// checkDamaged takes changes of 11 bytes each: a word that has been set, how many words after it, and
// what to put there, which is a number, or another such word's address or value with a number added.
func checkDamaged(t *testing.T, changes []byte) {
	f := newFake()
	original := slices.Clone(f.written)
	for change := range slices.Chunk(changes[:min(len(changes), 1100)/11*11], 11) {
		word, other := binary.LittleEndian.Uint64(change[3:]), original[int(change[3])%len(original)]
		switch nearby := uint64(int8(change[4])) * 8; change[2] % 4 {
		case 0:
			word = other + nearby
		case 1:
			word = f.words[other] + nearby
		case 2:
			word = f.words[other] ^ 1<<(change[4]%64)
		}
		f.set(original[int(change[0])%len(original)]+8*uint64(change[1]/32*(change[1]%32)), word)
	}
	r, err := Run(t.Context(), f, Options{MaxBytes: 64 << 20})
	require.NoError(t, err)
	var grouped, live int64
	for _, g := range r.Groups {
		grouped += g.Bytes
	}
	for _, h := range r.Heaps {
		live += h.LiveBytes
	}
	require.Equal(t, live, grouped, "each byte is counted once")
}

func TestDamagedHeapsAreSurvived(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 300 {
		changes := make([]byte, 11*(1+i%8))
		_, _ = random.Read(changes)
		checkDamaged(t, changes)
	}
}

func FuzzWalkers(f *testing.F) {
	f.Add([]byte("\x03\x00\x00\x05\x01\x00\x00\x00\x00\x00\x00"))
	f.Fuzz(checkDamaged)
}

func TestTheTableFindsTheBlockOfEveryAddress(t *testing.T) {
	r := room.New(t.Context(), 64<<20)
	defer r.Release()
	random, table, at := rand.New(rand.NewPCG(1, 2)), newTable(r), uint64(0x10000)
	var blocks []Span
	for range 3000 {
		at += 8 * random.Uint64N(1<<random.IntN(17))
		block := Span{Start: at, End: at + 8 + 8*random.Uint64N(1<<random.IntN(17))}
		table.add(walk.Piece{Span: block})
		blocks, at = append(blocks, block), block.End
	}
	table.finish()
	var previous uint32
	for _, block := range blocks {
		first, _ := table.find(block.Start)
		last, _ := table.find(block.End - 1)
		require.True(t, first.isExact && !last.isExact && table.mayHave(block.Start))
		require.Equal(t, first.index, last.index)
		require.Greater(t, first.index, previous)
		previous = first.index
	}
}
