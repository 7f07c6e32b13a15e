package malloc

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

const (
	// jemallocSign ends a name that only jemalloc has, whatever prefix it was built with.
	jemallocSign = "mallctl"
	// maxDiscoveredPrefixes bounds the copies of jemalloc in one file.
	maxDiscoveredPrefixes = 4
)

// discover is find for heap.discover. It also takes jemalloc behind any prefix, and the
// internal symbols of a library that exports no allocator.
func (c *catalog) discover(f *elffile.File, internal bool) ([]function, error) {
	symbols, err := f.Functions(func(name []byte) bool { return c.names[string(name)] || bytes.HasSuffix(name, []byte(jemallocSign)) })
	if err != nil {
		return nil, err
	}
	if wider := c.withJemallocsOf(symbols); wider != c {
		c = wider
		if symbols, err = c.symbolsOf(f); err != nil {
			return nil, err
		}
	}
	found := c.among(symbols, internal)
	// The dynamic linker's malloc and free only pass calls on, once the program has started.
	if hasAllocator(found) || strings.HasPrefix(f.Soname(), "ld-linux") {
		return found, nil
	}
	if hidden := c.among(symbols, true); hasAllocator(hidden) {
		return hidden, nil
	}
	return found, nil
}

func hasAllocator(functions []function) bool {
	return slices.ContainsFunc(functions, func(fn function) bool { return fn.shape < bpf.HeapShapeSHAPE_MMAP })
}

// withJemallocsOf returns a catalog that also has the prefixes of some symbols, or c itself if it has them all.
func (c *catalog) withJemallocsOf(symbols []elffile.Symbol) *catalog {
	wider := c
	for _, s := range symbols {
		prefix, isSign := strings.CutSuffix(s.Name, jemallocSign)
		if !isSign || wider.names[prefix+"mallocx"] || len(wider.families) == len(c.families)+maxDiscoveredPrefixes {
			continue
		}
		if wider == c {
			wider = new(*c)
			wider.families, wider.names = slices.Clone(c.families), maps.Clone(c.names)
		}
		added := family{prefix: prefix, functions: standardFunctions(), known: true}
		wider.families = append(wider.families, added)
		for name := range added.functions {
			wider.names[added.prefix+name] = true
		}
	}
	return wider
}
