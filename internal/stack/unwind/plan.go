package unwind

import (
	"debug/elf"
	"encoding/binary"
	"errors"

	"github.com/ebpfprof/ebpfprof/internal/binary/cfi"
)

type planKind uint8

const (
	// planTable follows the plan's locations, which come from the file's tables.
	planTable planKind = iota
	// planDecoded follows locations that were worked out from the instructions,
	// and goes on as planGuess if they lead to no return address.
	planDecoded
	// planGuess tries the frame pointer.
	planGuess
	// planEnd is the entry of a thread.
	planEnd
	// planClone is just after the clone system call, where parent and child
	// differ only by its result. The locations are the parent's.
	planClone
	// planCorrupt has an entry in a table that cannot be decoded.
	planCorrupt
)

// plan says how to get from one address to the caller's registers.
type plan struct {
	kind planKind
	rule Rule

	cfa   cfi.Location
	ret   cfi.Location
	saved []savedRegister

	// afterCall marks a return address that a call instruction precedes.
	afterCall bool
	// uncalled marks a return address that was planted, so that the byte before
	// it belongs to some other function.
	uncalled bool
	// interrupted means that the caller was stopped at ret, not in a call.
	interrupted bool
	// unsure marks locations that the kernel must not follow unchecked.
	unsure bool
}

type savedRegister struct {
	number uint8
	cfi.Location
}

func atOffset(offset int64) cfi.Location { return cfi.Location{How: cfi.AtOffset, Offset: offset} }

func fromRegister(number uint8, offset int64) cfi.Location {
	return cfi.Location{How: cfi.IsRegister, Register: number, Offset: offset}
}

func (p *plan) hasNoTable() bool { return p.kind == planDecoded || p.kind == planGuess }

// location returns the rule for a register.
func (p *plan) location(number uint8) cfi.Location {
	for _, s := range p.saved {
		if s.number == number {
			return s.Location
		}
	}
	return cfi.Location{}
}

// appendKey appends bytes that are equal exactly when the plans are.
func (p *plan) appendKey(key []byte) []byte {
	key = append(key, byte(p.kind), byte(p.rule.Kind))
	for _, flag := range [...]bool{p.afterCall, p.uncalled, p.interrupted, p.unsure} {
		key = append(key, 0)
		if flag {
			key[len(key)-1] = 1
		}
	}
	add := func(number uint8, l cfi.Location) {
		key = binary.AppendVarint(append(key, number, byte(l.How), l.Register), l.Offset)
		key = append(binary.AppendUvarint(key, uint64(len(l.Expression))), l.Expression...)
	}
	add(0, p.cfa)
	add(0, p.ret)
	for _, s := range p.saved {
		add(s.number, s.Location)
	}
	return key
}

func (o *object) makePlan(address uint64, exact bool, row *cfi.Row) plan {
	if o.foreign {
		return plan{kind: planGuess, afterCall: true}
	}
	// With CET, the table of _start ends the stack only from its second instruction.
	if exact && address == o.file.Entry() && o.inEntryCode(address) {
		return plan{kind: planEnd}
	}
	// next is the instruction that will run next in this frame.
	next := address
	if !exact {
		next++
	}
	p, ok := o.trampolinePlan(next, exact)
	if !ok {
		p, ok = o.goPlan(address, exact)
	}
	if !ok {
		switch err := o.lookup(address, row); {
		case err == nil:
			if exact && o.leftRealignedFrame(address, row) {
				row.Registers[amd64FP] = cfi.Location{}
			}
			p = planFromRow(row)
			p.uncalled = row.Signal && !exact
			// The table of glibc's _dl_runtime_resolve leaves out the two words that the PLT pushed.
			if o.arch.machine == elf.EM_AARCH64 && p.ret == atOffset(8) {
				p.saved = append(p.saved, savedRegister{arm64SP, cfi.Location{How: cfi.IsOffset, Offset: 16}})
			}
		case errors.Is(err, cfi.ErrNotFound):
			p = o.planWithoutTable(address, next, row)
		default:
			o.refuse("bad_eh_frame")
			p = plan{kind: planCorrupt}
		}
	}
	if exact && o.followsARM64Clone(&p, address) {
		p.kind = planClone
	}
	if !exact {
		var before [maxCallBytes]byte
		p.afterCall = o.arch.endsInCall(o.codeBefore(before[:], next))
		p.rule = p.toRule(o.arch)
	}
	return p
}

func planFromRow(row *cfi.Row) plan {
	p := plan{cfa: row.CFA, ret: row.Registers[row.Return], interrupted: row.Signal}
	switch p.ret.How {
	case cfi.Undefined:
		return plan{kind: planEnd}
	case cfi.Same:
		p.ret = fromRegister(row.Return, 0)
	}
	for number, l := range row.Registers {
		if l.How != cfi.Same && number != int(row.Return) {
			p.saved = append(p.saved, savedRegister{uint8(number), l})
		}
	}
	return p
}

func (o *object) planWithoutTable(address, next uint64, row *cfi.Row) plan {
	exact := address == next
	if o.inEntryCode(address) {
		return plan{kind: planEnd}
	}
	if p, ok := o.clonePlan(next, exact); ok {
		return p
	}
	// A coroutine's first function returns to the very start of its trampoline.
	if !exact && o.lookup(next, row) == nil && row.Registers[row.Return].How == cfi.Undefined {
		var before [maxCallBytes]byte
		if !o.arch.endsInCall(o.codeBefore(before[:], next)) {
			return plan{kind: planEnd, uncalled: true}
		}
	}
	return o.arch.decode(o, next, exact)
}

func (p *plan) toRule(arch *architecture) Rule {
	if p.uncalled || p.interrupted || p.unsure {
		return Rule{}
	}
	if p.kind == planEnd {
		return Rule{Kind: RuleEnd}
	}
	fp := p.location(arch.fp)
	rule := Rule{CFAOffset: int32(p.cfa.Offset), ReturnOffset: int16(p.ret.Offset), FPOffset: int16(fp.Offset)}
	inLink := arch.machine == elf.EM_AARCH64 && p.ret == arch.atEntry.ret
	if p.kind != planTable && p.kind != planDecoded || p.location(arch.sp).How != cfi.Same ||
		!inLink && p.ret != atOffset(int64(rule.ReturnOffset)) ||
		fp.How != cfi.Same && (fp != atOffset(int64(rule.FPOffset)) || rule.FPOffset == 0) {
		return Rule{}
	}
	switch fromSP := p.cfa == fromRegister(arch.sp, int64(rule.CFAOffset)); {
	case inLink:
		if !fromSP || rule.CFAOffset < 0 {
			return Rule{}
		}
		rule.Kind = RuleLink
	case fromSP && rule.CFAOffset > 0:
		rule.Kind = RuleSP
	case p.cfa == fromRegister(arch.fp, int64(rule.CFAOffset)):
		rule.Kind = RuleFP
	default:
		return Rule{}
	}
	return rule
}
