package heap

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
)

// plan is where to probe one file. It is worked out once, by the first
// goroutine that needs it, and does not change.
type plan struct {
	object *process.Object
	// isProgram is set for an executable, as opposed to a library.
	isProgram bool

	once sync.Once
	err  error
	// entries get the entry program, hijacks a return probe, and returns the
	// program for return instructions.
	entries          []entry
	hijacks, returns []uprobe.Site
}

type entry struct {
	offset uint64
	site   bpf.HeapSite
}

// listed reports whether one of heap.libraries names the file: by its path, or
// by its name with or without what follows a dot.
func listed(libraries []string, file string) bool {
	return slices.ContainsFunc(libraries, func(library string) bool {
		if strings.Contains(library, "/") {
			return file == library || strings.HasPrefix(file, library+".")
		}
		return path.Base(file) == library || strings.HasPrefix(path.Base(file), library+".")
	})
}

// prepare works the plan out, if nobody has yet.
func (p *Probe) prepare(pl *plan) {
	pl.once.Do(func() {
		named := listed(p.config.Libraries, pl.object.Path)
		functions, err := p.catalog.find(pl.object.ELF, pl.isProgram || named)
		if err == nil && named && len(functions) == 0 {
			err = fmt.Errorf("it is in heap.libraries, but defines no malloc and free; heap.symbol_prefixes adds other names")
		}
		if len(functions) > 0 {
			err = pl.choose(functions, p.env.Kernel.Features.ReturnProbes)
		}
		if err != nil {
			pl.entries, pl.err = nil, fmt.Errorf("probe the allocator in %q: %w", pl.object.Path, err)
		}
	})
}

func (pl *plan) choose(functions []function, mayHijack bool) error {
	if len(functions) > math.MaxUint8 {
		return fmt.Errorf("it has %d allocator functions, and the limit is %d", len(functions), math.MaxUint8)
	}
	file := pl.object.ELF
	code := uprobe.NewCode(file)
	var missing error
	site := func(address uint64) uprobe.Site {
		offset, ok := file.Offset(address)
		if _, isCode := file.CodeSection(address); !ok || !isCode {
			missing = fmt.Errorf("address %#x is not in its code", address)
		}
		return uprobe.Site{Offset: offset}
	}
	for i, fn := range functions {
		// Go moves its stacks and passes arguments in other registers.
		if strings.Contains(fn.name, ".") && file.GoVersion() != "" {
			return fmt.Errorf("%s is Go code, which is never probed", fn.name)
		}
		returns := fn.shape != bpf.HeapShapeSHAPE_FREE
		hijack := returns && fn.hijackable && mayHijack
		maxStack := uint64(math.MaxUint8 * 8)
		if hijack {
			maxStack = 0 // The kernel takes the return address from the top of the stack.
		}
		point := code.Entry(fn.address, fn.arguments(), maxStack)
		pl.entries = append(pl.entries, entry{site(point.Address).Offset, bpf.HeapSite{
			Function:     uint8(i),
			Shape:        fn.shape,
			StackWords:   uint8(point.StackBytes / 8),
			SizeAndCount: fn.size | fn.count<<4,
			Pointer:      fn.pointer,
		}})
		if hijack {
			pl.hijacks = append(pl.hijacks, site(point.Address))
		} else if returns {
			exits, err := code.Exits(fn.address)
			if err != nil {
				return fmt.Errorf("find where %s returns: %w", fn.name, err)
			}
			for _, exit := range exits {
				s := site(exit.Address)
				if exit.ResultInArgument {
					s.Cookie = 1
				}
				if !slices.Contains(pl.returns, s) {
					pl.returns = append(pl.returns, s)
				}
			}
		}
	}
	return missing
}

// entrySites returns the entries with their cookies, for one process.
func (pl *plan) entrySites(slot uint16, file uint8) []uprobe.Site {
	sites := make([]uprobe.Site, len(pl.entries))
	for i, e := range pl.entries {
		cookie := new(uint64)
		e.site.HeapSlot, e.site.File = slot, file
		*(*bpf.HeapSite)(unsafe.Pointer(cookie)) = e.site
		sites[i] = uprobe.Site{Offset: e.offset, Cookie: *cookie}
	}
	return sites
}
