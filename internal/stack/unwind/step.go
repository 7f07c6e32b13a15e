package unwind

import (
	"debug/elf"
	"errors"

	"github.com/ebpfprof/ebpfprof/internal/binary/cfi"
)

// maxFrameBytes is the largest frame that a bare frame pointer is trusted for.
const maxFrameBytes = 8 << 20

// stepper applies one plan to one set of registers. It is a cfi.Thread.
type stepper struct {
	arch      *architecture
	memory    Memory
	from      *Registers
	evaluator cfi.Evaluator
}

// Register implements cfi.Thread.
func (s *stepper) Register(number uint64) (uint64, bool) {
	if number == amd64PC && s.arch.machine == elf.EM_X86_64 {
		return s.from.PC, true
	}
	return s.from.get(uint8(min(number, cfi.Columns)))
}

// Word implements cfi.Thread.
func (s *stepper) Word(address uint64) (uint64, bool) { return s.memory.Word(address) }

// step sets the caller's registers, and returns the CFA.
func (s *stepper) step(arch *architecture, memory Memory, p *plan, current, caller *position) (uint64, End) {
	s.arch, s.memory, s.from = arch, memory, &current.registers
	cfa, end := s.frameAddress(p)
	if end != Complete {
		return 0, end
	}
	to := &caller.registers
	to.PC, end = s.value(p.ret, cfa)
	if end != Complete {
		return 0, end
	}
	sp, spKnown := s.from.get(arch.sp)
	if spKnown && cfa == sp && to.PC == s.from.PC {
		return 0, BadUnwindInfo
	}
	caller.exact = p.interrupted
	to.Values, to.Known = s.from.Values, s.from.Known&arch.calleeSaved
	to.Set(int(arch.sp), cfa)
	for i := range p.saved {
		saved := &p.saved[i]
		value, end := s.value(saved.Location, cfa)
		switch {
		case end == Complete:
			to.Set(int(saved.number), value)
		case current.exact && saved.How == cfi.AtOffset && cfa+uint64(saved.Offset) < sp:
			// The epilogue has popped it, and the tables do not bother to say so.
		default:
			to.Known &^= 1 << saved.number
		}
	}
	return cfa, Complete
}

func (s *stepper) frameAddress(p *plan) (uint64, End) {
	cfa, end := s.value(p.cfa, 0)
	if end == UnknownRegister && p.cfa.Register == s.arch.sp && s.arch.machine == elf.EM_AARCH64 {
		// A step by frame pointer loses the stack pointer. But the frame pointer
		// points at where this function saved its caller's.
		if saved := p.location(s.arch.fp); saved.How == cfi.AtOffset {
			return s.value(fromRegister(s.arch.fp, -saved.Offset), 0)
		}
	}
	return cfa, end
}

func (s *stepper) value(l cfi.Location, cfa uint64) (uint64, End) {
	var value uint64
	switch l.How {
	case cfi.AtOffset, cfi.IsOffset:
		value = cfa + uint64(l.Offset)
	case cfi.IsRegister:
		base, known := s.from.get(l.Register)
		if !known {
			return 0, UnknownRegister
		}
		value = base + uint64(l.Offset)
	case cfi.AtExpression, cfi.IsExpression:
		var err error
		switch value, err = s.evaluator.Evaluate(l.Expression, cfa, s); {
		case errors.Is(err, cfi.ErrNoMemory):
			return 0, StackNotCopied
		case errors.Is(err, cfi.ErrNoRegister):
			return 0, UnknownRegister
		case err != nil:
			return 0, BadUnwindInfo
		}
	default:
		return 0, UnknownRegister
	}
	if l.How == cfi.AtOffset || l.How == cfi.AtExpression {
		var ok bool
		if value, ok = s.memory.Word(value); !ok {
			return 0, StackNotCopied
		}
	}
	return value, Complete
}
