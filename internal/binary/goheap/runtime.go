// Package goheap reads the heap profile that a Go runtime keeps of itself, from
// outside the process. Both the file and the memory may hold anything.
package goheap

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/gopcln"
)

// defaultRate is the value that runtime.MemProfileRate has in the file.
const defaultRate = 512 << 10

// ErrUnknownLayout reports a runtime whose table this package cannot read.
var ErrUnknownLayout = errors.New("the layout of the Go runtime's heap profile is not known")

// Runtime is where one executable keeps its profile. It is safe for concurrent use.
type Runtime struct {
	// The ELF addresses of runtime.mbuckets and runtime.MemProfileRate.
	buckets, rate uint64
	// groupBytes is the size of runtime.memRecordCycle.
	groupBytes uint64

	mu        sync.Mutex
	functions *gopcln.Table
}

// groupBytes returns 0 for a release that has not been checked. Nothing in memory
// tells the layouts apart, and a wrong guess would give plausible figures.
func groupBytes(version string) uint64 {
	var minor int
	_, _ = fmt.Sscanf(version, "go1.%d", &minor)
	switch minor {
	case 26:
		return 32
	case 27:
		return 16
	}
	return 0
}

// Inspect finds the runtime's variables without symbols, in the code that uses
// them. Its errors wrap ErrUnknownLayout. f must stay open while the result is used.
func Inspect(f *elffile.File) (*Runtime, error) {
	r := &Runtime{groupBytes: groupBytes(f.GoVersion())}
	if r.groupBytes == 0 {
		return nil, fmt.Errorf("%w for %q", ErrUnknownLayout, f.GoVersion())
	}
	var err error
	if r.functions, err = gopcln.Open(f, f); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnknownLayout, err)
	}
	// The head of the list is the only variable there, and starts as nil.
	r.buckets, err = r.variable(f, "runtime.mProf_FlushLocked", func(address uint64) bool { return isZeroFilled(f, address) })
	if err != nil {
		return nil, err
	}
	r.rate, err = r.variable(f, "runtime.profilealloc", func(address uint64) bool {
		var word [8]byte
		return f.ReadAddress(word[:], address) == nil && binary.LittleEndian.Uint64(word[:]) == defaultRate
	})
	return r, err
}

// variable returns the one address that a function refers to and that fits.
func (r *Runtime) variable(f *elffile.File, function string, fits func(uint64) bool) (uint64, error) {
	fn, ok := r.functions.Lookup(function)
	if !ok {
		return 0, fmt.Errorf("%w: there is no %s", ErrUnknownLayout, function)
	}
	found := slices.DeleteFunc(references(f, fn.Entry, fn.End), func(address uint64) bool { return address%8 != 0 || !fits(address) })
	if found = slices.Compact(found); len(found) != 1 {
		return 0, fmt.Errorf("%w: %s refers to %d fitting variables, not to one", ErrUnknownLayout, function, len(found))
	}
	return found[0], nil
}

// Frames turns a bucket's stack into the return addresses of machine frames, from
// the first caller outside the runtime, as in the program's own profile. bias is
// what the loader added to ELF addresses. whole says that the outermost is there.
func (r *Runtime) Frames(stack []uint64, bias uint64) (frames []uint64, whole bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	whole = len(stack) < runtimeDepth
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
	return strings.HasPrefix(name, "runtime.") || strings.HasPrefix(name, "internal/runtime/")
}
