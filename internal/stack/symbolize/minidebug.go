package symbolize

import (
	"bytes"
	"errors"
	"io"

	"github.com/ulikunitz/xz/lzma"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

const (
	// maxMiniDebugBytes bounds .gnu_debugdata, compressed or not.
	maxMiniDebugBytes = 32 << 20
	// maxDictionaryBytes is what xz uses by default. A stream may declare more,
	// as long as it does not refer back further.
	maxDictionaryBytes = 8 << 20
	maxXZBlocks        = 256

	xzMagic      = "\xfd7zXZ\x00"
	xzHeaderSize = 12
)

var errNotXZ = errors.New("not an xz stream")

// openMiniDebugInfo returns the symbols that Fedora and its relatives keep in a
// stripped file as a compressed ELF image, or nil if there are none.
func openMiniDebugInfo(f *elffile.File) (*elffile.File, error) {
	s, ok := f.Section(".gnu_debugdata")
	if !ok {
		return nil, nil
	}
	if s.Size > maxMiniDebugBytes {
		return nil, elffile.ErrTooLarge
	}
	image, err := decompressXZ(f.Cursor(s.Offset, s.Size, 0).Bytes(s.Size))
	if err != nil {
		return nil, err
	}
	return elffile.FromBytes(image)
}

// decompressXZ takes the container apart itself, because package xz allocates
// whatever dictionary a block's header asks for, up to 4 GiB.
func decompressXZ(stream []byte) ([]byte, error) {
	if len(stream) < xzHeaderSize || !bytes.HasPrefix(stream, []byte(xzMagic)) {
		return nil, errNotXZ
	}
	var checkSize int
	if kind := stream[len(xzMagic)+1] & 0x0f; kind != 0 {
		checkSize = 4 << ((kind - 1) / 3)
	}
	var out bytes.Buffer
	in := bytes.NewBuffer(stream[xzHeaderSize:])
	for range maxXZBlocks {
		headerWords, err := in.ReadByte()
		if err != nil {
			return nil, errNotXZ
		}
		if headerWords == 0 { // The index follows the last block.
			return bytes.Clone(out.Bytes()), nil
		}
		in.Next(4*int(headerWords) + 3)
		block, err := lzma.Reader2Config{DictCap: maxDictionaryBytes}.NewReader2(in)
		if err != nil {
			return nil, err
		}
		if _, err := out.ReadFrom(io.LimitReader(block, int64(maxMiniDebugBytes+1-out.Len()))); err != nil {
			return nil, err
		}
		if out.Len() > maxMiniDebugBytes {
			break
		}
		in.Next((in.Len()-len(stream))&3 + checkSize)
	}
	return nil, elffile.ErrTooLarge
}
