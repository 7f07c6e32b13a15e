package image

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/process"
)

// maxNoteBytes is enough for some 20,000 threads.
const maxNoteBytes = 256 << 20

// The types of note that are read.
const (
	noteStatus    = 1
	noteProcess   = 3
	noteAuxiliary = 6
	noteARMTLS    = 0x401
	noteFiles     = 0x46494c45
)

// notes is what a core file says beside its memory.
type notes struct {
	pid     int
	threads []Thread
	// files has the mappings of files, by their start.
	files map[uint64]process.Area
	// randomBytes lies on the main thread's stack.
	randomBytes uint64
}

func readNotes(f *elf.File) (notes, error) {
	n, left := notes{files: map[uint64]process.Area{}}, int64(maxNoteBytes)
	for _, segment := range f.Progs {
		if segment.Type != elf.PT_NOTE {
			continue
		}
		// What is there of a core that is cut short still counts.
		raw, _ := io.ReadAll(io.LimitReader(segment.Open(), left))
		left -= int64(len(raw))
		for len(raw) >= 12 {
			padded := func(size uint32) uint64 { return (uint64(size) + 3) &^ 3 }
			nameSize, size := padded(binary.LittleEndian.Uint32(raw)), binary.LittleEndian.Uint32(raw[4:])
			if 12+nameSize+padded(size) > uint64(len(raw)) {
				break
			}
			n.add(f.Machine, binary.LittleEndian.Uint32(raw[8:]), raw[12+nameSize:][:size])
			raw = raw[12+nameSize+padded(size):]
		}
	}
	if len(n.threads) == 0 {
		return n, errors.New("it lists no threads, so it may have been cut short")
	}
	return n, nil
}

func (n *notes) add(machine elf.Machine, kind uint32, data []byte) {
	words := make([]uint64, len(data)/8)
	_, _ = binary.Decode(data, binary.LittleEndian, words)
	switch {
	case kind == noteStatus:
		n.addThread(machine, words)
	case kind == noteProcess && len(words) > 3:
		n.pid = int(int32(words[3]))
	case kind == noteARMTLS && len(words) > 0 && len(n.threads) > 0:
		n.threads[len(n.threads)-1].ThreadPointer = words[0]
	case kind == noteAuxiliary:
		const atRandom = 25
		for i := 0; i+1 < len(words); i += 2 {
			if words[i] == atRandom {
				n.randomBytes = words[i+1]
			}
		}
	case kind == noteFiles && len(words) > 2 && words[0] <= uint64(len(words)-2)/3:
		paths := data[8*(2+3*words[0]):]
		for i := range words[0] {
			var path []byte
			path, paths, _ = bytes.Cut(paths, []byte{0})
			entry := words[2+3*i:]
			n.files[entry[0]] = process.Area{
				Start: entry[0], End: entry[1], Offset: entry[2] * words[1], Readable: true, HasFile: true, OnDisk: true,
				Path: strings.TrimSuffix(string(path), " (deleted)"),
			}
		}
	}
}

// addThread takes a struct elf_prstatus.
func (n *notes) addThread(machine elf.Machine, words []uint64) {
	const id, firstRegister = 4, 14
	count, stackPointer := 27, 19
	if machine == elf.EM_AARCH64 {
		count, stackPointer = 34, 31
	}
	if len(words) < firstRegister+count {
		return
	}
	t := Thread{ID: int(int32(words[id])), Registers: words[firstRegister:][:count]}
	t.StackPointer = t.Registers[stackPointer]
	if machine == elf.EM_X86_64 {
		const fsBase = 21
		t.ThreadPointer = t.Registers[fsBase]
	}
	n.threads = append(n.threads, t)
}
