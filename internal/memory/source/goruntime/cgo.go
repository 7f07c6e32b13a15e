package goruntime

import "github.com/ebpfprof/ebpfprof/internal/binary/elffile"

// HasC reports whether a Go program has C code, and so a heap that its runtime knows nothing of.
// One that is both static and stripped cannot be told, and could not be probed either.
func HasC(f *elffile.File) bool {
	if len(f.Needed()) > 0 {
		return true
	}
	found, _ := f.Functions(func(name []byte) bool { return string(name) == "x_cgo_init" })
	return len(found) > 0
}
