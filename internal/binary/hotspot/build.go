// Package hotspot reads the code, methods and counters of HotSpot 11, 17, 21 and 25 on amd64. It takes
// the offsets of fields from the tables that the JVM publishes for debuggers.
//
// What it reads may be changing or made up. Every size is bounded, and what makes no sense is an error.
package hotspot

import (
	"debug/elf"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

// ErrUnsupported is wrapped by the error for a JVM whose layout is not known.
var ErrUnsupported = errors.New("its layout is not known")

const (
	library = "libjvm.so"
	// tablePrefix begins the names of the tables, and of the variables that describe their entries.
	tablePrefix = "gHotSpotVM"
)

// Build is a file that has the JVM in it. Its addresses are the file's.
type Build struct {
	// Compilations counts the methods that have been given to a compiler. It is 0 in a stripped file.
	Compilations uint64
	// The JVM's own code lies between these.
	TextStart, TextEnd uint64
	tables             map[string]uint64
}

// MayBeIn reports whether a library is worth Examine, by its path.
func MayBeIn(file string) bool { return strings.HasPrefix(path.Base(file), library) }

// Examine returns nil if a file does not have the JVM.
func Examine(f *elffile.File) (*Build, error) {
	if f.Soname() != library {
		return nil, nil
	}
	b := &Build{tables: map[string]uint64{}}
	b.TextStart, b.TextEnd, _ = f.Text()
	for _, table := range f.SymbolTables() {
		err := table.Each(func(e elffile.Entry) {
			if e.Type != elf.STT_OBJECT || e.Size > 8 {
				return
			}
			if name, ok := strings.CutPrefix(string(table.Name(e)), tablePrefix); ok && table.Dynamic && len(b.tables) < 64 {
				b.tables[name] = e.Address
			} else if name == "_ZN13CompileBroker15_compilation_idE" {
				b.Compilations = e.Address
			}
		})
		if err != nil {
			return nil, err
		}
	}
	switch {
	case b.tables["Structs"] == 0:
		return nil, fmt.Errorf("this JVM does not publish the tables of HotSpot, so %w", ErrUnsupported)
	case f.Machine() != elf.EM_X86_64:
		return nil, fmt.Errorf("this JVM is for %s, where %w", f.Machine(), ErrUnsupported)
	}
	return b, nil
}

// Allocator is a function that the JVM calls when an object does not fit in its thread's buffer.
type Allocator struct {
	Address uint64
	// These count its arguments from 1. Weight has the bytes that the call stands for.
	Class, Weight, Size uint8
}

// Allocators returns none for a stripped file.
func Allocators(f *elffile.File) (found []Allocator, err error) {
	const inBuffer, outside = "_ZN11AllocTracer27send_allocation_in_new_tlabE", "_ZN11AllocTracer28send_allocation_outside_tlabE"
	symbols, err := f.Functions(func(name []byte) bool {
		// A part that the compiler has split off has a suffix.
		return (strings.HasPrefix(string(name), inBuffer+"P5Klass") || strings.HasPrefix(string(name), outside+"P5Klass")) && !strings.Contains(string(name), ".")
	})
	for _, s := range symbols {
		a := Allocator{s.Address, 1, 3, 3}
		if strings.HasPrefix(s.Name, inBuffer) {
			a.Size = 4
		}
		if !s.Dynamic {
			found = append(found, a)
		}
	}
	return found, err
}
