package uprobe

import (
	"cmp"
	"debug/elf"
	"fmt"
	"math/bits"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/elffile"
	"github.com/ebpfprof/ebpfprof/internal/unwind"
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
	// imported is the function of another file that it jumps to.
	imported string
	// takes is an address that it puts in a register, and loads one that it reads a register from.
	takes, loads uint64
	// emulated means that the kernel does the instruction's work itself when it is
	// probed. Stepping any other takes a second trap, and is several times dearer.
	emulated bool
	// plain means that its only effects are on the flags, on the argument registers
	// in clobbers (bit 0 is the first), on scratch registers and on the stack
	// pointer, which it lowers by grows.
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

// Point is an instruction to probe.
type Point struct {
	Address uint64
	// StackBytes is how far the stack pointer is below its value at the entry.
	StackBytes uint64
	// Stepped is set if the kernel cannot emulate the instruction.
	Stepped bool
	// moved has the register that an argument is now in, or 0 if that is its own.
	moved [arguments]uint8
}

// Argument returns which argument register holds an argument. Both count from 1,
// and 0 stays 0.
func (p Point) Argument(number uint8) uint8 {
	if number == 0 {
		return 0
	}
	return cmp.Or(p.moved[number-1], number)
}

// registers has, for each argument register, the mask of the argument that it holds.
type registers [arguments]uint8

func (r *registers) apply(in instruction) {
	var value uint8
	if from := bits.TrailingZeros8(in.copies); from < arguments {
		value = r[from]
	}
	if to := bits.TrailingZeros8(in.clobbers); to < arguments {
		r[to] = value
	}
}

// locate returns false unless all the wanted arguments are still there.
func (r *registers) locate(wanted uint8) (moved [arguments]uint8, ok bool) {
	for i := range r {
		if mask := wanted & (1 << i); mask != 0 && r[i] != mask {
			if moved[i] = uint8(slices.Index(r[:], mask) + 1); moved[i] == 0 {
				return moved, false
			}
		}
	}
	return moved, true
}

// Entry returns the cheapest instruction at which the function has just been
// entered, with the arguments in the mask wanted at hand and at most maxStack
// bytes taken from the stack. Unless another is provably that, it is the first.
func (c *Code) Entry(function uint64, wanted uint8, maxStack uint64) Point {
	entry := Point{Address: function, Stepped: true}
	body, err := c.part(function)
	if err != nil || body[0].address != function {
		return entry
	}
	var stack uint64
	held := registers{1, 2, 4, 8}
	for i, in := range body[:min(len(body), maxPrologue)] {
		if in.emulated {
			moved, ok := held.locate(wanted)
			if !ok || i > 0 && c.jumpsInto(function, in.address) {
				break
			}
			return Point{Address: in.address, StackBytes: stack, moved: moved}
		}
		if stack += in.grows; !in.plain || stack > maxStack {
			break
		}
		held.apply(in)
	}
	return entry
}

// First returns a function's first instruction, without reading the rest of it.
func (c *Code) First(function uint64) Point {
	_, size := c.file.Extent(function)
	code := make([]byte, min(16, size))
	if c.file.ReadAddress(code, function) == nil {
		if in, err := c.decode(code, function); err == nil {
			return Point{Address: function, Stepped: !in.emulated}
		}
	}
	return Point{Address: function, Stepped: true}
}

// jumpsInto reports whether the code up to last may run other than from the entry.
func (c *Code) jumpsInto(function, last uint64) bool {
	reached, err := c.reach(function)
	return err != nil || slices.ContainsFunc(reached, func(in instruction) bool { return in.target > function && in.target <= last })
}

// Exit is an instruction at which a function's result is known, and the stack
// pointer is as it was at the entry.
type Exit struct {
	Point
	// ResultInArgument marks a jump to memset or its like, which return their first
	// argument. Otherwise the instruction is a return.
	ResultInArgument bool
}

// Exits finds the exits of a function, and of the functions of this file that it
// ends by jumping to. Those behind a computed jump are missed.
func (c *Code) Exits(function uint64) ([]Exit, error) {
	reached, err := c.reach(function)
	var exits []Exit
	for _, in := range reached {
		if in.returns || in.endsInCopy {
			exits = append(exits, Exit{Point{Address: in.address, Stepped: !in.emulated}, in.endsInCopy})
		}
	}
	return exits, err
}

// TailCalls returns the functions of other files that a function may end by jumping to.
func (c *Code) TailCalls(function uint64) (symbols []string) {
	reached, _ := c.reach(function)
	for _, in := range reached {
		if in.imported != "" && !slices.Contains(symbols, in.imported) {
			symbols = append(symbols, in.imported)
		}
	}
	return symbols
}

// Implementations returns the functions that an IFUNC's resolver may choose: all
// those of this file whose address it takes.
func (c *Code) Implementations(resolver uint64) (functions []uint64) {
	reached, _ := c.reach(resolver)
	if c.file.Machine() == elf.EM_AARCH64 {
		pairARM64Pages(reached)
	}
	tried := map[uint64]bool{0: true}
	for _, in := range reached {
		address := in.takes
		if in.loads != 0 {
			address = 0
			if r := c.tables.slot(in.loads); !r.IFunc {
				address = r.Target
			}
		}
		if tried[address] {
			continue
		}
		tried[address] = true
		if start, _, ok := c.bounds(address); ok && start == address {
			functions = append(functions, address)
		}
	}
	if c.tables.err != nil {
		return nil
	}
	return functions
}

// CallBefore returns the call instruction that returns to an address.
func (c *Code) CallBefore(returnAddress uint64) (Point, error) {
	body, err := c.part(returnAddress - 1)
	for _, in := range body {
		if in.calls && in.address+in.length == returnAddress {
			return Point{Address: in.address, Stepped: !in.emulated}, nil
		}
	}
	if err == nil {
		err = fmt.Errorf("no call ends at %#x", returnAddress)
	}
	return Point{}, err
}

// reach returns the instructions of every part that a function jumps to.
func (c *Code) reach(function uint64) ([]instruction, error) {
	return c.lastReach.of(function, c.follow)
}

func (c *Code) follow(function uint64) ([]instruction, error) {
	var reached []instruction
	starts := map[uint64]bool{0: true}
	parts := 0
	for queue := []uint64{function}; len(queue) > 0; queue = queue[1:] {
		address := queue[0]
		if starts[address] {
			continue
		}
		if parts++; parts > maxParts {
			return nil, fmt.Errorf("the function at %#x jumps to more than %d others", function, maxParts)
		}
		body, err := c.part(address)
		if err != nil {
			return nil, err
		}
		if len(reached)+len(body) > maxInstructions {
			return nil, fmt.Errorf("the function at %#x reaches more than %d instructions", function, maxInstructions)
		}
		reached = slices.Grow(reached, len(body))
		for _, in := range body {
			starts[in.address] = true
			if to := c.destination(in); in.jumps && (isCopy(to.Symbol) || c.copies[to.Target]) {
				in.endsInCopy = true
			} else if to.Target == 0 {
				in.imported = to.Symbol
			} else if !to.IFunc {
				queue = append(queue, to.Target)
			}
			reached = append(reached, in)
		}
		if c.tables.err != nil {
			return nil, c.tables.err
		}
		// A probe within an instruction would corrupt it, so the decoding has to agree with the jumps.
		if !starts[address] {
			return nil, fmt.Errorf("a jump to %#x lands within an instruction", address)
		}
	}
	return reached, nil
}

func isCopy(name string) bool { return name == "memset" || name == "memcpy" || name == "memmove" }

// destination returns where an instruction jumps, seeing through PLT stubs. Its
// Target is 0 unless that is in this file.
func (c *Code) destination(in instruction) elffile.Relocation {
	slot := in.slot
	if in.target == 0 && slot == 0 {
		return elffile.Relocation{}
	}
	if section, ok := c.file.CodeSection(in.target); ok && section.IsPLT() {
		slot = c.stubSlot(in.target)
	} else if slot == 0 {
		return elffile.Relocation{Target: in.target}
	}
	return c.tables.slot(slot)
}

// stubSlot returns the slot that a PLT stub jumps through, or 0.
func (c *Code) stubSlot(address uint64) uint64 {
	_, size := c.file.Extent(address)
	stub := make([]byte, min(16, size))
	if c.file.ReadAddress(stub, address) != nil {
		return 0
	}
	if c.file.Machine() == elf.EM_AARCH64 {
		return arm64StubSlot(stub, address)
	}
	for at := uint64(0); at < uint64(len(stub)); {
		in, err := c.decode(stub[at:], address+at)
		if err != nil || in.slot != 0 {
			return in.slot
		}
		at += in.length
	}
	return 0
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
