package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// function is what a function does, and whether to pinned memory.
type function struct {
	action bpf.CUDAAction
	pinned bool
}

func (f function) cookie() uint64 {
	if f.pinned {
		return uint64(f.action) | 1<<8
	}
	return uint64(f.action)
}

// catalog lists the functions of cuda_runtime_api.h and cuda.h. The suffixes _ptsz
// and _ptds mark the forms for a default stream per thread. The driver's forms from
// before _v2 take 32-bit pointers, which no 64-bit program can use.
func catalog() map[string]function {
	functions := map[string]function{}
	add := func(action bpf.CUDAAction, pinned bool, names ...string) {
		for _, name := range names {
			functions[name] = function{action, pinned}
		}
	}
	add(bpf.CUDAActionACTION_ALLOC, false,
		"cudaMalloc", "cudaMallocManaged", "cudaMallocAsync", "cudaMallocAsync_ptsz",
		"cudaMallocFromPoolAsync", "cudaMallocFromPoolAsync_ptsz",
		"cuMemAlloc_v2", "cuMemAllocManaged", "cuMemAllocAsync", "cuMemAllocAsync_ptsz",
		"cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync_ptsz")
	add(bpf.CUDAActionACTION_ALLOC_ROWS, false, "cudaMallocPitch", "cuMemAllocPitch_v2")
	add(bpf.CUDAActionACTION_ALLOC_BOX, false, "cudaMalloc3D")
	add(bpf.CUDAActionACTION_ALLOC, true, "cudaMallocHost", "cudaHostAlloc", "cuMemAllocHost_v2", "cuMemHostAlloc")
	add(bpf.CUDAActionACTION_FREE, false,
		"cudaFree", "cudaFreeAsync", "cudaFreeAsync_ptsz", "cuMemFree_v2", "cuMemFreeAsync", "cuMemFreeAsync_ptsz")
	add(bpf.CUDAActionACTION_FREE, true, "cudaFreeHost", "cuMemFreeHost")
	add(bpf.CUDAActionACTION_COPY, false, "cudaMemcpy", "cudaMemcpy_ptds", "cudaMemcpyAsync", "cudaMemcpyAsync_ptsz")
	add(bpf.CUDAActionACTION_RESET, false,
		"cudaDeviceReset", "cuCtxDestroy", "cuCtxDestroy_v2", "cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxReset_v2")
	return functions
}

// sites is the probes of one file. No call may begin while its end would go unseen,
// and no block be seen while its free would not be, so they are attached in this order.
type sites struct{ ends, releases, others []uprobe.Site }

// findSites looks at symbols alone: the file may be a private copy under any name,
// or a program with the runtime linked in.
func findSites(file *elffile.File, functions map[string]function, mayHijack bool) (s sites, err error) {
	symbols, err := file.Functions(func(name []byte) bool {
		_, ok := functions[string(name)]
		return ok
	})
	if err != nil || len(symbols) == 0 {
		return sites{}, err
	}
	add := func(to *[]uprobe.Site, at uprobe.Point, cookie uint64) {
		site, failure := uprobe.SiteAt(file, at, cookie)
		err = errors.Join(err, failure)
		if !slices.ContainsFunc(*to, func(other uprobe.Site) bool { return other.Offset == site.Offset }) {
			*to = append(*to, site)
		}
	}
	code := uprobe.NewCode(file)
	for _, symbol := range symbols {
		if symbol.IFunc {
			return sites{}, fmt.Errorf("%s is chosen at run time", symbol.Name)
		}
		// A return probe takes the return address from the top of the stack, so that must not have moved.
		entry, f := code.Entry(symbol.Address, 0b1111, 0), functions[symbol.Name]
		if f.action == bpf.CUDAActionACTION_FREE || f.action == bpf.CUDAActionACTION_RESET {
			add(&s.releases, entry, f.cookie())
		} else {
			add(&s.others, entry, f.cookie())
		}
		if mayHijack {
			add(&s.ends, entry, uint64(bpf.CUDAActionACTION_RETURNED))
			continue
		}
		exits, failure := code.Exits(symbol.Address)
		if failure != nil {
			return sites{}, fmt.Errorf("find where %s returns: %w", symbol.Name, failure)
		}
		for _, exit := range exits {
			if !exit.ResultInArgument {
				add(&s.ends, exit.Point, uint64(bpf.CUDAActionACTION_RETURNING))
			}
		}
	}
	return s, err
}
