package image

import (
	"fmt"
	"math/bits"
	"os"
	"slices"
	"sort"
	"strings"
	"unsafe"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

const (
	// maxAddress ends the addresses that processes get unless they ask for more.
	maxAddress = 1 << 48
	// windowPages are read together.
	windowPages = 64
	// cachedPages are kept for Peek.
	cachedPages = 256
	// pagesAhead are asked about together, to skip what is not in use.
	pagesAhead = 4096
	// maxInaccessible is the largest area without any rights that is looked at. Larger ones are reserves.
	maxInaccessible = 64 << 20
	// maxSearched bounds the addresses whose page tables are gone through in one pass, at about 2 s a terabyte.
	maxSearched = 1 << 40
)

var pageSize = uint64(os.Getpagesize())

// Memory reads an Image as words, and never touches a page that is not resident. Those read as zeroes. Once
// the process has ended, or the room's time is up, any method may stop the work.
type Memory struct {
	Image
	Room *room.Room
	// Areas has those that can hold pointers, and Mapped all. Both are as of the last Refresh.
	Areas, Mapped []process.Area
	// Unread counts the bytes that were asked for since then and hold something, but could not be read.
	Unread uint64
	// BytesRead counts those that were.
	BytesRead uint64
	// Loaded, unless it is nil, is shown the words that Word and Next are about to return.
	Loaded func(words []uint64)

	window window
	cache  [cachedPages]window
	// ahead has the entries of the pages from aheadAt on.
	ahead   []process.Page
	aheadAt uint64
}

// window is a copy of some pages.
type window struct {
	Span
	words []uint64
	// absent and unreadable have a bit for each page.
	absent, unreadable uint64
}

// Refresh begins a pass: it reads the areas again, and forgets all else that it has read.
func (m *Memory) Refresh() {
	areas, err := m.Image.Areas()
	if err != nil {
		m.Room.Stop(fmt.Errorf("read its mappings: %w", err))
	} else if len(areas) == 0 {
		m.Room.Stop(ErrGone)
	}
	m.Mapped, m.Areas, m.Unread = areas, nil, 0
	var searched uint64
	for i, a := range areas {
		switch size := a.End - a.Start; {
		case !mayHoldPointers(&a) && !isRelocated(areas[i:]):
		case searched+size > maxSearched:
			m.Unread += size
		default:
			m.Areas, searched = append(m.Areas, a), searched+size
		}
	}
	m.Forget()
}

// Forget drops the copies, so that what is read next is fresh.
func (m *Memory) Forget() {
	m.window.Span, m.ahead = Span{}, m.ahead[:0]
	for i := range m.cache {
		m.cache[i].Span = Span{}
	}
}

// isSharedMemory tells it from the mappings of devices, which reading can have effects on.
func isSharedMemory(path string) bool {
	return slices.ContainsFunc([]string{"/dev/zero", "/memfd:", "/SYSV", "/dev/shm/", "[anon_shmem:"}, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}

func mayHoldPointers(a *process.Area) bool {
	switch {
	case a.End > maxAddress || strings.HasPrefix(a.Label, "[v") || a.Label == "[uprobes]":
		return false
	case a.Shared || strings.HasPrefix(a.Path, "/dev/"):
		return isSharedMemory(a.Path)
	case a.HasFile:
		return a.Writable
	}
	return a.IsAccessible() || a.End-a.Start <= maxInaccessible
}

// isRelocated reports whether the first of some areas is data that the loader has written and then made read-only.
func isRelocated(areas []process.Area) bool {
	a := &areas[0]
	return len(areas) > 1 && a.HasFile && a.Offset > 0 && !a.Executable && !a.Shared &&
		areas[1].Start == a.End && areas[1].Path == a.Path && areas[1].Writable && mayHoldPointers(&areas[1])
}

func areaAt(areas []process.Area, address uint64) *process.Area {
	i := sort.Search(len(areas), func(i int) bool { return areas[i].End > address })
	if i == len(areas) || areas[i].Start > address {
		return nil
	}
	return &areas[i]
}

// AreaAt returns the one of Areas that holds an address, or nil.
func (m *Memory) AreaAt(address uint64) *process.Area { return areaAt(m.Areas, address) }

func (m *Memory) pages(entries []process.Page, address uint64) {
	m.Room.Check()
	if m.Pages(entries, address) != nil {
		m.Room.Stop(ErrGone)
	}
}

func asBytes(words []uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 8*len(words))
}

// load fills w with up to so many pages, from the one that holds an address. It stays within one of the areas.
func (m *Memory) load(w *window, areas []process.Area, address, pages uint64) {
	start := address &^ (pageSize - 1)
	if w.words == nil {
		w.words = make([]uint64, pages*pageSize/8)
	}
	var all [windowPages]process.Page
	entries := all[:1]
	if a := areaAt(areas, address); a != nil {
		entries = all[:min(pages, (a.End-start)/pageSize)]
		m.pages(entries, start)
	}
	w.Span, w.absent, w.unreadable = Span{Start: start, End: start + uint64(len(entries))*pageSize}, 0, 0
	bytes := asBytes(w.words)
	for i := uint64(0); i < uint64(len(entries)); {
		run := uint64(slices.IndexFunc(entries[i:], func(p process.Page) bool { return !p.IsPresent() }))
		run = min(run, uint64(len(entries))-i)
		if run > 1 && m.Read(bytes[i*pageSize:(i+run)*pageSize], start+i*pageSize) == nil {
			i, m.BytesRead = i+run, m.BytesRead+run*pageSize
			continue
		}
		// Some may have been unmapped since.
		for end := i + max(1, run); i < end; i++ {
			page := bytes[i*pageSize:][:pageSize]
			if entries[i].IsPresent() {
				if m.Read(page, start+i*pageSize) == nil {
					m.BytesRead += pageSize
					continue
				}
				m.pages(entries[i:i+1], start+i*pageSize)
			}
			clear(page)
			w.absent |= 1 << i
			if entries[i].IsAnonymous() {
				w.unreadable |= 1 << i
			}
		}
	}
	if w == &m.window && m.Loaded != nil {
		m.Loaded(w.words[:(w.End-w.Start)/8])
	}
}

// Word returns the word at an address that is a multiple of 8. It is quick if the addresses rise slowly.
func (m *Memory) Word(address uint64) uint64 {
	if w := &m.window; !w.Holds(address) {
		m.load(w, m.Areas, address, windowPages)
	}
	return m.window.words[(address-m.window.Start)/8]
}

// Ahead is Word for a glance beyond the address that the reading has come to.
func (m *Memory) Ahead(address uint64) uint64 {
	if m.window.Holds(address) {
		return m.Word(address)
	}
	var word [1]uint64
	m.peek(&m.cache[0], m.Areas, word[:], address, true)
	return word[0]
}

// Peek is Word for addresses in any order. What it returns may be as old as the pass.
func (m *Memory) Peek(address uint64) uint64 {
	var word [1]uint64
	m.PeekAll(word[:], address)
	return word[0]
}

// PeekAll is Peek for several words in a row.
func (m *Memory) PeekAll(words []uint64, address uint64) {
	for len(words) > 0 {
		n := m.peek(m.cacheOf(address), m.Areas, words, address, false)
		words, address = words[n:], address+8*uint64(n)
	}
}

// Constant is Peek for a word that a file has put in memory. ok is false if it is not resident.
func (m *Memory) Constant(address uint64) (word uint64, ok bool) {
	if a := areaAt(m.Mapped, address); a == nil || !a.HasFile || a.Shared || strings.HasPrefix(a.Path, "/dev/") {
		return 0, false
	}
	var words [1]uint64
	w := &m.cache[0]
	m.peek(w, m.Mapped, words[:], address, true)
	w.Span = Span{}
	return words[0], w.absent == 0
}

// cacheOf leaves the first for reads that are to be fresh.
func (m *Memory) cacheOf(address uint64) *window { return &m.cache[1+address/pageSize%(cachedPages-1)] }

func (m *Memory) peek(w *window, areas []process.Area, words []uint64, address uint64, fresh bool) int {
	if address >= maxAddress {
		clear(words)
		return len(words)
	}
	if fresh || !w.Holds(address) {
		m.load(w, areas, address, 1)
	}
	return copy(words, w.words[(address-w.Start)/8:])
}

// NextInUse returns the first address of a span whose page holds anything, or else the span's end.
func (m *Memory) NextInUse(s Span) uint64 {
	for at := s.Start; at < s.End; {
		if at < m.aheadAt || (at-m.aheadAt)/pageSize >= uint64(len(m.ahead)) {
			i := sort.Search(len(m.Areas), func(i int) bool { return m.Areas[i].End > at })
			if i == len(m.Areas) || m.Areas[i].Start >= s.End {
				break
			}
			at = max(at, m.Areas[i].Start)
			m.aheadAt = at &^ (pageSize - 1)
			count := int(min(pagesAhead, (min(m.Areas[i].End, s.End)-m.aheadAt+pageSize-1)/pageSize))
			m.ahead = slices.Grow(m.ahead[:0], count)[:count]
			m.pages(m.ahead, m.aheadAt)
		}
		for i := (at - m.aheadAt) / pageSize; i < uint64(len(m.ahead)); i++ {
			if m.ahead[i].IsPresent() || m.ahead[i].IsAnonymous() {
				return min(s.End, max(at, m.aheadAt+i*pageSize))
			}
		}
		at = m.aheadAt + uint64(len(m.ahead))*pageSize
	}
	return s.End
}

// Next returns the first words of a span that may not be zeroes, and their address. There are none at its
// end. They are valid until the next call of Next or Word. A span that fits in a window comes in one piece.
func (m *Memory) Next(s Span) (address uint64, words []uint64) {
	w := &m.window
	for at := s.Start; at+8 <= s.End; at = w.End {
		isSmall := s.End-at < (windowPages/2)*pageSize
		if !isSmall && !w.Holds(at) {
			if at = m.NextInUse(Span{Start: at, End: s.End}); at+8 > s.End {
				break
			}
		}
		if !w.Holds(at) || isSmall && s.End > w.End {
			m.load(w, m.Areas, at, windowPages)
		}
		end := min(s.End, w.End)
		if w.absent != 0 {
			first, last := (at-w.Start)/pageSize, (end-1-w.Start)/pageSize
			pages := ^uint64(0) >> (63 - last) >> first << first
			if w.unreadable&pages != 0 {
				m.Unread += min(end-at, pageSize*uint64(bits.OnesCount64(w.unreadable&pages)))
			}
			if w.absent&pages == pages {
				continue
			}
		}
		return at, w.words[(at-w.Start)/8 : (end-w.Start)/8]
	}
	return s.End, nil
}

// ResidentIn returns how many bytes of a span lie in pages that are in use.
func (m *Memory) ResidentIn(s Span) (bytes uint64) {
	for at := m.NextInUse(s); at < s.End; at = m.NextInUse(s) {
		s.Start = min(s.End, at&^(pageSize-1)+pageSize)
		bytes += s.Start - at
	}
	return bytes
}
