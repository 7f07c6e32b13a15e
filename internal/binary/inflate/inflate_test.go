package inflate

import (
	"bytes"
	"compress/zlib"
	"debug/elf"
	"io"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/capped"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

func section(t testing.TB, kind elf.CompressionType, size uint64, stream []byte, hole uint64) *Section {
	data := elftest.Pack(uint64(kind), size, uint64(1), stream)
	return OpenSection(elftest.Craft(t, elftest.Part{Name: ".debug_info", Flags: elf.SHF_COMPRESSED, Data: data, Hole: hole}), ".debug_info")
}

func streams(t testing.TB, contents []byte) map[elf.CompressionType][]byte {
	var deflated bytes.Buffer
	w := zlib.NewWriter(&deflated)
	_, err := w.Write(contents)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return map[elf.CompressionType][]byte{elf.COMPRESS_ZLIB: deflated.Bytes(), elf.COMPRESS_ZSTD: zstd.EncodeTo(nil, contents)}
}

func TestABombIsRefusedUnread(t *testing.T) {
	require.False(t, section(t, elf.COMPRESS_ZSTD, smallSize, nil, 0).TooLarge())
	require.True(t, section(t, elf.COMPRESS_ZSTD, smallSize+1, nil, 0).TooLarge())
	require.False(t, section(t, elf.COMPRESS_ZSTD, MaxSize, nil, MaxSize/maxRatio).TooLarge())
	require.True(t, section(t, elf.COMPRESS_ZSTD, MaxSize, nil, MaxSize/maxRatio/2).TooLarge())
	require.True(t, section(t, elf.COMPRESS_ZSTD, MaxSize+1, nil, MaxSize).TooLarge())
}

func TestATerabyteOfEmptyBlocksIsNotRead(t *testing.T) {
	capped.Run(t, func() {
		const frameHeader = "\x28\xb5\x2f\xfd\x00\x00"
		_, err := section(t, elf.COMPRESS_ZSTD, 1, []byte(frameHeader), 1<<40).Open().ReadAt(make([]byte, 1), 0)
		require.ErrorIs(t, err, ErrTooLarge)
	})
}

func TestReadingBackwardsForEverIsRefused(t *testing.T) {
	capped.Run(t, func() {
		const size = smallSize
		r := section(t, elf.COMPRESS_ZSTD, size, zstd.EncodeTo(nil, make([]byte, size)), 0).Open()
		var err error
		for at := int64(size - 1); at > 0 && err == nil; at -= pageSize {
			_, err = r.ReadAt(make([]byte, 1), at)
		}
		require.ErrorIs(t, err, ErrTooLarge)
	})
}

func FuzzStream(f *testing.F) {
	for kind, stream := range streams(f, bytes.Repeat([]byte("debug "), 1<<13)) {
		f.Add(kind == elf.COMPRESS_ZSTD, stream, uint32(6<<13), uint32(40000))
	}
	f.Fuzz(func(t *testing.T, isZstd bool, stream []byte, size, offset uint32) {
		kind := elf.COMPRESS_ZLIB
		if isZstd {
			kind = elf.COMPRESS_ZSTD
		}
		s := section(t, kind, uint64(size%(1<<20)), stream, 0)
		whole, err := io.ReadAll(io.NewSectionReader(s.Open(), 0, 1<<20))
		require.LessOrEqual(t, uint64(len(whole)), s.Size())
		if err == nil && len(whole) > 0 {
			// This read resumes from what the first has remembered.
			at := int(offset) % len(whole)
			part := make([]byte, min(100, len(whole)-at))
			_, err = s.Open().ReadAt(part, int64(at))
			require.NoError(t, err)
			require.Equal(t, whole[at:][:len(part)], part)
		}
	})
}
