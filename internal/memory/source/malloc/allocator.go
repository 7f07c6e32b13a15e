package malloc

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// signature says where a function takes its arguments. They count from 1, and 0
// means none. The size is the product of size and count.
type signature struct {
	shape                bpf.HeapShape
	size, count, pointer uint8
}

func allocates(size, count uint8) signature {
	return signature{shape: bpf.HeapShapeSHAPE_ALLOC, size: size, count: count}
}

func reallocates(size, count uint8) signature {
	return signature{shape: bpf.HeapShapeSHAPE_REALLOC, pointer: 1, size: size, count: count}
}

func frees(pointer uint8) signature {
	return signature{shape: bpf.HeapShapeSHAPE_FREE, pointer: pointer}
}

func operatorNew(size, count uint8) signature {
	return signature{shape: bpf.HeapShapeSHAPE_NEW, size: size, count: count}
}

// arguments is the mask of the arguments that the BPF program reads.
func (s signature) arguments() uint8 {
	if s.shape >= bpf.HeapShapeSHAPE_MMAP {
		return 0b1111
	}
	return uint8(uint(1<<s.size|1<<s.count|1<<s.pointer) >> 1)
}

type signatures map[string]signature

func (s signatures) add(sig signature, names ...string) signatures {
	for _, name := range names {
		s[name] = sig
	}
	return s
}

// standardFunctions are C's and jemalloc's, which may stand behind any prefix.
func standardFunctions() signatures {
	return signatures{}.
		add(allocates(1, 0), "malloc", "valloc", "pvalloc", "mallocx").
		add(allocates(2, 0), "aligned_alloc", "memalign").
		add(allocates(1, 2), "calloc").
		add(signature{shape: bpf.HeapShapeSHAPE_ALLOC_OUT, pointer: 1, size: 3}, "posix_memalign").
		add(reallocates(2, 0), "realloc", "rallocx").
		add(reallocates(2, 3), "reallocarray").
		add(signature{shape: bpf.HeapShapeSHAPE_REALLOC_OR_FREE, pointer: 1, size: 2}, "reallocf").
		add(signature{shape: bpf.HeapShapeSHAPE_RESIZE, pointer: 1, size: 2}, "xallocx").
		add(frees(1), "free", "cfree", "free_sized", "free_aligned_sized", "dallocx", "sdallocx")
}

func tcmallocFunctions() signatures {
	s := standardFunctions().add(allocates(1, 0), "malloc_skip_new_handler")
	for _, array := range []string{"", "array"} {
		for _, form := range []string{"", "_nothrow", "_aligned", "_aligned_nothrow"} {
			s.add(operatorNew(1, 0), "new"+array+form).add(frees(1), "delete"+array+form)
		}
		s.add(frees(1), "delete"+array+"_sized", "delete"+array+"_sized_aligned")
	}
	return s
}

func mimallocFunctions() signatures {
	s := standardFunctions().
		add(allocates(1, 0), "malloc_small", "zalloc_small", "zalloc").
		add(allocates(1, 2), "mallocn").
		add(reallocates(2, 0), "rezalloc").
		add(reallocates(2, 3), "reallocn", "recalloc", "aligned_recalloc", "aligned_offset_recalloc").
		add(operatorNew(1, 0), "new", "new_nothrow", "new_aligned", "new_aligned_nothrow").
		add(operatorNew(1, 2), "new_n").
		add(frees(1), "free_size", "free_aligned", "free_size_aligned", "free_small", "ufree").
		// These also tell the usable size, through further arguments.
		add(allocates(1, 0), "umalloc", "umalloc_small", "umalloc_aligned", "uzalloc_small", "uzalloc_aligned").
		add(allocates(1, 2), "ucalloc").
		add(reallocates(2, 0), "urealloc").
		// A heap of the program's own can be destroyed whole, so its blocks are
		// not tracked. A block that is reallocated into such a heap counts as freed.
		add(frees(2), "heap_realloc", "heap_reallocn", "heap_reallocf", "heap_rezalloc", "heap_recalloc", "theap_realloc")
	for _, form := range []string{"_aligned", "_aligned_at"} {
		s.add(allocates(1, 0), "malloc"+form, "zalloc"+form).
			add(allocates(1, 2), "calloc"+form).
			add(reallocates(2, 0), "realloc"+form, "rezalloc"+form).
			add(reallocates(2, 3), "recalloc"+form).
			add(frees(2), "heap_realloc"+form, "heap_rezalloc"+form, "heap_recalloc"+form)
	}
	return s
}

// How C++ mangles the further arguments of new and delete.
const nothrow, aligned = "RKSt9nothrow_t", "St11align_val_t"

// operators are C++'s global new and delete, without the placement forms.
func operators() signatures {
	s := signatures{}
	for _, form := range []string{"", nothrow, aligned, aligned + nothrow} {
		s.add(operatorNew(1, 0), "_Znwm"+form, "_Znam"+form).add(frees(1), "_ZdlPv"+form, "_ZdaPv"+form)
	}
	return s.add(frees(1), "_ZdlPvm", "_ZdaPvm", "_ZdlPvm"+aligned, "_ZdaPvm"+aligned)
}

// tcmallocOperators are the forms of new that Google's tcmalloc adds: with a hint of how hot the
// block is, and with the usable size as a second result. The usual delete frees their blocks.
func tcmallocOperators() signatures {
	s := signatures{}
	for _, form := range []string{"", nothrow, aligned, aligned + nothrow} {
		// The hint's type was once in tcmalloc's namespace.
		for _, hint := range []string{"12__hot_cold_t", "N8tcmalloc10hot_cold_tE"} {
			s.add(operatorNew(1, 0), "_Znwm"+form+hint, "_Znam"+form+hint)
		}
	}
	for _, form := range []string{"", "_aligned", "_hot_cold", "_aligned_hot_cold"} {
		const older = "tcmalloc_size_returning_operator_new"
		s.add(operatorNew(1, 0), "__size_returning_new"+form, older+form, older+form+"_nothrow")
	}
	return s
}

func mappingFunctions() signatures {
	return signatures{}.
		add(signature{shape: bpf.HeapShapeSHAPE_MMAP, size: 2}, "mmap", "mmap64").
		add(signature{shape: bpf.HeapShapeSHAPE_MUNMAP, pointer: 1}, "munmap").
		add(signature{shape: bpf.HeapShapeSHAPE_MREMAP, pointer: 1, size: 3}, "mremap")
}

// family is the functions behind one prefix.
type family struct {
	prefix    string
	functions signatures
	// known is set for an allocator that is known to return from every call in
	// the ordinary way, on the stack that it was called on.
	known bool
	// optional is set if the allocator can be probed without these functions.
	optional bool
}

// isIn reports whether a file has enough of the family. Allocations without their frees would all
// look like leaks. A linker may have left out any of a known allocator's functions, even malloc.
func (f family) isIn(has func(names ...string) bool) bool {
	if !f.known {
		return has(f.prefix+"malloc", f.prefix+"mallocx") && has(f.prefix+"free", f.prefix+"dallocx", f.prefix+"sdallocx")
	}
	var allocation, release bool
	for name, sig := range f.functions {
		if has(f.prefix + name) {
			allocation, release = allocation || sig.shape != bpf.HeapShapeSHAPE_FREE, release || sig == frees(1)
		}
	}
	return allocation && release
}

// These symbols show which C library a file's plain malloc and free belong to.
const (
	sharedGlibc = "gnu_get_libc_version"
	staticGlibc = "_int_malloc"
	sharedMusl  = "__dls3"
	staticMusl  = "__libc_malloc_impl"
)

// catalog is every function that may be part of an allocator.
type catalog struct {
	families                           []family
	operators, moreOperators, mappings signatures
	names                              map[string]bool
}

func newCatalog(prefixes []string, withMappings bool) *catalog {
	c := &catalog{
		operators:     operators(),
		moreOperators: tcmallocOperators(),
		names:         map[string]bool{sharedGlibc: true, staticGlibc: true, sharedMusl: true, staticMusl: true},
		families: []family{
			{functions: standardFunctions()},
			{prefix: "je_", functions: standardFunctions(), known: true},
			{prefix: "_rjem_", functions: standardFunctions(), known: true},
			{prefix: "tc_", functions: tcmallocFunctions(), known: true},
			{prefix: "mi_", functions: mimallocFunctions(), known: true},
		},
	}
	for _, prefix := range prefixes {
		c.families = append(c.families, family{prefix: prefix, functions: standardFunctions()})
	}
	if withMappings {
		c.mappings = mappingFunctions()
	}
	for _, f := range append(c.families, family{functions: c.operators}, family{functions: c.moreOperators}, family{functions: c.mappings}) {
		for name := range f.functions {
			c.names[f.prefix+name] = true
		}
	}
	return c
}

// function is a function to probe.
type function struct {
	name    string
	address uint64
	signature
	// hijackable means that a return probe, which replaces the return address, is safe on it.
	hijackable bool
	inGlibc    bool
	// busiest marks malloc, which most allocations go through.
	busiest bool
	// optional marks one that is left out if it cannot be probed safely.
	optional bool
}

// find returns the allocator functions of a file in order of address, one for
// each. A library's internal symbols count only if internal is set.
func (c *catalog) find(f *elffile.File, internal bool) ([]function, error) {
	symbols, err := c.symbolsOf(f)
	if err != nil {
		return nil, err
	}
	return c.among(symbols, internal), nil
}

func (c *catalog) symbolsOf(f *elffile.File) ([]elffile.Symbol, error) {
	return f.Functions(func(name []byte) bool { return c.names[string(name)] })
}

// among is find, given the file's symbols.
func (c *catalog) among(symbols []elffile.Symbol, internal bool) []function {
	defined := map[string][]uint64{}
	for _, s := range symbols {
		// A static program may keep glibc's version and bring its own malloc.
		if !s.IFunc && (s.Dynamic || internal && s.Name != sharedGlibc) {
			defined[s.Name] = append(defined[s.Name], s.Address)
		}
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return defined[name] != nil })
	}
	isLibc, isReplacement := has(sharedGlibc, staticGlibc, sharedMusl, staticMusl), has("mallocx", "tc_malloc", "mi_malloc", "mi_malloc_aligned")

	found := map[uint64]function{}
	take := func(from family) {
		for _, name := range slices.Sorted(maps.Keys(from.functions)) {
			sig := from.functions[name]
			for _, address := range defined[from.prefix+name] {
				fn, aliased := found[address]
				if !aliased {
					fn = function{name: from.prefix + name, address: address, signature: sig, optional: from.optional, inGlibc: from.prefix == "" && !isReplacement && has(sharedGlibc, staticGlibc)}
				}
				if sig.shape == bpf.HeapShapeSHAPE_NEW {
					fn.shape = sig.shape
				}
				// An exception cannot pass a replaced return address.
				fn.hijackable = (fn.hijackable || from.known) && fn.shape != bpf.HeapShapeSHAPE_NEW
				fn.busiest = fn.busiest || name == "malloc" || name == "mallocx"
				found[address] = fn
			}
		}
	}
	for _, from := range c.families {
		if from.isIn(has) {
			from.known = from.known || from.prefix == "" && (isLibc || isReplacement)
			take(from)
		}
	}
	// The C++ library's own operators only call malloc and free, which is cheaper to follow.
	if len(found) > 0 && (isReplacement || !isLibc && has("malloc")) && has("_ZdlPv") {
		take(family{functions: c.operators})
		take(family{functions: c.moreOperators, optional: true})
	}
	// glibc's reallocarray only calls realloc, and every probe makes detaching slower.
	maps.DeleteFunc(found, func(_ uint64, fn function) bool { return fn.inGlibc && fn.name == "reallocarray" })
	if has("mmap") && has("munmap") {
		take(family{functions: c.mappings, known: isLibc || isReplacement})
	}
	return slices.SortedFunc(maps.Values(found), func(a, b function) int { return cmp.Compare(a.address, b.address) })
}
