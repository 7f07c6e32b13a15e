package uprobe

import (
	"debug/elf"
	"fmt"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/stack/unwind"
)

const (
	// maxFunctionBytes and maxParts bound the code that one function may reach by jumps.
	maxFunctionBytes = 256 << 10
	maxParts         = 32
	// maxInstructions bounds all those parts together.
	maxInstructions = 256 << 10
	// arguments is how many argument registers the programs can read.
	arguments = 4
	// maxPrologue is how many instructions are tried for one that is cheap to probe.
	maxPrologue = 24
)

// instruction is what matters here of a machine instruction.
type instruction struct {
	address, length uint64
	// word is the whole of an arm64 instruction.
	word           uint32
	returns, calls bool
	// jumps is set if it always does, and endsInCopy if that is to memset or its like.
	jumps, endsInCopy bool
	// target is where a direct jump goes, and slot where an indirect one reads that.
	target, slot uint64
	// callee is where a direct call goes.
	callee uint64
	// imported is the function of another file that it jumps to.
	imported string
	// takes is an address that it puts in a register, and loads one that it reads a register from.
	takes, loads uint64
	// emulated means that the kernel does the instruction's work itself when it is
	// probed. Stepping any other takes a second trap, and is several times dearer.
	emulated bool
	// vector marks a VEX or EVEX instruction, which must never be probed. Linux goes by the
	// opcode without its prefix, and so takes vpor or vpbroadcastb for a jump and leaves it out.
	vector bool
	// plain means that its only effects are on the flags, on the argument registers
	// in clobbers (bit 0 is the first), on scratch registers and on the stack
	// pointer, which it lowers by grows. A vector instruction may change any argument.
	plain    bool
	clobbers uint8
	grows    uint64
	// copies is the argument register, if any, whose whole value it puts in those of clobbers.
	copies uint8
}

// Code reads the functions of one file. It is not safe for concurrent use.
type Code struct {
	file     *elffile.File
	unwinder *unwind.Unwinder
	decode   func(code []byte, address uint64) (instruction, error)
	// copies has the addresses of memset and its like.
	copies map[uint64]bool
	tables tables
	// Several questions are asked of one function in a row, and decoding is most of their cost.
	lastPart, lastReach answer
}

// answer is the instructions that were found from an address.
type answer struct {
	address      uint64
	instructions []instruction
	err          error
}

func (a *answer) of(address uint64, find func(uint64) ([]instruction, error)) ([]instruction, error) {
	if a.address != address || address == 0 {
		instructions, err := find(address)
		*a = answer{address, instructions, err}
	}
	return a.instructions, a.err
}

// NewCode returns a reader of f's functions.
func NewCode(f *elffile.File) *Code {
	c := &Code{file: f, unwinder: unwind.New(unwind.Options{CacheBytes: 1 << 20}), decode: decodeX86, tables: tables{file: f}}
	if f.Machine() == elf.EM_AARCH64 {
		c.decode = decodeARM64
	}
	c.copies = map[uint64]bool{}
	symbols, _ := f.Functions(func(name []byte) bool { return isCopy(string(name)) })
	for _, s := range symbols {
		c.copies[s.Address] = true
	}
	return c
}

// part decodes the whole stretch of code that holds an address.
func (c *Code) part(address uint64) ([]instruction, error) {
	return c.lastPart.of(address, c.decodePart)
}

func (c *Code) decodePart(address uint64) ([]instruction, error) {
	start, end, ok := c.bounds(address)
	if !ok || end <= start || end-start > maxFunctionBytes {
		return nil, fmt.Errorf("the extent of the function at %#x is unknown or above %d bytes", address, maxFunctionBytes)
	}
	code := make([]byte, end-start)
	if err := c.file.ReadAddress(code, start); err != nil {
		return nil, err
	}
	body := make([]instruction, 0, len(code)/4)
	for at := start; at < end; {
		in, err := c.decode(code[at-start:], at)
		if err != nil {
			return nil, fmt.Errorf("decode the instruction at %#x: %w", at, err)
		}
		body = append(body, in)
		at += in.length
	}
	return body, nil
}

func (c *Code) bounds(address uint64) (start, end uint64, ok bool) {
	if start, end, ok = c.unwinder.Bounds(c.file, address); ok {
		return start, end, true
	}
	return c.tables.bounds(address)
}
