package hotspot

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
	"github.com/ebpfprof/ebpfprof/internal/testutil/fakememory"
)

func TestNumbersAvoidZeroFromJava20On(t *testing.T) {
	before, after := (&VM{Version: 17}).stream([]byte{0, 191, 192, 1, 3}), (&VM{Version: 21}).stream([]byte{1, 191, 192, 2, 4})
	assert.Equal(t, []uint32{0, 191, 256}, []uint32{before.number(), before.number(), before.number()})
	assert.Equal(t, []uint32{0, 190, 255}, []uint32{after.number(), after.number(), after.number()})
	assert.Equal(t, []int{-2, -2}, []int{before.signed(), after.signed()})
}

func TestANameMayHaveAnyCharacter(t *testing.T) {
	assert.Equal(t, "a𝒜한한", joinSurrogates([]byte("a\xed\xa0\xb5\xed\xb2\x9c한한")))
}

func TestALoopsLineMayComeAgain(t *testing.T) {
	// Line 5 at 0, line 6 at 4, and line 5 again at 10.
	m := &Method{lines: stream{bytes: []byte{5, 4<<3 | 1, 0xff, 12, 1, 0, 9, 9}}}
	m.cutLines()
	assert.Len(t, m.lines.bytes, 6)
	for index, line := range map[int]int{-1: 5, 0: 5, 3: 5, 4: 6, 9: 6, 10: 5, 99: 5} {
		assert.Equal(t, line, m.LineAt(index), index)
	}
}

func TestTheFrameAtEachInstructionOfAMethod(t *testing.T) {
	const start = 64
	partial, pushed, whole := Frame{IsPartial: true}, Frame{8, true, true}, Frame{Return: 40, HasFP: true}
	instructions := []struct {
		code  string
		frame Frame
	}{
		{"\x89\x84\x24\x00\xc0\xfe\xff", partial}, {"\x55", partial}, {"\x48\x83\xec\x20", pushed}, {"\x90", Frame{40, true, true}},
		{"\x31\xc0", whole}, {"\x48\x83\xc4\x20", whole}, {"\x5d", pushed}, {"\x49\x3b\x67\x28", partial}, {"\x77\x01", partial}, {"\xc3", partial}, {"\x90", whole},
	}
	m, pcs := make(fakememory.Bytes, start), []uint64{}
	for _, in := range instructions {
		m, pcs = append(m, in.code...), append(pcs, uint64(len(m)))
	}
	m = append(m, make([]byte, start)...)
	b := &Blob{Code: Span{start, uint64(len(m))}, FrameBytes: 48, FrameComplete: pcs[4]}
	for i, in := range instructions {
		assert.Equal(t, in.frame, b.FrameAt(&peek.Reader{Read: m.Read}, pcs[i]), i)
	}
}

func checkMadeUp(t *testing.T, data []byte) {
	m := fakememory.OfPointers(data, 0)
	r := &peek.Reader{Read: m.Limited(t, 64<<20)}
	b := &Build{tables: map[string]uint64{"Structs": 8, "StructEntryArrayStride": 16, "Types": 24}}
	_, err := b.Open(r, 0, true)
	require.Error(t, err)
	for _, version := range []uint64{11, 25} {
		vm := &VM{Version: version, heaps: []codeHeap{{Span: Span{0, uint64(len(m))}, segmentMap: 8, segmentBits: 4}}, counters: counters{old: 8}}
		vm.method = methodLayout{constant: 8, pool: 8, words: 16, codeSize: 24, constantBytes: 32, holder: 8, poolLength: 16, poolBytes: 24, symbolText: 8}
		vm.blob = blobLayout{blockBytes: 8, bytes: 64, size: 8, method: 16, places: 24, placesEnd: 32, scopes: 40, immutable: version / 25 * 48}
		for address := uint64(0); address < uint64(len(m)); address += 8 {
			if method, err := vm.Method(r, address); err == nil {
				require.GreaterOrEqual(t, method.LineAt(int(address)), 0)
			}
			_, _ = vm.Blob(r, vm.BlobAt(r, address))
			blob := &Blob{places: Span{address, address + r.Half(address)}, scopes: address, FrameBytes: address}
			vm.Scopes(r, blob, address)
			blob.FrameAt(r, address)
			vm.Heap(r)
		}
	}
}

func TestMadeUpMemoryIsSurvived(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 100 {
		data := make([]byte, 4*i)
		_, _ = random.Read(data)
		checkMadeUp(t, data)
	}
}

func FuzzHotSpot(f *testing.F) {
	f.Add([]byte("\x01\x02\x03\x80\x00\x05"))
	f.Fuzz(checkMadeUp)
}
