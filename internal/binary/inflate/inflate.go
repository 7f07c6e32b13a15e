// Package inflate reads anywhere in a compressed stream without holding all of
// its output in memory. Reading forwards is cheapest.
package inflate

import (
	"bufio"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

const (
	pageSize = 32 << 10
	// A zlib stream is resumed from at most maxCheckpoints places, each of which
	// costs 32 KiB, and which are at least minCheckpointGap apart.
	maxCheckpoints   = 64
	minCheckpointGap = 256 << 10
	// zlibPages is how many pages a Section keeps, since a program's next addresses are
	// mostly near its last. A zstd stream can only be started over, so going back
	// costs far more: each Reader keeps zstdPages, which is too many to outlast it.
	zlibPages = 32
	zstdPages = 128
	// maxZstdWindow is the history that a zstd stream may ask for. Level 19 uses 8 MiB.
	maxZstdWindow = 32 << 20
	// maxWork is how much one Reader inflates before it gives up, beyond workFactor
	// times the stream's size.
	maxWork    = 256 << 20
	workFactor = 8
	// MaxSize is the largest inflated size accepted.
	MaxSize = 4 << 30
	// A section of more than smallSize may be maxRatio times its compressed size.
	smallSize = 16 << 20
	maxRatio  = 256
	// maxLead is how far input may run ahead of twice the output. A stream can
	// hold any number of empty blocks, and for zstd a hole in a file is just that.
	maxLead = 1 << 20

	zlibHeaderSize = 2
)

// ErrTooLarge reports a stream, or a pattern of reads, that costs too much.
var ErrTooLarge = fmt.Errorf("compressed data is %w", elffile.ErrTooLarge)

// Section is an ELF section that may be compressed. It remembers where reading
// can resume, and so is worth keeping. It is not safe for concurrent use.
type Section struct {
	raw         *io.SectionReader
	kind        elf.CompressionType // 0 if it is not compressed.
	size        uint64
	checkpoints []flate.InflateCheckpoint
	pages       []page
	tooLarge    bool
}

// OpenSection returns the section of that name. A missing or unreadable one is empty.
func OpenSection(f *elffile.File, name string) *Section {
	if s, ok := f.Section(name); ok {
		raw := f.Range(s.Offset, s.Size)
		if s.Flags&elf.SHF_COMPRESSED == 0 {
			return &Section{raw: raw, size: uint64(raw.Size())}
		}
		var h elf.Chdr64
		if binary.Read(raw, binary.LittleEndian, &h) == nil {
			return compressed(raw, int64(binary.Size(h)), elf.CompressionType(h.Type), h.Size)
		}
	} else if s, ok := f.Section(".z" + strings.TrimPrefix(name, ".")); ok {
		raw := f.Range(s.Offset, s.Size)
		var h [12]byte
		if _, err := io.ReadFull(raw, h[:]); err == nil && string(h[:4]) == "ZLIB" {
			return compressed(raw, int64(len(h)), elf.COMPRESS_ZLIB, binary.BigEndian.Uint64(h[4:]))
		}
	}
	return &Section{}
}

func compressed(raw *io.SectionReader, header int64, kind elf.CompressionType, size uint64) *Section {
	if kind == elf.COMPRESS_ZLIB {
		header += zlibHeaderSize
	} else if kind != elf.COMPRESS_ZSTD {
		return &Section{}
	}
	if header > raw.Size() {
		return &Section{}
	}
	if size > MaxSize || size > smallSize && size/maxRatio > uint64(raw.Size()) {
		return &Section{tooLarge: true}
	}
	return &Section{raw: io.NewSectionReader(raw, header, raw.Size()-header), kind: kind, size: size}
}

// Size returns the length of the contents.
func (s *Section) Size() uint64 { return s.size }

// TooLarge reports a section that is empty because of the size that it claims.
func (s *Section) TooLarge() bool { return s.tooLarge }

// Compressed reports whether reading has to inflate.
func (s *Section) Compressed() bool { return s.kind != 0 }

// Bytes returns how much memory the Section holds.
func (s *Section) Bytes() int64 { return int64(len(s.checkpoints)+len(s.pages)) * pageSize }

// Open returns a reader of the contents. It holds buffers, so drop it after use.
func (s *Section) Open() io.ReaderAt {
	if s.raw == nil {
		return bytes.NewReader(nil)
	}
	switch s.kind {
	case elf.COMPRESS_ZLIB:
		return &reader{section: s, capacity: zlibPages, pages: &s.pages}
	case elf.COMPRESS_ZSTD:
		return &reader{section: s, capacity: zstdPages, pages: new([]page)}
	}
	return s.raw
}

// Cursor returns a cursor over Open.
func (s *Section) Cursor(window int) *cursor.Cursor { return cursor.New(s.Open(), s.size, window) }

func (s *Section) remember(cp flate.InflateCheckpoint) {
	next := int64(max(minCheckpointGap, s.size/maxCheckpoints))
	if n := len(s.checkpoints); n > 0 {
		next += s.checkpoints[n-1].UncompressedOffset
	}
	if cp.UncompressedOffset >= next && !cp.Final {
		cp.Window = bytes.Clone(cp.Window)
		s.checkpoints = append(s.checkpoints, cp)
	}
}

type page struct {
	start uint64
	data  []byte
}

type reader struct {
	section  *Section
	capacity int
	pages    *[]page // The most recently used is last.
	stream   io.Reader
	position uint64 // Of stream, in inflated bytes.
	input    *bufio.Reader
	zstd     *zstd.Decoder
	work     uint64
	// lead is how many more bytes of input the stream may take.
	lead int64
}

// source is the compressed side of a reader.
type source struct {
	raw  io.Reader
	lead *int64
}

// Read implements io.Reader.
func (s source) Read(p []byte) (int, error) {
	if *s.lead < 0 {
		return 0, ErrTooLarge
	}
	n, err := s.raw.Read(p)
	*s.lead -= int64(n)
	return n, err
}

// ReadAt implements io.ReaderAt.
func (r *reader) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := uint64(offset) + uint64(n)
		if at >= r.section.size {
			return n, io.EOF
		}
		data, err := r.page(at - at%pageSize)
		if err != nil {
			return n, err
		}
		n += copy(p[n:], data[at%pageSize:])
	}
	return n, nil
}

func (r *reader) page(start uint64) ([]byte, error) {
	for i, p := range slices.Backward(*r.pages) {
		if p.start == start {
			*r.pages = append(slices.Delete(*r.pages, i, i+1), p)
			return p.data, nil
		}
	}
	if r.lead < 0 {
		return nil, ErrTooLarge
	}
	if err := r.approach(start); err != nil {
		return nil, err
	}
	p := page{start: start}
	if len(*r.pages) == r.capacity {
		p.data = (*r.pages)[0].data
		*r.pages = slices.Delete(*r.pages, 0, 1)
	} else {
		p.data = make([]byte, pageSize)
	}
	for end := min(start+pageSize, r.section.size); r.position < end; {
		n := end - r.position
		if r.position < start {
			n = min(start-r.position, pageSize)
		}
		r.work += n
		if r.work > maxWork+workFactor*r.section.size {
			return nil, ErrTooLarge
		}
		p.data, r.lead = p.data[:n], r.lead+2*int64(n)
		if _, err := io.ReadFull(r.stream, p.data); err != nil {
			r.stream = nil
			return nil, err
		}
		r.position += n
	}
	*r.pages = append(*r.pages, p)
	return p.data, nil
}

// approach puts the stream at or before start, as close as it cheaply can.
func (r *reader) approach(start uint64) error {
	s := r.section
	var from flate.InflateCheckpoint
	if i := sort.Search(len(s.checkpoints), func(i int) bool {
		return uint64(s.checkpoints[i].UncompressedOffset) > start
	}); i > 0 {
		from = s.checkpoints[i-1]
	}
	if r.stream != nil && r.position <= start && r.position >= uint64(from.UncompressedOffset) {
		return nil
	}
	if r.input == nil {
		r.input = bufio.NewReaderSize(nil, pageSize)
	}
	r.input.Reset(source{io.NewSectionReader(s.raw, from.CompressedOffset, math.MaxInt64), &r.lead})
	r.lead, r.work = maxLead, r.work+pageSize
	r.stream, r.position = nil, uint64(from.UncompressedOffset)
	if s.kind == elf.COMPRESS_ZLIB {
		r.stream = flate.NewReaderOpts(r.input, flate.WithResumeFrom(from), flate.WithEobCallback(s.remember))
		return nil
	}
	if r.zstd == nil {
		// With a concurrency of 1 the decoder starts no goroutine, and needs no Close.
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return err
		}
		r.zstd = decoder
	}
	if err := r.zstd.Reset(r.input); err != nil {
		return err
	}
	r.stream = r.zstd
	return nil
}
