package elffile

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"io"
	"iter"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
)

const (
	// maxNoteBytes bounds all the notes of a file together.
	maxNoteBytes = 16 << 20
	// maxBuildID is in bytes. GNU ids have up to 32, and Go's have 83.
	maxBuildID = 256
	// hashedBytes is how much of each end of a file its htlhash covers.
	hashedBytes = 4096

	noteGNUBuildID    = 3
	noteGoBuildID     = 4
	noteGNUProperties = 5
)

// Note is an ELF note. Data is valid until the next note.
type Note struct {
	Owner string
	Type  uint32
	Data  []byte
}

// noteAreas returns the note sections or, without any, the segments. It returns
// none if they do not fit the limit, as part of a file's probes is of no use.
func (f *File) noteAreas() (areas []elf.ProgHeader, fit bool) {
	for _, s := range f.sections() {
		if s.Type == elf.SHT_NOTE {
			areas = append(areas, elf.ProgHeader{Off: s.Offset, Filesz: s.Size})
		}
	}
	if areas == nil {
		for s := range f.Segments(elf.PT_NOTE, 0) {
			areas = append(areas, s)
		}
	}
	var size int64
	for _, area := range areas {
		size += f.Range(area.Off, area.Filesz).Size()
		if size > maxNoteBytes {
			return nil, false
		}
	}
	return areas, true
}

// Notes yields the file's notes.
func (f *File) Notes() iter.Seq[Note] {
	areas, _ := f.noteAreas()
	return func(yield func(Note) bool) {
		for _, area := range areas {
			c := f.Cursor(area.Off, area.Filesz, smallWindow)
			for c.Before(c.Size()) {
				ownerSize, dataSize, kind := c.U32(), c.U32(), c.U32()
				owner := string(bytes.TrimRight(c.Bytes(uint64(ownerSize)), "\x00"))
				c.Skip(-c.Pos() % 4)
				data := c.Bytes(uint64(dataSize))
				if c.Err() == nil && !yield(Note{Owner: owner, Type: kind, Data: data}) {
					return
				}
				c.Skip(-c.Pos() % 4)
			}
		}
	}
}

// identifiers is what the notes say of a file.
type identifiers struct {
	gnu, goID, htlhash string
	shadowStack        bool
}

// AllowsShadowStack reports an x86 file that is marked as fit to run with one.
func (f *File) AllowsShadowStack() bool { return f.ids().shadowStack }

func allowsShadowStack(properties []byte) bool {
	const x86Features, shadowStack = 0xc0000002, 2
	for c := cursor.Over(properties); c.Before(c.Size()); {
		kind, size := c.U32(), uint64(c.U32())
		if kind == x86Features {
			return c.U32()&shadowStack != 0
		}
		c.Skip(size + -size%8)
	}
	return false
}

// IDs returns the GNU build id in hex, the Go build id, and OpenTelemetry's
// hash of the file's head, tail and length. Each is "" if there is none.
func (f *File) IDs() (gnu, goID, htlhash string) {
	ids := f.ids()
	return ids.gnu, ids.goID, ids.htlhash
}

func (f *File) readIdentifiers() identifiers {
	var ids identifiers
	for n := range f.Notes() {
		switch {
		case len(n.Data) > maxBuildID:
		case n.Owner == "GNU" && n.Type == noteGNUBuildID:
			ids.gnu = hex.EncodeToString(n.Data)
		case n.Owner == "GNU" && n.Type == noteGNUProperties:
			ids.shadowStack = allowsShadowStack(n.Data)
		case n.Owner == "Go" && n.Type == noteGoBuildID:
			ids.goID = string(n.Data)
		}
	}
	n := min(f.size, hashedBytes)
	ends := make([]byte, 2*n, 2*n+8)
	if _, err := io.ReadFull(io.MultiReader(f.Range(0, n), f.Range(f.size-n, n)), ends); err == nil {
		sum := sha256.Sum256(binary.BigEndian.AppendUint64(ends, f.size))
		ids.htlhash = hex.EncodeToString(sum[:16])
	}
	return ids
}
