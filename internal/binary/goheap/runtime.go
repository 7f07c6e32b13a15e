// Package goheap reads the heap profile that a Go runtime keeps of itself, and its list of
// goroutines, from outside the process. Both the file and the memory may hold anything.
package goheap

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/gopcln"
)

// ErrUnknownLayout reports a runtime whose tables this package cannot read.
var ErrUnknownLayout = errors.New("the layout of the Go runtime's tables is not known")

// Runtime is where one executable keeps its tables. It is safe for concurrent use.
type Runtime struct {
	layout
	// The ELF addresses of runtime.mbuckets and runtime.MemProfileRate.
	buckets, rate uint64
	// Those of runtime.allglen and runtime.allgptr, unless goroutinesErr says why they are not known.
	goroutineCount, goroutineList uint64
	goroutinesErr                 error

	mu        sync.Mutex
	functions *gopcln.Table
}

// Inspect finds the runtime's variables. Its errors wrap ErrUnknownLayout. f must stay open
// while the result is used.
func Inspect(f *elffile.File) (*Runtime, error) {
	l, err := layoutOf(f.GoVersion())
	if err != nil {
		return nil, err
	}
	r := &Runtime{layout: l}
	if r.functions, err = gopcln.Open(f, f); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnknownLayout, err)
	}
	find := finder{f, r.functions}
	if r.buckets, err = find.buckets(); err != nil {
		return nil, err
	}
	if r.rate, err = find.rate(l.rateIsAssigned); err != nil {
		return nil, err
	}
	r.goroutineCount, r.goroutineList, r.goroutinesErr = find.goroutines()
	return r, nil
}

// Frames turns a bucket's stack into the return addresses of machine frames, from
// the first caller outside the runtime, as in the program's own profile. bias is
// what the loader added to ELF addresses. whole says that the outermost is there.
func (r *Runtime) Frames(stack []uint64, bias uint64) (frames []uint64, whole bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	whole = len(stack) < r.depth
	if first := slices.IndexFunc(stack, func(pc uint64) bool { return !r.inRuntime(pc - 1 - bias) }); first > 0 {
		stack = stack[first:]
	}
	// The runtime lists each inlined caller, which naming the frame would do again.
	var implied []uint64
	for _, pc := range stack {
		address := pc - 1 - bias
		if i := slices.Index(implied, address); i >= 0 {
			implied = implied[i+1:]
			continue
		}
		frames, implied = append(frames, pc), nil
		if fn, ok := r.functions.Find(address); ok {
			implied, whole = r.functions.InlinedAt(fn, address), whole || fn.Top
		}
	}
	return frames, whole
}

func (r *Runtime) inRuntime(address uint64) bool {
	fn, ok := r.functions.Find(address)
	if !ok {
		return false
	}
	name := r.functions.Places(fn, address)[0].Function
	return strings.HasPrefix(name, "runtime.") || strings.HasPrefix(name, "internal/runtime/") || strings.HasPrefix(name, "runtime/internal/")
}
