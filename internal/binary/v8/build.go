// Package v8 reads the functions, scripts and code of V8 as Node 18, 20, 22 and 24 have it on amd64. It takes
// what it can from the constants that V8 publishes for debuggers.
//
// What it reads may be changing or made up. Every size is bounded, and what makes no sense is an error.
package v8

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

// ErrUnsupported is wrapped by the error for a build whose layout is not known.
var ErrUnsupported = errors.New("its layout is not known")

// These offsets are the same in all versions.
const (
	// ScriptID is in a Script.
	ScriptID                                                            = 64
	scriptSource, scriptName, scriptFirstLine, debugInfoScript          = 8, 16, 24, 24
	sharedData, instanceTypeAt, lengthAt, itemsAt, firstOtherThanString = 8, 12, 8, 16, 128
)

// Build is a file that has V8 in it.
type Build struct {
	// A closure is a JSFunction. What all closures of a function have in common is a SharedFunctionInfo, which
	// FunctionShared points to. That has its Script, and its number within it.
	FunctionShared, SharedScript, SharedNumber uint64
	// WasmFrame marks a frame of WebAssembly.
	WasmFrame uint64

	sharedName, firstVariable, scriptURL uint64
	// bytecodesAt and bytecodePlaces are in a BytecodeArray. The rest of these are in a Code.
	bytecodesAt, bytecodePlaces, codeData, codePlaces uint64
	// These are indexes in the data of optimised code.
	literalsIndex, sharedIndex, inliningIndex uint64
	hasMaglev                                 bool
	kinds                                     map[uint64]kind
	// bytecodeSizes has those of each opcode, with operands of one, two and four bytes.
	bytecodeSizes []byte
	// keptAt is in a Heap, or 0 if it is not known.
	keptAt uint64
}

// MayBeIn reports whether a library is worth Examine, by its path. Any program is.
func MayBeIn(library string) bool { return strings.HasPrefix(path.Base(library), "libnode") }

const (
	constantPrefix, majorSymbol, minorSymbol = "v8dbg_", "_ZN2v88internal7Version6major_E", "_ZN2v88internal7Version6minor_E"
	sizesSymbol                              = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE"
)

// symbolsOf returns the variables that matter. Some builds do not export them all.
func symbolsOf(f *elffile.File) (map[string]elffile.Entry, error) {
	const leastFileBytes, maxSymbols = 16 << 20, 4096
	symbols := map[string]elffile.Entry{}
	for _, table := range f.SymbolTables() {
		if f.Size() < leastFileBytes || symbols[sizesSymbol].Size > 0 && symbols[majorSymbol].Size > 0 {
			break
		}
		err := table.Each(func(e elffile.Entry) {
			if isSizes := e.Size%3 == 0 && e.Size > 3*128 && e.Size <= 3*256; e.Type == elf.STT_OBJECT && (e.Size == 4 || isSizes) && len(symbols) < maxSymbols {
				if name := string(table.Name(e)); strings.HasPrefix(name, constantPrefix) || name == majorSymbol || name == minorSymbol || name == sizesSymbol {
					symbols[name] = e
				}
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return symbols, nil
}

// Examine returns nil if a file does not have V8 with its constants.
func Examine(f *elffile.File) (*Build, error) {
	symbols, err := symbolsOf(f)
	if err != nil || symbols[constantPrefix+"off_fp_function"].Size == 0 {
		return nil, err
	}
	valueOf := func(symbol string) uint64 {
		var value [4]byte
		// A variable that is 0 is not in the file.
		_ = f.ReadAddress(value[:], symbols[symbol].Address)
		return uint64(binary.LittleEndian.Uint32(value[:]))
	}
	// The name of a field's constant ends in its type, which changes more often than the field.
	constant := func(prefixes ...string) uint64 {
		for _, prefix := range prefixes {
			for name := range symbols {
				if name == constantPrefix+prefix || strings.HasPrefix(name, constantPrefix+prefix+"__") {
					return valueOf(name)
				}
			}
		}
		return 0
	}
	major, minor := valueOf(majorSymbol), valueOf(minorSymbol)
	switch wanted, known := map[uint64]uint64{10: 2, 11: 3, 12: 4, 13: 6}[major]; {
	case !known || minor != wanted:
		return nil, fmt.Errorf("it is V8 %d.%d, and %w", major, minor, ErrUnsupported)
	case f.Machine() != elf.EM_X86_64:
		return nil, fmt.Errorf("this V8 is for %s, where %w", f.Machine(), ErrUnsupported)
	case constant("SmiShiftSize") != 31:
		return nil, fmt.Errorf("this V8 compresses its pointers, so %w", ErrUnsupported)
	}
	b := layoutOf(major, constant)
	b.bytecodeSizes, b.keptAt = make([]byte, symbols[sizesSymbol].Size), findKept(f)
	if err := f.ReadAddress(b.bytecodeSizes, symbols[sizesSymbol].Address); err != nil {
		b.bytecodeSizes = nil
	}
	for _, offset := range []uint64{b.FunctionShared, b.SharedScript, b.SharedNumber, b.sharedName, b.bytecodesAt} {
		if offset < 8 || offset > 128 {
			return nil, fmt.Errorf("this V8 %d.%d lacks some of its constants, so %w", major, minor, ErrUnsupported)
		}
	}
	return b, nil
}

func layoutOf(major uint64, constant func(...string) uint64) *Build {
	b := &Build{
		FunctionShared: constant("class_JSFunction__shared"),
		SharedScript:   constant("class_SharedFunctionInfo__script", "class_SharedFunctionInfo__script_or_debug_info"),
		SharedNumber:   constant("class_SharedFunctionInfo__flags") + 4, sharedName: constant("class_SharedFunctionInfo__name_or_scope_info"),
		WasmFrame: constant("frametype_WasmFrame") << 1, firstVariable: constant("scopeinfo_idx_first_vars"),
		bytecodesAt: constant("class_BytecodeArray__data"), scriptURL: 104, bytecodePlaces: 32, codeData: 16, codePlaces: 24, literalsIndex: 2, sharedIndex: 6, inliningIndex: 7,
		kinds: map[uint64]kind{},
	}
	if major >= 11 {
		b.scriptURL = 112
	}
	if major >= 12 {
		b.bytecodePlaces, b.codeData, b.codePlaces = 24, 8, 16
	}
	if major >= 13 {
		b.literalsIndex, b.sharedIndex, b.inliningIndex, b.hasMaglev = 3, 7, 8, true
	}
	for name, k := range map[string]kind{
		"SharedFunctionInfo": isShared, "SharedFunctionInfoWrapper": isWrapper, "Script": isScript, "DebugInfo": isDebugInfo, "ScopeInfo": isScope,
		"BytecodeArray": isBytecodes, "Code": isCode, "InstructionStream": isInstructions, "ByteArray": isBytes, "TrustedByteArray": isBytes,
		"FixedArray": isArray, "ProtectedFixedArray": isArray, "TrustedFixedArray": isArray,
	} {
		if number := constant("type_" + name); number >= firstOtherThanString {
			b.kinds[number] = k
		}
	}
	return b
}
