package cfi

const (
	// Columns is how many registers are followed. That covers the general ones
	// and the return address on amd64 and arm64.
	Columns = 32
	// maxRemembered bounds the nesting of DW_CFA_remember_state.
	maxRemembered = 32
	// maxExpressionBytes bounds one DWARF expression.
	maxExpressionBytes = 256
)

// How says where a value comes from.
type How uint8

// The ways to find the CFA, or a register's value in the caller.
const (
	Same         How = iota // It has not changed.
	Undefined               // It is lost.
	AtOffset                // It is stored at CFA + Offset.
	IsOffset                // It is CFA + Offset.
	IsRegister              // It is Register + Offset.
	AtExpression            // It is stored where Expression points.
	IsExpression            // It is the result of Expression.
)

// Location is the rule for one value.
type Location struct {
	How        How
	Register   uint8
	Offset     int64
	Expression string
}

// Row holds the rules at one address.
type Row struct {
	// CFA is the stack pointer before the call to this function.
	CFA       Location
	Registers [Columns]Location
	// Return is the column of the return address.
	Return uint8
	// Signal means that the caller was interrupted, and did not make a call.
	Signal bool
}

// Instructions, DW_CFA_*. The first three hold an operand in their low six bits.
const (
	opAdvance          = 0x40
	opOffset           = 0x80
	opRestore          = 0xc0
	opNop              = 0x00
	opSetLocation      = 0x01
	opAdvance1         = 0x02
	opAdvance2         = 0x03
	opAdvance4         = 0x04
	opOffsetExtended   = 0x05
	opRestoreExtended  = 0x06
	opUndefined        = 0x07
	opSameValue        = 0x08
	opRegister         = 0x09
	opRememberState    = 0x0a
	opRestoreState     = 0x0b
	opCFA              = 0x0c
	opCFARegister      = 0x0d
	opCFAOffset        = 0x0e
	opCFAExpression    = 0x0f
	opExpression       = 0x10
	opOffsetSigned     = 0x11
	opCFASigned        = 0x12
	opCFAOffsetSigned  = 0x13
	opValueOffset      = 0x14
	opValueSigned      = 0x15
	opValueExpression  = 0x16
	opSignReturnWithPC = 0x2c
	opSignReturn       = 0x2d
	opArgumentsSize    = 0x2e
	opOffsetNegative   = 0x2f
)

// machine runs call frame instructions until it passes target.
type machine struct {
	table            *Table
	cie              *commonEntry
	row              *Row
	initial          [Columns]Location
	remembered       []Row
	location, target uint64
}

func (m *machine) run(program span) bool {
	c := m.table.frames
	for c.Restart(program.from); c.Before(program.to) && m.location <= m.target; {
		if !m.table.effort.Spend(1) {
			return false
		}
		op := c.U8()
		switch operand := uint64(op & 0x3f); op & 0xc0 {
		case opAdvance:
			m.location += operand * m.cie.codeAlign
		case opOffset:
			m.set(operand, m.factored(AtOffset, int64(c.ULEB())))
		case opRestore:
			m.restore(operand)
		default:
			m.extended(op)
		}
	}
	return c.Err() == nil && c.Pos() <= program.to
}

func (m *machine) extended(op uint8) {
	c, cfa := m.table.frames, &m.row.CFA
	switch op {
	case opNop, opSignReturn, opSignReturnWithPC: // Signatures are stripped whether announced or not.
	case opArgumentsSize:
		c.ULEB()
	case opSetLocation:
		m.location = readPointer(c, m.cie.encoding, m.table.address)
	case opAdvance1, opAdvance2, opAdvance4:
		m.location += c.Uint(1<<(op-opAdvance1)) * m.cie.codeAlign

	case opOffsetExtended:
		m.set(c.ULEB(), m.factored(AtOffset, int64(c.ULEB())))
	case opOffsetSigned:
		m.set(c.ULEB(), m.factored(AtOffset, c.SLEB()))
	case opOffsetNegative:
		m.set(c.ULEB(), m.factored(AtOffset, -int64(c.ULEB())))
	case opValueOffset:
		m.set(c.ULEB(), m.factored(IsOffset, int64(c.ULEB())))
	case opValueSigned:
		m.set(c.ULEB(), m.factored(IsOffset, c.SLEB()))
	case opRestoreExtended:
		m.restore(c.ULEB())
	case opUndefined:
		m.set(c.ULEB(), Location{How: Undefined})
	case opSameValue:
		m.set(c.ULEB(), Location{})
	case opRegister:
		m.set(c.ULEB(), inRegister(c.ULEB(), 0))
	case opExpression:
		m.set(c.ULEB(), m.expression(AtExpression))
	case opValueExpression:
		m.set(c.ULEB(), m.expression(IsExpression))

	case opCFA:
		*cfa = inRegister(c.ULEB(), int64(c.ULEB()))
	case opCFASigned:
		*cfa = inRegister(c.ULEB(), c.SLEB()*m.cie.dataAlign)
	case opCFARegister:
		*cfa = inRegister(c.ULEB(), cfa.Offset)
	case opCFAOffset:
		cfa.Offset = int64(c.ULEB())
	case opCFAOffsetSigned:
		cfa.Offset = c.SLEB() * m.cie.dataAlign
	case opCFAExpression:
		// Handwritten code goes back to a register and expects the offset to last.
		cfa.How, cfa.Expression = IsExpression, m.expression(IsExpression).Expression

	case opRememberState:
		if len(m.remembered) == maxRemembered {
			c.Fail(ErrCorrupt)
		}
		m.remembered = append(m.remembered, *m.row)
	case opRestoreState:
		last := len(m.remembered) - 1
		if last < 0 {
			c.Fail(ErrCorrupt)
			return
		}
		*m.row, m.remembered = m.remembered[last], m.remembered[:last]
	default:
		c.Fail(ErrCorrupt)
	}
}

// inRegister maps registers that are not followed to a number that is never known.
func inRegister(register uint64, offset int64) Location {
	return Location{How: IsRegister, Register: uint8(min(register, Columns)), Offset: offset}
}

func (m *machine) factored(how How, offset int64) Location {
	return Location{How: how, Offset: offset * m.cie.dataAlign}
}

func (m *machine) expression(how How) Location {
	c := m.table.frames
	size := c.ULEB()
	if size > maxExpressionBytes {
		c.Fail(ErrCorrupt)
	}
	return Location{How: how, Expression: string(c.Bytes(size))}
}

func (m *machine) set(column uint64, l Location) {
	if column < Columns {
		m.row.Registers[column] = l
	}
}

func (m *machine) restore(column uint64) {
	if column < Columns {
		m.row.Registers[column] = m.initial[column]
	}
}
