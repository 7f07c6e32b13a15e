package stack

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

func stackOf(frames ...frame) (encoded []byte) {
	for _, f := range frames {
		encoded = appendFrame(encoded, f)
	}
	return encoded
}

func TestFramesOfEveryKindSurviveEncoding(t *testing.T) {
	frames := []frame{
		{kind: inKernel, address: math.MaxUint64}, {kind: inAnonymous, address: 0x7f00_0000_1000},
		{inFile, 1 << 40, 0}, {kind: inUnreachableFile}, {inFile, 16, 128}, ringFull.frame(),
	}
	s := Stack(stackOf(frames...))
	require.Equal(t, frames, slices.Collect(s.frames()))
	require.Equal(t, map[int]Call{2: {1 << 40, 0}, 4: {16, 128}}, maps.Collect(s.Calls()), "only frames in files are calls")
}

func TestTheOverflowStackIsOneMarker(t *testing.T) {
	require.Equal(t, []frame{noRoom.frame()}, slices.Collect(Overflow.frames()))
}

func TestAMarkerSaysWhyFramesAreMissing(t *testing.T) {
	for m, name := range map[marker]string{
		noRoom: "[too many stacks]", noFrames: "[no stack]", ringFull: "[truncated: ring_full]",
		staleRule: "[truncated: code_replaced]", is32Bit: "[truncated: 32_bit]", depthLimit: "[truncated: depth_limit]",
	} {
		require.Equal(t, name, m.function())
	}
}

func TestOnlyAStackCutForASlowTargetIsWorthResolvingAgain(t *testing.T) {
	leaf := frame{inFile, 1, 10}
	require.True(t, WasSlow(stackOf(leaf, slowTarget.frame())))
	require.False(t, WasSlow(stackOf(leaf, depthLimit.frame())))
	require.False(t, WasSlow(stackOf(leaf, frame{inFile, 1, uint64(slowTarget)})))
}

func TestTrimmingRemovesOnlyTheInnermostFramesOfAFile(t *testing.T) {
	trim := func(calls ...Call) Stack { return Stack(TrimLeaf([]byte(Of(calls...)), &process.Object{ID: 7})) }
	require.Equal(t, Of(Call{1, 30}, Call{7, 40}), trim(Call{7, 10}, Call{7, 20}, Call{1, 30}, Call{7, 40}))
	require.Equal(t, Of(Call{1, 30}, Call{7, 40}), trim(Call{1, 30}, Call{7, 40}))
	require.Equal(t, Of(Call{7, 20}), trim(Call{7, 10}, Call{7, 20}), "the last frame stays")
}

func TestKernelReturnAddressesAreMovedIntoTheirCalls(t *testing.T) {
	r := NewResolver(&kernel.Kernel{}, Options{})
	sample := kernel.Sample{SharedSample: &bpf.SharedSample{Walk: bpf.SharedWalkWALK_NONE}}
	require.Equal(t, stackOf(noFrames.frame()), r.Resolve(nil, sample, "cpu", false))

	sample.Kernel = []uint64{0x100, 0x200, 0x300}
	want := stackOf(frame{kind: inKernel, address: 0x100}, frame{kind: inKernel, address: 0x1ff}, frame{kind: inKernel, address: 0x2ff})
	require.Equal(t, want, r.Resolve(nil, sample, "cpu", false))
}

func TestAWordOfACopiedStackMayCrossPagesButNotAHole(t *testing.T) {
	const page, word = uint64(kernel.PageSize), uint64(0x1122334455667788)
	c := &stackCopy{addresses: []uint64{page, 2 * page, 4 * page}, bytes: make([]byte, 3*page)}
	binary.NativeEndian.PutUint64(c.bytes[page-4:], word)
	binary.NativeEndian.PutUint64(c.bytes[3*page-8:], word)
	for _, address := range []uint64{5*page - 8, 2*page - 4} {
		got, ok := c.Word(address)
		require.True(t, ok, "%#x", address)
		require.Equal(t, word, got)
	}
	for _, address := range []uint64{0, 3*page - 4, 3 * page, 5*page - 4} {
		_, ok := c.Word(address)
		require.False(t, ok, "%#x", address)
	}
}
