package unwind

import (
	"bytes"

	"golang.org/x/arch/x86/x86asm"

	"github.com/ebpfprof/ebpfprof/internal/binary/cfi"
)

// This file makes plans for amd64 code without tables, such as musl, lld's PLT,
// the C startup files and V8's builtins. It follows the instructions forwards
// to a return, and so needs to know neither where the function starts nor what
// it has done so far.

// maxDecoded is how many instructions are decoded for one address.
const maxDecoded = 2048

const (
	maxInstructionBytes = 15
	// endBranch is endbr64, which x86asm does not know.
	endBranch = "\xf3\x0f\x1e\xfa"
	// framePointerExpression is DW_OP_breg6 0, the value of rbp.
	framePointerExpression = "\x76\x00"
)

func decodeInstruction(code []byte) (x86asm.Inst, bool) {
	if bytes.HasPrefix(code, []byte(endBranch)) {
		return x86asm.Inst{Op: x86asm.NOP, Len: len(endBranch)}, true
	}
	// The decoder can index past the end of a cut instruction.
	var padded [2 * maxInstructionBytes]byte
	copy(padded[:], code)
	inst, err := x86asm.Decode(padded[:], 64)
	return inst, err == nil && inst.Op != 0 && inst.Len <= len(code)
}

func endsInAMD64Call(code []byte) bool {
	for length := 2; length <= len(code); length++ {
		if tail := code[len(code)-length:]; tail[0] == 0xe8 || tail[0] == 0xff {
			if inst, ok := decodeInstruction(tail); ok && inst.Op == x86asm.CALL && inst.Len == length {
				return true
			}
		}
	}
	return false
}

func straightAMD64Run(code []byte) int {
	for n := 0; ; {
		inst, ok := decodeInstruction(code[n:])
		if !ok {
			return n
		}
		n += inst.Len
		if inst.Op == x86asm.JMP || inst.Op == x86asm.RET || isTrap(inst.Op) {
			return n
		}
	}
}

func isTrap(op x86asm.Op) bool { return op == x86asm.HLT || op == x86asm.UD2 || op == x86asm.INT }

// value is the starting value of a register plus an offset, or the word that is
// stored there. The zero value is unknown.
type value struct {
	known, loaded bool
	base          uint8
	offset        int64
}

func (v value) plus(n int64) value {
	if !v.known || v.loaded {
		return value{}
	}
	v.offset += n
	return v
}

// path is the state along one way through the code.
type path struct {
	pc     uint64
	sp, fp value
	// pushedFP is what the path itself stored at pushedAt, on pushing rbp.
	pushedFP, pushedAt value
	// callSP is the highest stack pointer at which the path was in a call.
	callSP value
	// The link register of arm64, and what the path itself stored of it.
	lr, pushedLR, pushedLRAt value
	// scratch stands for the registers that are not followed.
	scratch value
}

type outcome uint8

const (
	goesOn outcome = iota
	deadEnd
	returns
	// mayReturn is a jump through a register: a tail call, or a switch.
	mayReturn
)

func decodeAMD64(o *object, next uint64, exact bool) plan {
	start := path{pc: next, sp: value{known: true, base: amd64SP}, fp: value{known: true, base: amd64FP}}
	if !exact {
		start.callSP = start.sp
	}
	if p, ok := lazyPLTPlan(o, next); ok && exact {
		return p
	}
	var code [maxInstructionBytes]byte
	return searchPaths(start, func(s *path) (outcome, uint64) {
		inst, ok := decodeInstruction(o.code(code[:], s.pc))
		if !ok {
			return deadEnd, 0
		}
		return s.step(&inst)
	}, (*path).plan)
}

// searchPaths follows every branch until a return gives a plan that is sure.
func searchPaths(start path, step func(*path) (outcome, uint64), describe func(*path, outcome) (plan, bool)) plan {
	best := plan{kind: planGuess}
	seen := map[uint64]bool{}
	for pending := []path{start}; len(pending) > 0 && len(seen) < maxDecoded; {
		s := &pending[len(pending)-1]
		result, branch := deadEnd, uint64(0)
		if !seen[s.pc] {
			seen[s.pc] = true
			result, branch = step(s)
		}
		if result == returns || result == mayReturn {
			if p, ok := describe(s, result); ok && !p.unsure {
				return p
			} else if ok && best.kind == planGuess {
				best = p
			}
		}
		if result != goesOn {
			pending = pending[:len(pending)-1]
		} else if branch != 0 {
			// Forward branches go first, because they tend to lead to the exit.
			other := *s
			other.pc = branch
			if branch < s.pc {
				other.pc, s.pc = s.pc, branch
			}
			pending = append(pending, other)
		}
	}
	return best
}

// lazyPLTPlan covers the stubs that push arguments for the dynamic loader, which
// pops them itself. An entry pushes one word and jumps to the first, which
// pushes another.
func lazyPLTPlan(o *object, address uint64) (plan, bool) {
	const entrySize = 16
	s, _ := o.file.CodeSection(address)
	if s.Name != ".plt" {
		return plan{}, false
	}
	p := o.arch.atEntry
	p.kind = planDecoded
	into := (address - s.Address) % entrySize
	if address-s.Address < entrySize {
		p.cfa.Offset += 8
	}
	var buffer [entrySize]byte
	for code := o.code(buffer[:into], address-into); len(code) > 0; {
		inst, ok := decodeInstruction(code)
		if !ok {
			return plan{}, false
		}
		code = code[inst.Len:]
		if inst.Op == x86asm.PUSH {
			p.cfa.Offset += 8
		}
	}
	return p, true
}

// plan describes a path that has come to a return.
func (s *path) plan(result outcome) (plan, bool) {
	cfa := s.sp.plus(8)
	if !cfa.known || cfa.offset < 8 {
		return plan{}, false
	}
	p := plan{kind: planDecoded, cfa: fromRegister(cfa.base, cfa.offset), ret: atOffset(-8)}
	// A path that runs on after a call that never returns enters the next
	// function, and then seems to return with the stack as it was at the call.
	p.unsure = result == mayReturn || s.callSP.known && s.callSP.base == cfa.base && s.callSP.offset >= s.sp.offset
	fp := cfi.Location{How: cfi.Undefined}
	switch {
	case s.fp == value{known: true, base: amd64FP}:
		fp = cfi.Location{}
	case s.fp.loaded && s.fp.base == cfa.base:
		fp = atOffset(s.fp.offset - cfa.offset)
	case s.fp == value{known: true, loaded: true, base: amd64FP}:
		// V8's tail calls load rbp through itself, and move rsp by a constant.
		fp = cfi.Location{How: cfi.AtExpression, Expression: framePointerExpression}
	}
	if fp.How != cfi.Same {
		p.saved = []savedRegister{{amd64FP, fp}}
	}
	return p, true
}

// step applies one instruction. branch is the other way on, or 0.
func (s *path) step(inst *x86asm.Inst) (result outcome, branch uint64) {
	s.pc += uint64(inst.Len)
	distance, relative := inst.Args[0].(x86asm.Rel)
	switch {
	case inst.Op == x86asm.RET:
		return returns, 0
	case isTrap(inst.Op):
		return deadEnd, 0
	case inst.Op == x86asm.CALL:
		if !s.callSP.known || s.callSP.base != s.sp.base || s.callSP.offset < s.sp.offset {
			s.callSP = s.sp
		}
	case inst.Op == x86asm.JMP && relative:
		s.pc += uint64(distance)
	case inst.Op == x86asm.JMP:
		if slot, ok := inst.Args[0].(x86asm.Mem); ok && slot.Base == x86asm.RIP {
			return returns, 0
		}
		return mayReturn, 0
	case relative:
		return goesOn, s.pc + uint64(distance)
	default:
		s.move(inst)
	}
	return goesOn, 0
}

// move applies an instruction's effect on the stack and frame pointers.
func (s *path) move(inst *x86asm.Inst) {
	target := s.register(inst.Args[0])
	switch inst.Op {
	case x86asm.PUSH, x86asm.PUSHFQ:
		s.sp = s.sp.plus(-8)
		if target == &s.fp {
			s.pushedFP, s.pushedAt = s.fp, s.sp
		}
	case x86asm.LEAVE:
		s.sp, s.fp = s.fp.plus(8), s.load(s.fp)
	case x86asm.POP, x86asm.POPFQ:
		popped := s.load(s.sp)
		s.sp = s.sp.plus(8)
		if target != nil {
			*target = popped
		}
	case x86asm.CMP, x86asm.TEST, x86asm.BT:
	default:
		if target != nil {
			*target = s.result(inst, *target)
		}
	}
}

func (s *path) result(inst *x86asm.Inst, old value) value {
	if inst.DataSize != 64 {
		return value{}
	}
	switch source := inst.Args[1].(type) {
	case x86asm.Imm:
		if inst.Op == x86asm.ADD {
			return old.plus(int64(source))
		}
		if inst.Op == x86asm.SUB {
			return old.plus(-int64(source))
		}
	case x86asm.Reg:
		if from := s.register(source); from != nil && inst.Op == x86asm.MOV {
			return *from
		}
	case x86asm.Mem:
		if base := s.register(source.Base); base != nil && source.Index == 0 {
			address := base.plus(int64(int32(source.Disp)))
			if inst.Op == x86asm.LEA {
				return address
			}
			if inst.Op == x86asm.MOV {
				return s.load(address)
			}
		}
	}
	return value{}
}

func (s *path) load(address value) value {
	address = address.plus(0)
	if address.known && address == s.pushedAt {
		return s.pushedFP
	}
	address.loaded = address.known
	return address
}

func (s *path) register(arg x86asm.Arg) *value {
	switch arg {
	case x86asm.RSP, x86asm.ESP:
		return &s.sp
	case x86asm.RBP, x86asm.EBP, x86asm.BP, x86asm.BPB:
		return &s.fp
	}
	return nil
}
