package usdt

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxDescriptors bounds the text of one probe's arguments.
const maxDescriptors = 512

// Register is the position of a 64-bit word in the kernel's struct pt_regs.
type Register uint8

// NoRegister counts as 0.
const NoRegister Register = 0xff

// Argument says how to find a value when its probe fires. It is the sum
// Constant + Base + Index<<Scale or, if InMemory, what is at that address.
type Argument struct {
	Constant    int64
	Base, Index Register
	Scale       uint8
	InMemory    bool
	// The value is Bytes bytes, from bit Shift up.
	Shift, Bytes uint8
	Signed       bool
}

var errOperand = errors.New("not a general register, a number, or memory that those address")

// ParseArguments decodes the first count of a probe's descriptors, which are in
// the assembler's syntax, as in "8@%rdi -4@16(%rsp)".
func ParseArguments(machine elf.Machine, text string, count int) ([]Argument, error) {
	if len(text) > maxDescriptors {
		return nil, fmt.Errorf("its arguments take more than %d bytes", maxDescriptors)
	}
	descriptors := split(text)
	if len(descriptors) < count {
		return nil, fmt.Errorf("it has %d arguments, and needs %d", len(descriptors), count)
	}
	arguments := make([]Argument, count)
	for i := range arguments {
		if err := arguments[i].parse(machine, descriptors[i]); err != nil {
			return nil, fmt.Errorf("decode argument %q: %w", descriptors[i], err)
		}
	}
	return arguments, nil
}

// split parts descriptors at the spaces that are outside brackets, and drops the rest.
func split(text string) (descriptors []string) {
	open := false
	for field := range strings.FieldsSeq(text) {
		if open {
			descriptors[len(descriptors)-1] += field
		} else {
			descriptors = append(descriptors, field)
		}
		open = (open || strings.ContainsAny(field, "([")) && !strings.ContainsAny(field, ")]")
	}
	return descriptors
}

func (a *Argument) parse(machine elf.Machine, descriptor string) error {
	*a = Argument{Base: NoRegister, Index: NoRegister, Bytes: 8}
	operand := descriptor
	if size, rest, sized := strings.Cut(descriptor, "@"); sized {
		size, a.Signed = strings.CutPrefix(size, "-")
		if !slices.Contains([]string{"1", "2", "4", "8"}, size) {
			return errors.New("not an integer of 1, 2, 4 or 8 bytes")
		}
		a.Bytes, operand = size[0]-'0', rest
	}
	var ok bool
	switch machine {
	case elf.EM_X86_64:
		ok = a.parseX86(operand)
	case elf.EM_AARCH64:
		ok = a.parseARM64(operand)
	default:
		return fmt.Errorf("%v is not supported", machine)
	}
	if !ok {
		return errOperand
	}
	return nil
}

func (a *Argument) parseConstant(text string) bool {
	if unsigned, err := strconv.ParseUint(text, 0, 64); err == nil {
		a.Constant = int64(unsigned)
		return true
	}
	var err error
	a.Constant, err = strconv.ParseInt(text, 0, 64)
	return err == nil
}

// narrow limits the value to a register of the given width, whose upper bits hold anything.
func (a *Argument) narrow(width uint8) { a.Bytes = min(a.Bytes, width) }

// parseX86 takes $number, %register and offset(%base,%index,scale).
func (a *Argument) parseX86(operand string) bool {
	if number, ok := strings.CutPrefix(operand, "$"); ok {
		return a.parseConstant(number)
	}
	offset, address, inMemory := strings.Cut(operand, "(")
	var width uint8
	if !inMemory {
		a.Base, width, a.Shift = x86Register(operand)
		a.narrow(width)
		return width != 0
	}
	a.InMemory = true
	address, closed := strings.CutSuffix(address, ")")
	parts := strings.Split(address, ",")
	if !closed || address == "" || len(parts) > 3 || offset != "" && !a.parseConstant(offset) {
		return false
	}
	if parts[0] != "" {
		a.Base, width, _ = x86Register(parts[0])
		if width != 8 {
			return false
		}
	}
	if len(parts) > 1 {
		a.Index, width, _ = x86Register(parts[1])
		if width != 8 {
			return false
		}
	}
	if len(parts) > 2 {
		scale := slices.Index([]string{"1", "2", "4", "8"}, parts[2])
		a.Scale = uint8(scale)
		return scale >= 0
	}
	return true
}

// x86Register returns a width of 0 for what is no general register. That includes
// %rip, whose offsets are symbols that the file need not have.
func x86Register(name string) (r Register, width, shift uint8) {
	// In the order of pt_regs, each by its names for 8, 4, 2 and 1 bytes and for its second byte.
	for word, names := range [...]string{
		"r15 r15d r15w r15b", "r14 r14d r14w r14b", "r13 r13d r13w r13b", "r12 r12d r12w r12b",
		"rbp ebp bp bpl", "rbx ebx bx bl bh",
		"r11 r11d r11w r11b", "r10 r10d r10w r10b", "r9 r9d r9w r9b", "r8 r8d r8w r8b",
		"rax eax ax al ah", "rcx ecx cx cl ch", "rdx edx dx dl dh", "rsi esi si sil", "rdi edi di dil",
		19: "rsp esp sp spl",
	} {
		for i, known := range strings.Fields(names) {
			if name == "%"+known {
				return Register(word), uint8(max(8>>i, 1)), uint8(i / 4 * 8)
			}
		}
	}
	return NoRegister, 0, 0
}

// parseARM64 takes a number, a register, [base], [base,offset] and [base,index,lsl shift].
func (a *Argument) parseARM64(operand string) bool {
	operand = strings.ReplaceAll(operand, "#", "")
	address, inMemory := strings.CutPrefix(operand, "[")
	var width uint8
	if !inMemory {
		a.Base, width = arm64Register(operand)
		if width == 0 {
			return a.parseConstant(operand)
		}
		a.narrow(width)
		return true
	}
	a.InMemory = true
	address, closed := strings.CutSuffix(address, "]")
	parts := strings.Split(address, ",")
	a.Base, width = arm64Register(parts[0])
	if !closed || width != 8 || len(parts) > 3 {
		return false
	}
	if len(parts) == 1 {
		return true
	}
	a.Index, width = arm64Register(parts[1])
	if width != 8 {
		return width == 0 && len(parts) == 2 && a.parseConstant(parts[1])
	}
	if len(parts) == 3 {
		scale := slices.Index([]string{"lsl0", "lsl1", "lsl2", "lsl3"}, parts[2])
		a.Scale = uint8(scale)
		return scale >= 0
	}
	return true
}

// arm64Register returns a width of 0 for what is no general register.
func arm64Register(name string) (r Register, width uint8) {
	const stackPointer = 31
	switch name {
	case "sp":
		return stackPointer, 8
	case "xzr", "wzr":
		return NoRegister, 8
	}
	for prefix, width := range map[string]uint8{"x": 8, "w": 4} {
		digits, ok := strings.CutPrefix(name, prefix)
		if number, err := strconv.ParseUint(digits, 10, 8); ok && err == nil && number < stackPointer {
			return Register(number), width
		}
	}
	return NoRegister, 0
}
