package kernelheap

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
)

// nearLeaf is how many frames the tracing machinery can have, and then the page allocator.
const nearLeaf = 6

// span is the code of a function.
type span struct{ start, end uint64 }

type spans []span

func (ss spans) haveCall(returnAddress uint64) bool {
	return slices.ContainsFunc(ss, func(s span) bool { return returnAddress > s.start && returnAddress <= s.end })
}

// functions has the kernel functions that say something about a stack.
type functions struct {
	// tracing lie between a tracepoint and its program.
	tracing spans
	// slab get the pages for a new slab.
	slab spans
	// timeWait allocate what a closed TCP connection keeps for a minute.
	timeWait spans
}

func readFunctions() (functions, error) {
	f, err := os.Open("/proc/kallsyms")
	if err != nil {
		return functions{}, fmt.Errorf("read the kernel's symbols: %w", err)
	}
	defer f.Close()
	return parseFunctions(f)
}

// parseFunctions relies on the kernel's own symbols being in order of address.
func parseFunctions(kallsyms io.Reader) (f functions, err error) {
	var open *span
	lines := bufio.NewScanner(kallsyms)
	lines.Buffer(make([]byte, 64<<10), 64<<10)
	for lines.Scan() {
		hex, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		_, name, _ := bytes.Cut(rest, []byte(" "))
		group := f.groupOf(name)
		if group == nil && open == nil {
			continue
		}
		address, _ := strconv.ParseUint(string(hex), 16, 64)
		if open != nil && address > open.start {
			open.end, open = address, nil
		}
		if group != nil && open == nil && address != 0 {
			*group = append(*group, span{start: address})
			open = &(*group)[len(*group)-1]
		}
	}
	if err := lines.Err(); err != nil {
		return f, fmt.Errorf("read the kernel's symbols: %w", err)
	}
	if f.slab == nil {
		return f, errors.New("/proc/kallsyms does not say where the slab allocator is, so its pages would be counted twice " +
			"(needs CAP_SYSLOG, and kernel.kptr_restrict below 2)")
	}
	return f, nil
}

func (f *functions) groupOf(name []byte) *spans {
	// Compilers add suffixes, as in new_slab.cold.
	name, _, _ = bytes.Cut(name, []byte("."))
	switch string(name) {
	case "alloc_slab_page", "allocate_slab", "new_slab", "___slab_alloc", "kmem_getpages", "cache_grow_begin":
		return &f.slab
	case "inet_twsk_alloc", "inet_bind_bucket_create", "inet_bind2_bucket_create",
		"__inet_hash_connect", "__inet_inherit_port", "inet_bhash2_update_saddr", "__inet_bhash2_update_saddr":
		return &f.timeWait
	}
	for _, prefix := range []string{"bpf_trace_run", "__bpf_trace_run", "__bpf_trace_km", "__bpf_trace_mm_page_alloc", "__traceiter_km", "__traceiter_mm_page_alloc"} {
		if len(name) >= len(prefix) && string(name[:len(prefix)]) == prefix {
			return &f.tracing
		}
	}
	return nil
}

// withoutTracing returns the frames from the allocator on.
func (f *functions) withoutTracing(frames []uint64) []uint64 {
	for i := min(nearLeaf, len(frames)-1) - 1; i >= 0; i-- {
		if f.tracing.haveCall(frames[i]) {
			return frames[i+1:]
		}
	}
	return frames
}

// makesSlab reports whether the frames of withoutTracing are on their way to a new
// slab. The page itself does not show that until later.
func (f *functions) makesSlab(frames []uint64) bool {
	return slices.ContainsFunc(frames[:min(nearLeaf, len(frames))], f.slab.haveCall)
}

// staysInTimeWait reports whether the allocator's caller makes a TIME_WAIT socket,
// or reserves the port that one holds on to.
func (f *functions) staysInTimeWait(frames []uint64) bool {
	return len(frames) > 1 && f.timeWait.haveCall(frames[1])
}
