package cfi

import (
	"errors"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
)

const (
	maxExpressionSteps = 1024
	maxExpressionStack = 32
)

// Why an expression has no value, besides ErrCorrupt.
var (
	ErrNoRegister = errors.New("register is not known")
	ErrNoMemory   = errors.New("memory is not available")
)

// Thread is the state that an expression can read.
type Thread interface {
	Register(number uint64) (uint64, bool)
	Word(address uint64) (uint64, bool)
}

// Evaluator runs DWARF expressions. The zero value is ready, and reusing it
// avoids allocation.
type Evaluator struct {
	code  [maxExpressionBytes]byte
	c     cursor.Cursor
	stack [maxExpressionStack]uint64
	depth int
}

// Evaluate returns the value of an expression, whose stack starts with cfa.
func (e *Evaluator) Evaluate(expression string, cfa uint64, thread Thread) (uint64, error) {
	e.c, e.depth = cursor.Over(e.code[:copy(e.code[:], expression)]), 0
	e.push(cfa)
	for steps := 0; e.c.Before(e.c.Size()); steps++ {
		if steps == maxExpressionSteps {
			return 0, ErrCorrupt
		}
		e.step(e.c.U8(), thread)
	}
	result := e.pop()
	return result, e.c.Err()
}

func (e *Evaluator) push(value uint64) {
	if e.depth == len(e.stack) {
		e.c.Fail(ErrCorrupt)
		return
	}
	e.stack[e.depth] = value
	e.depth++
}

func (e *Evaluator) pick(n int) uint64 {
	if n >= e.depth {
		e.c.Fail(ErrCorrupt)
		return 0
	}
	return e.stack[e.depth-1-n]
}

func (e *Evaluator) pop() uint64 {
	value := e.pick(0)
	e.depth = max(e.depth-1, 0)
	return value
}

func (e *Evaluator) register(thread Thread, number uint64) {
	value, ok := thread.Register(number)
	if !ok {
		e.c.Fail(ErrNoRegister)
	}
	e.push(value + uint64(e.c.SLEB()))
}

func (e *Evaluator) load(thread Thread, size uint8) {
	value, ok := thread.Word(e.pop())
	if !ok {
		e.c.Fail(ErrNoMemory)
	}
	e.push(value & (1<<(8*uint(size)) - 1))
}

// step runs one operation. The comments give its name after DW_OP_.
func (e *Evaluator) step(op uint8, thread Thread) {
	c := &e.c
	switch {
	case op >= 0x30 && op <= 0x4f: // lit0 to lit31
		e.push(uint64(op - 0x30))
		return
	case op >= 0x70 && op <= 0x8f: // breg0 to breg31
		e.register(thread, uint64(op-0x70))
		return
	case op >= 0x08 && op <= 0x0f: // const1u, const1s, ... const8s
		size := uint64(1) << ((op - 0x08) / 2)
		value := c.Uint(size)
		if spare := 64 - 8*size; op&1 != 0 {
			value = uint64(int64(value<<spare) >> spare)
		}
		e.push(value)
		return
	}
	switch op {
	case 0x06: // deref
		e.load(thread, 8)
	case 0x94: // deref_size
		e.load(thread, c.U8())
	case 0x92: // bregx
		e.register(thread, c.ULEB())
	case 0x10: // constu
		e.push(c.ULEB())
	case 0x11: // consts
		e.push(uint64(c.SLEB()))
	case 0x12: // dup
		e.push(e.pick(0))
	case 0x13: // drop
		e.pop()
	case 0x14: // over
		e.push(e.pick(1))
	case 0x15: // pick
		e.push(e.pick(int(c.U8())))
	case 0x16: // swap
		first, second := e.pop(), e.pop()
		e.push(first)
		e.push(second)
	case 0x17: // rot
		first, second, third := e.pop(), e.pop(), e.pop()
		e.push(first)
		e.push(third)
		e.push(second)
	case 0x19: // abs
		value := int64(e.pop())
		e.push(uint64(max(value, -value)))
	case 0x1f: // neg
		e.push(-e.pop())
	case 0x20: // not
		e.push(^e.pop())
	case 0x23: // plus_uconst
		e.push(e.pop() + c.ULEB())
	case 0x28, 0x2f: // bra, skip
		if distance := int16(c.U16()); op == 0x2f || e.pop() != 0 {
			c.MoveTo(c.Pos() + uint64(distance))
		}
	case 0x96: // nop
	default:
		right, left := e.pop(), e.pop()
		value, ok := binaryOperation(op, left, right)
		if !ok {
			c.Fail(ErrCorrupt)
		}
		e.push(value)
	}
}

func binaryOperation(op uint8, a, b uint64) (uint64, bool) {
	var truth bool
	switch op {
	case 0x1a: // and
		return a & b, true
	case 0x1b, 0x1d: // div, mod
		if b == 0 {
			return 0, false
		}
		if op == 0x1d {
			return a % b, true
		}
		return uint64(int64(a) / int64(b)), true
	case 0x1c: // minus
		return a - b, true
	case 0x1e: // mul
		return a * b, true
	case 0x21: // or
		return a | b, true
	case 0x22: // plus
		return a + b, true
	case 0x24: // shl
		return a << b, true
	case 0x25: // shr
		return a >> b, true
	case 0x26: // shra
		return uint64(int64(a) >> b), true
	case 0x27: // xor
		return a ^ b, true
	case 0x29: // eq
		truth = a == b
	case 0x2a: // ge
		truth = int64(a) >= int64(b)
	case 0x2b: // gt
		truth = int64(a) > int64(b)
	case 0x2c: // le
		truth = int64(a) <= int64(b)
	case 0x2d: // lt
		truth = int64(a) < int64(b)
	case 0x2e: // ne
		truth = a != b
	default:
		return 0, false
	}
	if truth {
		return 1, true
	}
	return 0, true
}
