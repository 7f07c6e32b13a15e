package region

import (
	"bytes"
	"debug/elf"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Traits says whose memory to look for, where its own bytes do not give it away.
type Traits uint8

// The traits.
const (
	Glibc Traits = 1 << iota
	// Unreserving is jemalloc or mimalloc, whose arenas have no header but are mapped with MAP_NORESERVE.
	Unreserving
	Tcmalloc
	Go
	JVM
	V8
)

// Program is what the files of a process say of its memory.
type Program struct {
	Traits Traits
	// Data has the writable segments of the files, with their .bss.
	Data []Span
}

// Add includes a file, of which loaded is a mapping.
func (p *Program) Add(f *elffile.File, loaded process.Mapping, t Traits) {
	p.Traits |= t
	address, ok := f.Address(loaded.Offset)
	if !ok {
		return
	}
	for segment := range f.Segments(elf.PT_LOAD, elf.PF_W) {
		start := loaded.Start - address + segment.Vaddr
		p.Data = append(p.Data, Span{start, roundUp(start+segment.Memsz, pageSize())})
	}
}

// TraitsByName returns those of a library. It reads nothing.
func TraitsByName(o *process.Object) (t Traits) {
	for trait, libraries := range map[Traits][]string{
		Glibc:       {"libc.so.6"},
		Unreserving: {"libjemalloc", "libmimalloc", "libmimalloc-secure"},
		Tcmalloc:    {"libtcmalloc", "libtcmalloc_minimal", "libtcmalloc_and_profiler"},
		JVM:         {"libjvm"},
		V8:          {"libnode", "libv8"},
	} {
		if slices.ContainsFunc(libraries, o.IsNamed) {
			t |= trait
		}
	}
	if o.ELF.GoVersion() != "" {
		t |= Go
	}
	return t
}

// TraitsBySymbols returns those of what an executable or a library has linked in.
func TraitsBySymbols(f *elffile.File) (t Traits) {
	signs := map[string]Traits{
		"_rjem_mallocx": Unreserving, "_rjem_malloc": Unreserving, "mi_free": Unreserving,
		"_ZN2v87Isolate3NewERKNS0_12CreateParamsE": V8,
	}
	signOf := func(name []byte) Traits {
		// jemalloc may have any prefix.
		if bytes.HasSuffix(name, []byte("mallctl")) {
			return Unreserving
		}
		return signs[string(name)]
	}
	// A table that is too large tells nothing, like one that is stripped.
	found, _ := f.Functions(func(name []byte) bool { return signOf(name) != 0 })
	for _, symbol := range found {
		t |= signOf([]byte(symbol.Name))
	}
	return t
}
