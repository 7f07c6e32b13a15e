// Package cpython knows how CPython 3.9 to 3.14 lays out its threads, frames and objects. It
// recognises a build by its exported symbols, and needs no debug information.
//
// What it reads may be changing or made up. Every size is bounded, and what makes no sense is an error.
package cpython

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

const oldestMinor, newestMinor = 9, 14

// ErrUnsupported is wrapped by the error for a build whose layout is not known.
var ErrUnsupported = errors.New("its layout is not known")

// Build is a file that has the interpreter in it. Its addresses are the file's.
type Build struct {
	Layout
	// Runtime is the variable from which all of the interpreter's state is reached.
	Runtime uint64
	// Eval is the function that runs Python code, without the parts that a compiler has moved away.
	Eval elffile.Entry
}

// MayBeIn reports whether a library is worth Examine, by its path. Any program is.
func MayBeIn(library string) bool { return strings.Contains(path.Base(library), "python") }

// These tell one build from another.
const (
	runtimeSymbol, evalSymbol        = "_PyRuntime", "_PyEval_EvalFrameDefault"
	since39, since310, versionSymbol = "PyCMethod_New", "PyAIter_Check", "Py_Version"
	debugSymbol, freeThreadedSymbol  = "_Py_NegativeRefcount", "_Py_DecRefShared"
)

// Examine returns nil if a file does not have the interpreter.
func Examine(f *elffile.File) (*Build, error) {
	symbols, err := exportsOf(f)
	has := func(name string) bool { return symbols[name].Address != 0 }
	if err != nil || !has(evalSymbol) {
		return nil, err
	}
	minor := uint32(oldestMinor)
	switch {
	case has(versionSymbol):
		var version [4]byte
		if err := f.ReadAddress(version[:], symbols[versionSymbol].Address); err != nil {
			return nil, err
		}
		const releaseCandidate = 0xc
		if minor = uint32(version[2]); version[3] != 3 || minor < 11 || minor > newestMinor {
			return nil, fmt.Errorf("it is Python %d.%d, and %w", version[3], minor, ErrUnsupported)
		} else if version[0]>>4 < releaseCandidate {
			return nil, fmt.Errorf("it is a preview of Python 3.%d, and %w", minor, ErrUnsupported)
		}
	case has(since310):
		minor = 10
	case !has(since39):
		return nil, fmt.Errorf("it is older than Python 3.%d, and %w", oldestMinor, ErrUnsupported)
	}
	switch {
	case has(freeThreadedSymbol):
		return nil, fmt.Errorf("it is a free-threaded build of Python 3.%d, and %w", minor, ErrUnsupported)
	case has(debugSymbol):
		return nil, fmt.Errorf("it is a debug build of Python 3.%d, and %w", minor, ErrUnsupported)
	case !has(runtimeSymbol):
		return nil, fmt.Errorf("this Python does not export %s, so %w", runtimeSymbol, ErrUnsupported)
	}
	b := &Build{layoutOf(minor), symbols[runtimeSymbol].Address, symbols[evalSymbol]}
	if minor >= 13 {
		err = b.takePublishedOffsets(f)
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

// exportsOf returns the symbols that matter. Extension modules link to the interpreter, so even a stripped one exports them.
func exportsOf(f *elffile.File) (map[string]elffile.Entry, error) {
	tables := f.SymbolTables()
	if len(tables) == 0 || !tables[0].Dynamic {
		return nil, nil
	}
	// Most programs are ruled out by the names of their few large functions.
	const leastEvalBytes = 256
	table, isPython := tables[0], false
	err := table.Each(func(e elffile.Entry) {
		isPython = isPython || e.IsFunction() && e.Size >= leastEvalBytes && string(table.Name(e)) == evalSymbol
	})
	if err != nil || !isPython {
		return nil, err
	}
	symbols := map[string]elffile.Entry{}
	return symbols, table.Each(func(e elffile.Entry) {
		switch name := string(table.Name(e)); name {
		case runtimeSymbol, evalSymbol, since39, since310, versionSymbol, debugSymbol, freeThreadedSymbol:
			symbols[name] = e
		}
	})
}

// takePublishedOffsets reads the table for debuggers with which _PyRuntime begins. From
// 3.13 on, these offsets may differ between patch releases and architectures.
func (b *Build) takePublishedOffsets(f *elffile.File) error {
	var table [256]byte
	if err := f.ReadAddress(table[:], b.Runtime); err != nil {
		return err
	}
	frameAt, threadIDAt := 184, 192
	if b.Minor >= 14 {
		frameAt, threadIDAt = 208, 216
	}
	isSound := string(table[:8]) == "xdebugpy"
	for at, offset := range map[int]*uint64{
		40: &b.FirstInterpreter, 64: &b.NextInterpreter, 72: &b.FirstThread, frameAt: &b.ThreadFrame, threadIDAt: &b.ThreadID,
	} {
		*offset = binary.LittleEndian.Uint64(table[at:])
		isSound = isSound && *offset%8 == 0 && *offset > 0 && *offset < 1<<16
	}
	if !isSound {
		return fmt.Errorf("this Python 3.%d has no sound table of offsets, so %w", b.Minor, ErrUnsupported)
	}
	return nil
}
