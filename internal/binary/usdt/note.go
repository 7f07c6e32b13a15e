// Package usdt reads the heap probes that a file declares in SystemTap notes.
package usdt

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

// PreloadSoname is the name that the preload library gives itself.
const PreloadSoname = "libebpfprof.so"

const (
	noteOwner = "stapsdt"
	noteType  = 3
	// maxSites bounds a file's probes, of which inlining makes copies.
	maxSites = 256
)

// Site is one probe instruction.
type Site struct {
	// Offset and Semaphore are file offsets. Semaphore is 0 if there is none.
	Offset, Semaphore uint64
	IsFree            bool
	// Arguments is the pointer and, unless IsFree, the size and the weighted bytes.
	Arguments []Argument
}

// Heap is the probes of one provider in one file.
type Heap struct {
	Provider string
	// Sites has the frees first.
	Sites []Site
}

// note is a probe as the file declares it.
type note struct {
	address, base, semaphore  uint64
	provider, name, arguments string
}

// FindHeap returns the heap probes of f, or nil if it declares none. Half of them
// would make false leaks, so one that cannot be used makes an error of all.
func FindHeap(f *elffile.File) (*Heap, error) {
	// A file with both providers announces the same blocks twice, so the first wins.
	providers := []string{"otel_memory", "ddheap"}
	found := map[string][]note{}
	for raw := range f.Notes() {
		if raw.Owner != noteOwner || raw.Type != noteType {
			continue
		}
		n, ok := parseNote(raw.Data)
		if !ok || !slices.Contains(providers, n.provider) || n.name != "alloc" && n.name != "free" {
			continue
		}
		if len(found[n.provider]) == maxSites {
			return nil, fmt.Errorf("it has more than %d probes of %s", maxSites, n.provider)
		}
		found[n.provider] = append(found[n.provider], n)
	}
	for _, provider := range providers {
		if found[provider] != nil {
			return newHeap(f, found[provider])
		}
	}
	return nil, nil
}

// parseNote accepts a note whose arguments are cut short, which then fail to decode.
func parseNote(data []byte) (note, bool) {
	c := cursor.Over(data)
	n := note{address: c.U64(), base: c.U64(), semaphore: c.U64(), provider: string(c.CString()), name: string(c.CString())}
	ok := c.Err() == nil
	n.arguments = string(c.CString())
	return n, ok
}

func newHeap(f *elffile.File, notes []note) (*Heap, error) {
	var allocs, frees []Site
	taken := map[uint64]bool{}
	for _, n := range notes {
		s, err := n.site(f)
		switch {
		case err != nil:
			return nil, fmt.Errorf("probe %s:%s at %#x: %w", n.provider, n.name, n.address, err)
		case taken[s.Offset]: // A linker that folds identical functions keeps the notes of each.
		case s.IsFree:
			frees = append(frees, s)
		default:
			allocs = append(allocs, s)
		}
		taken[s.Offset] = true
	}
	if allocs == nil || frees == nil {
		return nil, fmt.Errorf("%s needs both an alloc and a free probe", notes[0].provider)
	}
	return &Heap{Provider: notes[0].provider, Sites: append(frees, allocs...)}, nil
}

func (n note) site(f *elffile.File) (s Site, err error) {
	// Tools that move a linked file leave its notes alone. The base tells by how much.
	var moved uint64
	if base, ok := f.Section(".stapsdt.base"); ok && n.base != 0 {
		moved = base.Address - n.base
	}
	var ok bool
	// A breakpoint within another instruction would crash the process.
	if s.Offset, ok = f.Offset(n.address + moved); !ok || !isNop(f, n.address+moved) {
		return s, errors.New("there is no nop in the code at that address")
	}
	if n.semaphore != 0 {
		if s.Semaphore, ok = f.Offset(n.semaphore + moved); !ok || s.Semaphore%2 != 0 {
			return s, fmt.Errorf("its semaphore at %#x is not an aligned part of the file", n.semaphore)
		}
	}
	count := 3
	s.IsFree = n.name == "free"
	if s.IsFree {
		count = 1
	}
	s.Arguments, err = ParseArguments(f.Machine(), n.arguments, count)
	return s, err
}

func isNop(f *elffile.File, address uint64) bool {
	if _, isCode := f.CodeSection(address); !isCode {
		return false
	}
	c := f.CursorAt(address, 8)
	code := string(c.Bytes(min(c.Size(), 5)))
	if f.Machine() == elf.EM_AARCH64 {
		return strings.HasPrefix(code, "\x1f\x20\x03\xd5")
	}
	return strings.HasPrefix(code, "\x90") || code == "\x0f\x1f\x44\x00\x00"
}
