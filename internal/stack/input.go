package stack

import (
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack/unwind"
)

// setInput sets r.input to go on from where the kernel stopped.
func (r *Resolver) setInput(s kernel.Sample, atCall bool) {
	in := &r.input
	*in = unwind.Input{
		Registers:   unwind.Registers{PC: s.Pc},
		AtReturn:    atCall,
		Space:       &r.space,
		Hijacks:     in.Hijacks[:0],
		Trampolines: in.Trampolines,
		Builtins:    in.Builtins,
		Cross:       in.Cross,
		MaxFrames:   r.depth - len(s.User),
	}
	c := r.copies.find(&s.Event)
	if c == nil {
		in.Memory = &stackCopy{}
		return
	}
	in.Memory, in.Trampoline = c, c.registers.Trampoline
	for _, h := range c.registers.Hijacks {
		if h.Slot != 0 {
			in.Hijacks = append(in.Hijacks, unwind.Hijack{Slot: h.Slot, Return: h.Address})
		}
	}
	if atCall {
		in.Registers.Set(unwind.SP, c.registers.Regs.Sp)
		in.Registers.Set(unwind.FP, c.registers.Regs.Fp)
		addLinkRegister(&in.Registers, &c.registers.Regs)
		return
	}
	in.Registers, in.AfterBreakpoint = allRegisters(&c.registers.Regs), c.registers.AfterBreakpoint != 0
	if offset := s.Pc - in.Trampoline; in.Trampoline != 0 && offset < uint64(kernel.PageSize) {
		leaveUprobePage(in, c, offset)
	}
}

// leaveUprobePage handles a sample in the kernel's page of trampoline and
// stepped instructions, by moving to the program's own position.
func leaveUprobePage(in *unwind.Input, c *stackCopy, offset uint64) {
	sp := c.registers.Regs.Sp
	returnTo := func(pc, slot uint64) {
		in.Registers.PC, in.AtReturn = pc, true
		in.Registers.Set(unwind.SP, slot+callPushes)
	}
	// The trampoline pushes up to three registers.
	justLeft := func(h unwind.Hijack) bool { return h.Slot+callPushes-sp <= 3*callPushes }
	if c.registers.Stepping != 0 {
		in.Registers.PC = c.registers.Stepping
	} else if i := slices.IndexFunc(in.Hijacks, justLeft); i >= 0 {
		returnTo(in.Hijacks[i].Return, in.Hijacks[i].Slot)
	} else if above, ok := trampolineReturnSlot(offset); ok {
		pc, _ := c.Word(sp + above)
		returnTo(pc, sp+above)
	}
}

// addressSpace implements unwind.AddressSpace.
type addressSpace struct {
	process *process.Process
	// waiter is told when a mapping or its file is yet to be read.
	waiter *slowio.Waiter
}

// locate returns pc's ELF address or, in a file that is not valid, its offset.
func (s *addressSpace) locate(pc uint64) (*process.Mapping, *process.Object, uint64) {
	m, object, err := s.process.Locate(pc)
	if s.waiter.Note(err) != nil || m == nil {
		return nil, nil, 0
	}
	offset := pc - m.Start + m.Offset
	if object != nil && object.ELF != nil {
		if address, ok := object.ELF.Address(offset); ok {
			return m, object, address
		}
		return m, nil, 0
	}
	return m, object, offset
}

func (s *addressSpace) Code(pc uint64) (unwind.Code, bool) {
	m, object, address := s.locate(pc)
	if object == nil {
		return unwind.Code{}, m != nil
	}
	return unwind.Code{File: object.ELF, Address: address}, true
}
