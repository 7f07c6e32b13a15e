package unwind

import (
	"encoding/binary"

	"github.com/ebpfprof/ebpfprof/internal/binary/arm64"
	"github.com/ebpfprof/ebpfprof/internal/binary/cfi"
)

// This file is decode.go for arm64, where code without tables is musl, the PLT and
// the vDSO. A frame pointer would not do there: a leaf function has no frame record,
// and no function has one during its prologue and epilogue.

// arm64Word returns the instruction at an address, or 0, which is undefined.
func arm64Word(o *object, address uint64) uint32 {
	var buffer [4]byte
	if code := o.code(buffer[:], address); len(code) == len(buffer) {
		return binary.LittleEndian.Uint32(code)
	}
	return 0
}

func decodeARM64(o *object, next uint64, exact bool) plan {
	if s, _ := o.file.CodeSection(next); exact && s.IsPLT() {
		return arm64PLTPlan(o, s.Address, next)
	}
	start := path{pc: next, sp: value{known: true, base: arm64SP}, fp: value{known: true, base: arm64FP}}
	if exact {
		start.lr = value{known: true, base: arm64LR}
	}
	return searchPaths(start, func(s *path) (outcome, uint64) { return s.stepARM64(arm64Word(o, s.pc)) }, (*path).planARM64)
}

// arm64PLTPlan knows that only the first stub, which calls the dynamic loader, uses the stack.
func arm64PLTPlan(o *object, first, address uint64) plan {
	const firstStubBytes, push = 32, 0xa9bf7bf0 // stp x16, x30, [sp, #-16]!
	p := o.arch.atEntry
	for at := first; at < address && address-first < firstStubBytes; at += 4 {
		if arm64Word(o, at) == push {
			p.cfa.Offset += 16
		}
	}
	return p
}

// planARM64 describes a path that has come to a return. One that has run on after a call
// that never returns has lost the link register, and so yields nothing.
func (s *path) planARM64(result outcome) (plan, bool) {
	cfa := s.sp.plus(0)
	if !cfa.known || cfa.offset < 0 {
		return plan{}, false
	}
	locate := func(v value, register uint8) cfi.Location {
		switch {
		case v == value{known: true, base: register}:
			return cfi.Location{}
		case v.loaded && v.base == cfa.base:
			return atOffset(v.offset - cfa.offset)
		}
		return cfi.Location{How: cfi.Undefined}
	}
	p := plan{kind: planDecoded, cfa: fromRegister(cfa.base, cfa.offset), ret: locate(s.lr, arm64LR), unsure: result == mayReturn}
	if p.ret.How == cfi.Same {
		p.ret = fromRegister(arm64LR, 0)
	}
	if fp := locate(s.fp, arm64FP); fp.How != cfi.Same {
		p.saved = []savedRegister{{arm64FP, fp}}
	}
	return p, p.ret.How != cfi.Undefined
}

// stepARM64 applies one instruction. branch is the other way on, or 0.
func (s *path) stepARM64(word uint32) (result outcome, branch uint64) {
	at := s.pc
	s.pc += 4
	switch {
	case word == 0xd65f03c0, word&^0x400 == 0xd65f0bff: // ret, retaa, retab
		return returns, 0
	case word&0xfebff000 == 0xd61f0000: // br, and ret through another register
		return mayReturn, 0
	case word>>16 == 0, word>>21 == 0x6a1: // udf, brk
		return deadEnd, 0
	case isARM64Call(word):
		s.lr = value{}
	case word>>26 == 0x05: // b
		s.pc = at + uint64(4*arm64.Signed(word, 0, 26))
	case word>>24 == 0x54, word&0x7e000000 == 0x34000000: // b.cond, cbz, cbnz
		return goesOn, at + uint64(4*arm64.Signed(word, 5, 19))
	case word&0x7e000000 == 0x36000000: // tbz, tbnz
		return goesOn, at + uint64(4*arm64.Signed(word, 5, 14))
	case word&0x0a000000 == 0x08000000:
		s.transferARM64(word)
	case word&0x1c000000 == 0x10000000, word&0x0e000000 == 0x0a000000:
		s.computeARM64(word)
	}
	return goesOn, 0
}

// arm64Register returns a scratch value for a register that is not followed. Number 31 is the
// stack pointer in some fields, and zero in the others.
func (s *path) arm64Register(number uint32, mayBeSP bool) *value {
	switch number &= 31; {
	case number == arm64FP:
		return &s.fp
	case number == arm64LR:
		return &s.lr
	case number == arm64SP && mayBeSP:
		return &s.sp
	}
	s.scratch = value{}
	return &s.scratch
}

// computeARM64 applies arithmetic. Only adding a constant leaves a value known.
func (s *path) computeARM64(word uint32) {
	var result value
	setsFlags := word>>29&1 != 0
	if word&0xbf800000 == 0x91000000 { // add, sub
		n := int64(word>>10&0xfff) << (word >> 22 & 1 * 12)
		if word>>30&1 != 0 {
			n = -n
		}
		result = s.arm64Register(word>>5, true).plus(n)
	}
	adds := word&0x1f800000 == 0x11000000 || word&0x1fe00000 == 0x0b200000
	masks := word&0x1f800000 == 0x12000000 && word>>29&3 != 3
	*s.arm64Register(word, adds && !setsFlags || masks) = result
}

// transferARM64 applies a load or a store.
func (s *path) transferARM64(word uint32) {
	vector, size, loads := word>>26&1 != 0, word>>30, word>>22&1 != 0
	registers := []uint32{word}
	// The mode is 1 to add the offset to the base afterwards, and 3 to do so before.
	var mode uint32
	var offset int64
	whole := size == 3 && word>>23&1 == 0
	switch {
	case word&0x3a000000 == 0x28000000: // ldp, stp
		scale := 2 + size>>1
		if vector {
			scale = 2 + size
		}
		registers, whole = append(registers, word>>10), size == 2
		mode, offset = word>>23&3, arm64.Signed(word, 15, 7)<<scale
	case word&0x3b200000 == 0x38000000: // ldr, str with a signed offset
		mode, offset = word>>10&3, arm64.Signed(word, 12, 9)
	case word&0x3b000000 == 0x39000000: // ldr, str with an unsigned one
		offset = int64(word>>10&0xfff) << size
	default:
		whole = false
	}
	base := s.arm64Register(word>>5, true)
	address := base.plus(offset)
	if mode == 1 {
		address = base.plus(0)
	}
	if mode&1 != 0 {
		*base = base.plus(offset)
	}
	if vector {
		return
	}
	if !whole {
		address = value{}
	}
	for _, number := range registers {
		switch r := s.arm64Register(number, false); {
		case loads && address.known && address == s.pushedLRAt:
			*r = s.pushedLR
		case loads:
			*r = s.load(address)
		case r == &s.fp:
			s.pushedFP, s.pushedAt = s.fp, address
		case r == &s.lr:
			s.pushedLR, s.pushedLRAt = s.lr, address
		}
		address = address.plus(8)
	}
}
