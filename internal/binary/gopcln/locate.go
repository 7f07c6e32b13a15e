package gopcln

import (
	"debug/elf"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

// maxSearchBytes bounds each search of a file's data.
const maxSearchBytes = 256 << 20

const searchWindow = 64 << 10

// Positions of words in runtime.moduledata.
const (
	moduleText        = 22
	moduleFuncData118 = 38
	moduleFuncData120 = 40
	moduleWords       = 48
)

// area is a run of ELF addresses.
type area struct{ address, size uint64 }

// areas returns the first of the named sections or, when the linker merged or
// stripped them, the segments that have flags.
func areas(f *elffile.File, flags elf.ProgFlag, sections ...string) []area {
	for _, name := range sections {
		if s, ok := f.Section(name); ok {
			return []area{{s.Address, s.Size}}
		}
	}
	var all []area
	for s := range f.Segments(elf.PT_LOAD, flags) {
		all = append(all, area{s.Vaddr, s.Filesz})
	}
	return all
}

// search returns the first aligned word of the areas that passes match.
func search(f *elffile.File, in []area, match func(address, word uint64) bool) (uint64, bool) {
	budget := uint64(maxSearchBytes)
	for _, a := range in {
		start := a.address + -a.address%8
		c := f.CursorAt(start, searchWindow)
		size := min(a.size, c.Size(), budget)
		budget -= size
		for c.Before(size) {
			if address := start + c.Pos(); match(address, c.U64()) {
				return address, true
			}
		}
	}
	return 0, false
}

// readModule returns the head of the runtime.moduledata that describes the
// table at address, whose first two fields point at the table and its names.
func readModule(f *elffile.File, address, names uint64) (words [moduleWords]uint64, ok bool) {
	var previous uint64
	at, ok := search(f, areas(f, elf.PF_W, ".go.module", ".noptrdata"), func(_, word uint64) bool {
		found := previous == address && word == names
		previous = word
		return found
	})
	if ok {
		c := f.CursorAt(at-8, 8*moduleWords)
		for i := range words {
			words[i] = c.U64()
		}
		return words, true
	}
	// In a position-independent file, lld leaves pointers for the loader to fill in.
	var start uint64
	for r := range f.RawRelocations() {
		if uint64(r.Addend) == address {
			start = r.Off
		} else if i := (r.Off - start) / 8; start != 0 && i < moduleWords {
			words[i] = uint64(r.Addend)
		}
	}
	return words, words[1] == names
}

// funcDataBase picks moduledata.gofunc, which moves between releases. Since Go
// 1.26 it is the first word of its neighbourhood to point into the table.
func funcDataBase(f *elffile.File, words *[moduleWords]uint64, magic uint32) uint64 {
	if s, ok := f.Section(".gopclntab"); ok {
		for _, word := range words[moduleFuncData120:] {
			if word > s.Address && word-s.Address < s.Size {
				return word
			}
		}
	}
	if magic == magic118 {
		return words[moduleFuncData118]
	}
	return words[moduleFuncData120]
}
