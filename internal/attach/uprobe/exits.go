package uprobe

import (
	"debug/elf"
	"fmt"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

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
