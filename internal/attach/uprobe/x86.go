package uprobe

import (
	"bytes"
	"errors"

	"golang.org/x/arch/x86/x86asm"
)

var errUnknownInstruction = errors.New("unknown instruction")

func decodeX86(code []byte, address uint64) (instruction, error) {
	out := instruction{address: address}
	if bytes.HasPrefix(code, []byte{0xf3, 0x0f, 0x1e, 0xfa}) { // endbr64
		out.length, out.plain = 4, true
		return out, nil
	}
	// Segment and address size prefixes may come first.
	if rest := bytes.TrimLeft(code, "\x26\x2e\x36\x3e\x64\x65\x67"); len(rest) > 0 && (rest[0] == 0xc4 || rest[0] == 0xc5 || rest[0] == 0x62) {
		length := vectorLength(rest)
		out.vector, out.plain = true, true
		if length > uint64(len(rest)) {
			return out, errUnknownInstruction
		}
		out.length = uint64(len(code)-len(rest)) + length
		return out, nil
	}
	in, err := x86asm.Decode(code, 64)
	if err != nil || in.Op == 0 {
		return out, errUnknownInstruction
	}
	out.length = uint64(in.Len)
	next := address + out.length
	relative, direct := in.Args[0].(x86asm.Rel)

	switch in.Op {
	case x86asm.RET:
		out.returns = true
	case x86asm.CALL:
		out.calls, out.emulated = true, code[0] == 0xe8
		if direct {
			out.callee = next + uint64(relative)
		}
	case x86asm.PUSH:
		out.emulated = code[0]&0xf8 == 0x50 || code[0] == 0x41 && code[1]&0xf8 == 0x50
	case x86asm.NOP:
		out.plain, out.emulated = true, code[0] == 0x90
	case x86asm.TEST, x86asm.CMP:
		out.plain = true
	case x86asm.MOV, x86asm.MOVZX, x86asm.LEA, x86asm.XOR, x86asm.AND, x86asm.ADD, x86asm.SUB, x86asm.SHR, x86asm.SHL, x86asm.SAR, x86asm.OR, x86asm.MOVSXD:
		if size, ok := in.Args[1].(x86asm.Imm); ok && in.Op == x86asm.SUB && in.Args[0] == x86asm.RSP {
			out.plain, out.grows = size > 0 && size%8 == 0, uint64(size)
		} else {
			out.clobbers, out.plain = clobbered(in.Args[0])
		}
		out.takes, out.loads = addressesOf(in, next)
		if in.Op == x86asm.MOV && in.DataSize == 64 {
			out.copies, _ = clobbered(in.Args[1])
		}
	default:
		out.jumps = in.Op == x86asm.JMP
		if memory, ok := in.Args[0].(x86asm.Mem); ok && in.Op == x86asm.JMP && memory.Base == x86asm.RIP {
			out.slot = next + uint64(int32(memory.Disp))
		} else if direct {
			out.target = next + uint64(relative)
			out.emulated = code[0] == 0xeb || code[0] == 0xe9 || code[0]&0xf0 == 0x70 || code[0] == 0x0f && code[1]&0xf0 == 0x80
		}
	}
	return out, nil
}

// addressesOf returns the constant address that an instruction takes, or loads from.
func addressesOf(in x86asm.Inst, next uint64) (takes, loads uint64) {
	if constant, ok := in.Args[1].(x86asm.Imm); ok && in.Op == x86asm.MOV {
		return uint64(constant), 0
	}
	memory, ok := in.Args[1].(x86asm.Mem)
	switch address := next + uint64(int32(memory.Disp)); {
	case !ok || memory.Base != x86asm.RIP:
	case in.Op == x86asm.LEA:
		return address, 0
	case in.Op == x86asm.MOV:
		return 0, address
	}
	return 0, 0
}

// clobbered returns which argument a destination is, and false unless it is an
// argument or a scratch register.
func clobbered(destination x86asm.Arg) (uint8, bool) {
	switch destination {
	case x86asm.RDI, x86asm.EDI:
		return 1 << 0, true
	case x86asm.RSI, x86asm.ESI:
		return 1 << 1, true
	case x86asm.RDX, x86asm.EDX:
		return 1 << 2, true
	case x86asm.RCX, x86asm.ECX:
		return 1 << 3, true
	case x86asm.R8, x86asm.R8L:
		return 1 << 4, true
	case x86asm.R9, x86asm.R9L:
		return 1 << 5, true
	case x86asm.RAX, x86asm.EAX, x86asm.R10, x86asm.R10L, x86asm.R11, x86asm.R11L:
		return 0, true
	}
	return 0, false
}

// vectorLength measures a VEX or EVEX instruction, which x86asm mostly cannot.
// None of them jumps. One that it does not know gets more than any length.
func vectorLength(code []byte) uint64 {
	const unknown = ^uint64(0)
	var b [15]byte
	copy(b[:], code)
	prefix, table := uint64(2), byte(1)
	switch b[0] {
	case 0xc4:
		prefix, table = 3, b[1]&0x1f
	case 0x62:
		prefix, table = 4, b[1]&0x07
	}
	if table < 1 || table > 3 {
		return unknown
	}
	opcode, modrm, sib := b[prefix], b[prefix+1], b[prefix+2]
	if table == 1 && opcode == 0x77 { // vzeroupper and vzeroall have no operands.
		return prefix + 1
	}

	length := prefix + 2
	mode, base := modrm>>6, modrm&7
	if mode != 3 && base == 4 {
		length++
		base = sib & 7
	}
	if mode == 1 {
		length++
	} else if mode == 2 || mode == 0 && base == 5 {
		length += 4
	}
	if table == 3 || table == 1 && (opcode&0xfc == 0x70 || opcode == 0xc2 || opcode >= 0xc4 && opcode <= 0xc6) {
		length++ // An immediate byte.
	}
	return length
}
