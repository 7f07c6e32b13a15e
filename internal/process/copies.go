package process

import (
	"debug/elf"
	"os"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
)

// Some programs copy their own code to huge pages, and put those in the place of their file's. The kernel then
// shows anonymous memory. It is taken for the file again if it lies where the file's code would, and has the same bytes.

// maxCopies bounds the work for one list of mappings.
const maxCopies = 16

// span is a range of addresses. The zero value is empty.
type span struct{ start, end uint64 }

func (s span) has(address uint64) bool { return s.start <= address && address < s.end }

func (s span) with(m *Mapping) span {
	if s.end == 0 {
		return span{m.Start, m.End}
	}
	return span{min(s.start, m.Start), max(s.end, m.End)}
}

// mayBeCopy reports anonymous memory, or the file that reserved huge pages have, such as /anon_hugepage.
func (m *Mapping) mayBeCopy() bool {
	return m.source == nil || strings.Contains(m.source.path, "hugepage") || strings.Contains(m.source.path, "hugetlb")
}

// restoreCopies is for a worker. root may be nil.
func (d procDirectory) restoreCopies(ms *mappings, root *rootfs.Root) {
	var restored []Mapping
	tried := 0
	for i := range *ms {
		m := &(*ms)[i]
		for _, beside := range m.beside {
			if tried++; tried > maxCopies {
				break
			}
			l := newMappedFile(d, root, &beside).load(func(elffile.ID) bool { return false })
			if l.elf != nil {
				restored = append(restored, d.asCodeOf(l.elf, &beside, m)...)
			}
			l.close()
		}
		m.beside = nil
	}
	for _, m := range restored {
		ms.insert(m)
	}
}

// asCodeOf returns m as a mapping of f, or nothing. beside is a mapping of any part of f.
func (d procDirectory) asCodeOf(f *elffile.File, beside, m *Mapping) []Mapping {
	page := uint64(os.Getpagesize())
	// Two segments can share a page of the file.
	for known := range f.Segments(elf.PT_LOAD, 0) {
		if beside.Offset < known.Off/page*page || beside.Offset >= known.Off+known.Filesz {
			continue
		}
		bias := beside.Start - beside.Offset + known.Off - known.Vaddr
		for code := range f.Segments(elf.PT_LOAD, elf.PF_X) {
			start, end := max(m.Start, bias+code.Vaddr), min(m.End, bias+code.Vaddr+code.Filesz)
			if start < end && d.hasBytesOf(f, bias, start, end) {
				start, end = start/page*page, min(m.End, (end+page-1)/page*page)
				return []Mapping{{Start: start, End: end, Offset: start - bias - code.Vaddr + code.Off, source: beside.source}}
			}
		}
	}
	return nil
}

// hasBytesOf compares both ends and the middle. A breakpoint may have been copied too.
func (d procDirectory) hasBytesOf(f *elffile.File, bias, start, end uint64) bool {
	size := min(512, end-start)
	for _, at := range []uint64{start, start + (end-start-size)/2, end - size} {
		inMemory, err := ReadMemory(int(d), at, int(size))
		inFile, differing := make([]byte, size), 0
		if err != nil || f.ReadAddress(inFile, at-bias) != nil {
			return false
		}
		for i := range inFile {
			if inFile[i] != inMemory[i] {
				differing++
			}
		}
		if differing > int(size)/32 {
			return false
		}
	}
	return true
}
