package image

import (
	"debug/elf"
	"runtime"
)

// On amd64 the thread-local storage of the files that a program starts with lies below the thread pointer. On
// arm64 it lies above, behind a header.
const (
	storageIsBelow   = runtime.GOARCH == "amd64"
	storageHeaderEnd = 16
	// storageSlack is for the libraries that are loaded later, and for files that could not be read.
	storageSlack = 16 << 10
	maxStorage   = 16 << 20
)

// Storage is one module's thread-local variables in one thread.
type Storage struct {
	Span
	Module *Module
}

func (m *Module) storage() (size, alignment uint64) {
	for segment := range m.File.Segments(elf.PT_TLS, 0) {
		return min(segment.Memsz, maxStorage), min(max(segment.Align, 1), maxStorage)
	}
	return 0, 1
}

func roundUp(n, to uint64) uint64 { return (n + to - 1) / to * to }

// StorageOf returns a span that has all the static thread-local storage of each thread, and a little more.
func (ms *Modules) StorageOf(threads []Thread) []Span {
	total := uint64(storageSlack)
	for _, m := range ms.All {
		size, alignment := m.storage()
		total = min(total+size+alignment-1, maxStorage)
	}
	spans := make([]Span, len(threads))
	for i, t := range threads {
		at := min(t.ThreadPointer, maxAddress) &^ 7
		spans[i] = Span{Start: at, End: at + roundUp(total, 8)}
		if storageIsBelow {
			spans[i] = Span{Start: at - min(at, roundUp(total, 8)), End: at}
		}
	}
	return spans
}

// StoragesOf returns where each module has its variables in each thread. That leaves out the modules that were
// loaded late, whose variables lie in blocks of the heap, and under musl all libraries.
func (ms *Modules) StoragesOf(threads []Thread) (found []Storage) {
	numbered := ms.withStorage()
	for i, whole := range ms.StorageOf(threads) {
		at := threads[i].ThreadPointer &^ 7
		// glibc's record of a thread points to a table that has two words for each module.
		table := ms.memory.Peek(at)
		if storageIsBelow {
			table = ms.memory.Peek(at + 8)
		}
		for number, m := range numbered {
			size, alignment := m.storage()
			start := ms.memory.Peek(table&^7 + 16*uint64(number+1))
			switch {
			case !m.IsProgram || number > 0:
			case storageIsBelow:
				start = at - roundUp(size, alignment)
			default:
				start = at + roundUp(storageHeaderEnd, alignment)
			}
			if whole.Holds(start) {
				found = append(found, Storage{Span{Start: start, End: start + size}, m})
			}
		}
	}
	return found
}

// withStorage returns the modules that have thread-local variables, in the order in which the loader numbers them.
func (ms *Modules) withStorage() (numbered []*Module) {
	add := func(m *Module) {
		if m == nil {
			return
		}
		if size, _ := m.storage(); size > 0 {
			numbered = append(numbered, m)
		}
	}
	for _, m := range ms.All {
		if !m.IsProgram {
			continue
		}
		// A struct link_map has the address of its module's dynamic segment, and then the next one.
		entry := ms.memory.Peek(ms.loaderState(m) + 8)
		for range maxModules {
			if entry == 0 || entry%8 != 0 {
				break
			}
			add(ms.At(ms.memory.Peek(entry + 16)))
			entry = ms.memory.Peek(entry + 24)
		}
		if len(numbered) == 0 {
			add(m)
		}
		if len(numbered) > 0 {
			break
		}
	}
	return numbered
}

// loaderState returns the address of the struct r_debug that the loader has put in a program's dynamic segment, or 0.
func (ms *Modules) loaderState(program *Module) uint64 {
	for segment := range program.File.Segments(elf.PT_DYNAMIC, 0) {
		for offset := uint64(0); offset < min(segment.Memsz, pageSize); offset += 16 {
			if tag, _ := ms.constant(program.Bias + segment.Vaddr + offset); tag == uint64(elf.DT_DEBUG) {
				address, _ := ms.constant(program.Bias + segment.Vaddr + offset + 8)
				return address &^ 7
			}
		}
	}
	return 0
}
