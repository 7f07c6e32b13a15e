package uprobe

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
)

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
