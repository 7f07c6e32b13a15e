package malloc

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unsafe"

	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// errPlan marks the errors of makePlan.
var errPlan = errors.New("probe the allocator")

// plan is where to probe one file. It does not change.
type plan struct {
	object *process.Object
	// isProgram is set for an executable, as opposed to a library.
	isProgram bool
	// functions has the probes of each function, its entry first.
	functions [][]probeSite
	// isGlibc means that a block is preceded by its size.
	isGlibc bool
	// slowPath is nil unless it is glibc, and that was found.
	slowPath *slowPath
}

// probeSite is a probe, without the parts of its cookie that name the process.
type probeSite struct {
	offset uint64
	site   bpf.HeapSite
	// pairable is set on an entry and its return probe if one link may serve both.
	pairable bool
}

func newProbeSite(file *elffile.File, at uprobe.Point, site bpf.HeapSite) (probeSite, error) {
	place, err := uprobe.SiteAt(file, at, 0)
	if at.Stepped {
		site.PointerAndStepped |= 1 << 4
	}
	return probeSite{offset: place.Offset, site: site}, err
}

func (p probeSite) withCookie(slot uint16, file uint8) uprobe.Site {
	s := uprobe.Site{Offset: p.offset}
	p.site.HeapSlot, p.site.File = slot, file
	*(*bpf.HeapSite)(unsafe.Pointer(&s.Cookie)) = p.site
	return s
}

// allFunctions is the mask that selects every function.
const allFunctions = math.MaxUint64

// probes returns those of the functions whose number, modulo 64, is in mask.
func (pl *plan) probes(mask uint64) (probes []probeSite) {
	for i, function := range pl.functions {
		for _, probe := range function {
			// Functions that end in the same code share its probes.
			if mask>>(i%64)&1 != 0 && !slices.Contains(probes, probe) {
				probes = append(probes, probe)
			}
		}
	}
	return probes
}

// blockProbes is probes without those of mappings, which windows cannot follow.
func (pl *plan) blockProbes(mask uint64) []probeSite {
	blocksOnly := plan{functions: slices.Clone(pl.functions)}
	for i, function := range pl.functions {
		if function[0].site.Shape >= bpf.HeapShapeSHAPE_MMAP {
			blocksOnly.functions[i] = nil
		}
	}
	return blocksOnly.probes(mask)
}

// makePlan reads a file. Its plan has no functions if the file holds no allocator.
func (p *Probe) makePlan(o *process.Object) (*plan, error) {
	pl := &plan{object: o, isProgram: o.IsProgram()}
	named := slices.ContainsFunc(p.env.Config.Heap.Libraries, o.IsNamed)
	find := p.catalog.find
	if p.env.Config.Heap.Discover {
		find = p.catalog.discover
	}
	functions, err := find(o.ELF, pl.isProgram || named)
	if err == nil && named && len(functions) == 0 {
		err = errors.New("it is in heap.libraries, but defines no malloc and free; heap.symbol_prefixes adds other names")
	}
	if len(functions) > 0 {
		err = pl.choose(functions, p.env.Kernel.Features.ReturnProbes)
	}
	if err != nil {
		return nil, fmt.Errorf("%w in %q: %w", errPlan, o.Path, err)
	}
	return pl, nil
}

// Allocators returns the files of a process that the tool would probe, or why there are none.
func Allocators(target *process.Process, features kernel.Features) (paths []string, _ error) {
	p := &Probe{catalog: newCatalog(nil, false), env: memory.Env{Env: probe.Env{Config: config.Default(), Kernel: &kernel.Kernel{Features: features}}}}
	p.env.Config.Heap.Discover = true
	for object := range target.Objects() {
		pl, err := p.makePlan(object)
		if err != nil {
			return nil, err
		}
		if len(pl.functions) > 0 && !slices.Contains(paths, object.Path) {
			paths = append(paths, object.Path)
		}
	}
	if paths == nil {
		return nil, errNoAllocator
	}
	return paths, nil
}

func (pl *plan) choose(functions []function, mayHijack bool) error {
	if len(functions) > math.MaxUint8 {
		return fmt.Errorf("it has %d allocator functions, and the limit is %d", len(functions), math.MaxUint8)
	}
	code := uprobe.NewCode(pl.object.ELF)
	for _, fn := range functions {
		fn.hijackable = fn.hijackable && mayHijack
		probes, err := probeFunction(pl.object.ELF, code, fn, uint8(len(pl.functions)))
		if err != nil && fn.optional {
			continue
		} else if err != nil {
			return fmt.Errorf("%s: %w", fn.name, err)
		}
		pl.functions = append(pl.functions, probes)
		pl.isGlibc = pl.isGlibc || fn.inGlibc
	}
	pl.slowPath = pl.findSlowPath(code, functions, mayHijack)
	return nil
}

func probeFunction(file *elffile.File, code *uprobe.Code, fn function, number uint8) (probes []probeSite, err error) {
	// Go moves its stacks and passes arguments in other registers.
	if strings.Contains(fn.name, ".") && file.GoVersion() != "" {
		return nil, errors.New("it is Go code, which is never probed")
	}
	add := func(at uprobe.Point, site bpf.HeapSite) {
		probe, failure := newProbeSite(file, at, site)
		probes, err = append(probes, probe), errors.Join(err, failure)
	}
	returns := fn.shape != bpf.HeapShapeSHAPE_FREE
	maxStack := uint64(math.MaxUint8 * 8)
	if returns && fn.hijackable {
		maxStack = 0 // The kernel takes the return address from the top of the stack.
	}
	entry := code.Entry(fn.address, fn.arguments(), maxStack)
	add(entry, bpf.HeapSite{
		Function:          number,
		Shape:             fn.shape,
		StackWords:        uint8(entry.StackBytes / 8),
		SizeAndCount:      entry.Argument(fn.size) | entry.Argument(fn.count)<<4,
		PointerAndStepped: entry.Argument(fn.pointer),
	})
	switch {
	case !returns:
	case fn.hijackable:
		add(entry.ForReturn(), bpf.HeapSite{Shape: bpf.HeapShapeSHAPE_RETURNED})
		// A paired hit costs more for each other process that has probes there.
		probes[0].pairable, probes[1].pairable = !fn.busiest, !fn.busiest
	default:
		exits, failure := code.Exits(fn.address)
		if failure != nil {
			return nil, fmt.Errorf("find where it returns: %w", failure)
		}
		for _, exit := range exits {
			shape := bpf.HeapShapeSHAPE_RETURNING
			if exit.ResultInArgument {
				shape = bpf.HeapShapeSHAPE_RETURNING_COPY
			}
			add(exit.Point, bpf.HeapSite{Shape: shape})
		}
	}
	return probes, err
}
