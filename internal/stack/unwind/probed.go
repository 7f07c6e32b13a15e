package unwind

// This file undoes what uprobes do to a thread's registers and stack.

const (
	// trampolineBytes is the length of the longest trampoline for return probes,
	// and trampolinePushes how much it puts on the stack.
	trampolineBytes  = 32
	trampolinePushes = 24
	// int3 is x86's breakpoint instruction.
	int3 = 0xcc
)

// hijack returns the first one with a slot from low to low+reach.
func (w *walker) hijack(low, reach uint64) (Hijack, bool) {
	for _, h := range w.in.Hijacks {
		if h.Slot-low <= reach && h.Return != w.in.Trampoline {
			return h, true
		}
	}
	return Hijack{}, false
}

// leaveTrampoline handles a probed function that has returned, to a trampoline
// that has yet to go on to its caller.
func (w *walker) leaveTrampoline() End {
	r := &w.caller.registers
	if w.in.Trampoline == 0 || r.PC-w.in.Trampoline >= trampolineBytes {
		return Complete
	}
	hijack, ok := w.hijack(r.Values[w.arch.sp]-uint64(w.arch.pushed), trampolinePushes)
	if !ok {
		return ReturnProbe
	}
	r.PC, w.caller.exact = hijack.Return, false
	r.Set(int(w.arch.sp), hijack.Slot+uint64(w.arch.pushed))
	return Complete
}

// mendReturn restores a return address that the kernel was in the middle of replacing.
// On x86 it writes with rep movsb, which an interrupt can stop after any byte.
func (w *walker) mendReturn(cfa uint64) bool {
	hijack, ok := w.hijack(cfa-uint64(w.arch.pushed), 0)
	pc := &w.caller.registers.PC
	for bits := 8; ok && bits < 64; bits += 8 {
		if written := uint64(1)<<bits - 1; *pc == w.in.Trampoline&written|hijack.Return&^written {
			*pc = hijack.Return
			return true
		}
	}
	return false
}

// backUpToBreakpoint moves to a probed instruction that has trapped and is yet to run.
// If that is one byte long, such as a push, the PC is the same once it has run, and
// only the stack tells which it is.
func (w *walker) backUpToBreakpoint() bool {
	past := w.caller
	w.caller.registers.PC--
	if w.locateCaller() == Complete && w.fileHasOtherByte() {
		w.current = w.caller
		if kind := w.current.plan.kind; (kind == planTable || kind == planDecoded) &&
			w.follow(w.current.plan) == Complete && w.callerIsPlausible(true) {
			w.caller = w.current
			return true
		}
	}
	w.caller = past
	return false
}

// fileHasOtherByte tells a probe's breakpoint from padding or an operand.
func (w *walker) fileHasOtherByte() bool {
	code := w.caller.code
	if code.File == nil {
		return false
	}
	var buffer [1]byte
	original := w.unwinder.object(code.File).code(buffer[:], code.Address)
	return len(original) == 1 && original[0] != int3
}
