package v8

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
	"github.com/ebpfprof/ebpfprof/internal/testutil/fakememory"
)

func TestAPositionHoldsUntilTheNext(t *testing.T) {
	var table []byte
	// The first is at offset -1. The second is an expression at 4, and the third a statement at 9.
	for _, number := range []int64{0, 2 * 11, -6, 2 * 30, 5, -2 * 10} {
		table = binary.AppendVarint(table, number)
	}
	for offset, wanted := range map[int]int{-1: 10, 3: 10, 4: 40, 8: 40, 9: 30, 99: 30} {
		assert.Equal(t, wanted, positionAt(table, offset).inScript(), offset)
	}
	assert.Equal(t, -1, positionAt(nil, 0).inScript())
}

func TestATranslationRepeatsPartsOfAnEarlierOne(t *testing.T) {
	const withoutReturn, optimisedOut = 1, 37
	first := []byte{firstBegin, 0, 2, 2, withoutReturn, 20, 2, 0, 1, optimisedOut, withoutReturn, 8, 4, 0, 1}
	second := []byte{firstBegin, byte(len(first)), 2, 2, sameAsBefore + 1 + 2, withoutReturn, 3, 6, 0, 1}
	all := slices.Concat(first, second)
	assert.Equal(t, []interpretedFrame{{10, 1}, {4, 2}}, interpretedFrames(all, 0))
	assert.Equal(t, []interpretedFrame{{10, 1}, {-1, 3}}, interpretedFrames(all, len(first)))
	assert.Empty(t, interpretedFrames(second, 0))
}

// tag makes a small address a tagged pointer.
const tag = 1<<16 + 1

// madeUpReader takes each of the first words for the map of another kind of object.
func madeUpReader(read func([]byte, uint64) error) *Reader {
	b := layoutOf(13, func(...string) uint64 { return 8 })
	b.bytecodeSizes, b.keptAt, b.scriptURL = []byte{1, 2, 3, 4, 5, 6}, 8, 32
	r := NewReader(b)
	r.Reader = &peek.Reader{Read: read}
	for k := isShared; k <= isArray; k++ {
		b.kinds[firstOtherThanString+uint64(k)], r.types[tag+8*uint64(k)] = k, firstOtherThanString+uint64(k)
	}
	for i, kindOfString := range []uint64{0, 1, 2, 3, 5, 8} {
		r.types[tag+8*uint64(int(isArray)+1+i)] = kindOfString
	}
	return r
}

func TestEachKindOfLineEndCountsOnce(t *testing.T) {
	const source, narrowString = "a\r\nb\rc\n\nd", tag + 8*(uint64(isArray)+6)
	m := make(fakememory.Bytes, 96)
	for at, word := range map[int]uint64{0: tag + 8*uint64(isScript), scriptSource: tag + 80, scriptFirstLine: 100 << 32, 80: narrowString, 88: uint64(len(source)) << 32} {
		binary.LittleEndian.PutUint64(m[at:], word)
	}
	s, err := madeUpReader(append(append(m, source...), make([]byte, 16)...).Read).Script(ID{Object: tag})
	require.NoError(t, err)
	for position, line := range map[int]int{-1: 0, 0: 101, 2: 101, 3: 102, 5: 103, 8: 105, 50: 0} {
		assert.Equal(t, line, s.LineAt(position), position)
	}
}

func checkMadeUp(t *testing.T, data []byte) {
	m := fakememory.OfPointers(data, tag)
	r := madeUpReader(m.Limited(t, 1<<30))
	for object := uint64(tag); object < tag+uint64(len(m)); object += 8 {
		id := r.FunctionOf(object)
		_, _ = r.Function(id)
		if s, err := r.Script(r.scriptID(object)); err == nil {
			require.GreaterOrEqual(t, s.LineAt(1), 0)
		}
		c := Code{holder: object, data: object, places: object + 8}
		for _, read := range []func(){
			func() { r.CodeAt(object) }, func() { r.PlacesIn(c, 5, id) }, func() { r.InterpretedAt(id, object, 0) }, func() { r.name(object) },
			func() { r.bytecodeAt(c, 5) }, func() { r.maglevPlaces(c, 5, id) }, func() { r.inlinedAt(c, 1<<31, id) }, func() { r.namesIn(object) },
		} {
			read()
			_ = r.Done()
		}
		r.Kept(r.Reader, []uint64{object})
	}
	for i := range data {
		require.LessOrEqual(t, len(interpretedFrames(data, i)), 2*len(data))
		positionAt(data[i:], i)
	}
}

func TestMadeUpMemoryIsSurvived(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 100 {
		data := make([]byte, 2*i)
		_, _ = random.Read(data)
		checkMadeUp(t, data)
	}
}

func FuzzV8(f *testing.F) {
	f.Add([]byte("\x0a\x36\x03\x80\x00\x05"))
	f.Fuzz(checkMadeUp)
}
