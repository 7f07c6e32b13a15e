package image

import (
	"bytes"
	"debug/elf"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

const coreAddress = 0x7f00_0000_0000

// smallCore has a thread, a mapped file, and two pages of which the second begins with 42.
func smallCore() []byte {
	note := func(kind uint32, data []byte) []byte {
		return elftest.Pack(uint32(5), uint32(len(data)), kind, "CORE\x00\x00\x00\x00", data)
	}
	notes := slices.Concat(note(noteStatus, make([]byte, 400)),
		note(noteFiles, elftest.Pack([]uint64{1, pageSize, 1 << 20, 1<<20 + pageSize, 0}, "/absent\x00")))
	header := elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_CORE), Version: 1, Phoff: 64, Phentsize: 56, Phnum: 2,
		Machine: uint16(map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]),
	}
	const notesAt = 64 + 2*56
	return elftest.Pack(header,
		elf.Prog64{Type: uint32(elf.PT_NOTE), Off: notesAt, Filesz: uint64(len(notes))},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: 6, Off: notesAt + uint64(len(notes)), Vaddr: coreAddress, Filesz: 2 * pageSize, Memsz: 2 * pageSize},
		notes, make([]byte, pageSize), uint64(42), make([]byte, pageSize-8))
}

// readAll returns the sum of a core's words, and the bytes that it should have had but has not.
func readAll(t *testing.T, file []byte) (sum, unread uint64, err error) {
	core, err := OpenCore(t.Context(), bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return 0, 0, err
	}
	defer core.Close()
	m := &Memory{Image: core, Room: room.New(t.Context(), 1<<20)}
	err = m.Room.Run(func() {
		m.Refresh()
		for _, a := range m.Areas {
			for s := (Span{Start: a.Start, End: min(a.End, a.Start+1<<20)}); s.Start < s.End; {
				at, words := m.Next(s)
				for _, word := range words {
					sum += word
				}
				s.Start = at + 8*uint64(len(words))
			}
		}
	})
	return sum, m.Unread, err
}

func TestWhatACoreThatIsCutShortLacksCountsAsUnread(t *testing.T) {
	file := smallCore()
	sum, unread, err := readAll(t, file)
	require.NoError(t, err)
	assert.Equal(t, []uint64{42, 0}, []uint64{sum, unread})

	sum, unread, err = readAll(t, file[:len(file)-100])
	require.NoError(t, err)
	assert.Equal(t, []uint64{0, pageSize}, []uint64{sum, unread})
}

func TestFilesThatAreNoCoresAreRefusedWithTheCause(t *testing.T) {
	for cause, file := range map[string][]byte{
		"unpack it first":  []byte("\x28\xb5\x2f\xfd compressed"),
		"not a core file":  elftest.Read(t, elftest.Libc(t)),
		"lists no threads": smallCore()[:200],
	} {
		_, _, err := readAll(t, file)
		assert.ErrorContains(t, err, cause)
	}
}

func FuzzCore(f *testing.F) {
	f.Add(smallCore())
	f.Fuzz(func(t *testing.T, file []byte) { _, _, _ = readAll(t, file) })
}
