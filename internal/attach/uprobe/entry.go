package uprobe

import (
	"cmp"
	"errors"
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
	// hazard says why a probe there could harm the process, or is nil.
	hazard error
}

var (
	errVector = errors.New("it begins with vector instructions, which Linux may skip when they are probed")
	errCall   = errors.New("it begins with a call, and Linux does not put a probed call on a shadow stack")
)

// ForReturn returns the point of a return probe on the same instruction, which adds no step.
func (p Point) ForReturn() Point { return Point{Address: p.Address, hazard: p.hazard} }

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
	if in.vector {
		*r = registers{}
	}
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
			moved[i] = uint8(slices.Index(r[:], mask) + 1)
			if moved[i] == 0 {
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
	entry := c.first(function)
	body, err := c.part(function)
	if err != nil || body[0].address != function {
		return entry
	}
	var stack uint64
	held := registers{1, 2, 4, 8}
	for i, in := range body[:min(len(body), maxPrologue)] {
		if c.hazardOf(in) == nil && (in.emulated || entry.hazard != nil) {
			moved, ok := held.locate(wanted)
			if !ok || i > 0 && c.jumpsInto(function, in.address) {
				break
			}
			entry = (Point{Address: in.address, StackBytes: stack, Stepped: !in.emulated, moved: moved})
			if in.emulated {
				break
			}
		}
		stack += in.grows
		if !in.plain || stack > maxStack {
			break
		}
		held.apply(in)
	}
	return entry
}

// First returns a function's first instruction without reading the rest, if that is safe to probe.
func (c *Code) First(function uint64) Point {
	if p := c.first(function); p.hazard == nil {
		return p
	}
	return c.Entry(function, 0, 0)
}

func (c *Code) first(function uint64) Point {
	_, size := c.file.Extent(function)
	code := make([]byte, min(16, size))
	var in instruction
	if size > 0 && c.file.ReadAddress(code, function) == nil {
		in, _ = c.decode(code, function) // What is not known is stepped.
	}
	return Point{Address: function, Stepped: !in.emulated, hazard: c.hazardOf(in)}
}

func (c *Code) hazardOf(in instruction) error {
	switch {
	case in.vector:
		return errVector
	case in.calls && c.file.AllowsShadowStack():
		return errCall
	}
	return nil
}

// jumpsInto reports whether the code up to last may run other than from the entry.
func (c *Code) jumpsInto(function, last uint64) bool {
	reached, err := c.reach(function)
	return err != nil || slices.ContainsFunc(reached, func(in instruction) bool { return in.target > function && in.target <= last })
}

// CallBefore returns the call instruction that returns to an address. It must not be
// probed in a process that has a shadow stack.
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
