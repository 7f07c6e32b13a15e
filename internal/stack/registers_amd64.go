package stack

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/stack/unwind"
)

// callPushes is how far a call instruction moves the stack pointer.
const callPushes = 8

func allRegisters(r *bpf.SharedRegisters) unwind.Registers {
	return unwind.Registers{PC: r.Pc, Known: 1<<16 - 1, Values: [32]uint64{
		r.Result, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Fp, r.Sp,
		r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15,
	}}
}

// addLinkRegister does nothing, as there is none.
func addLinkRegister(*unwind.Registers, *bpf.SharedRegisters) {}

// trampolineReturnSlot returns how far above the stack pointer the true return
// address is, once the kernel has put it back. The trampoline of Linux 6.11 and
// later then has two registers to pop.
func trampolineReturnSlot(offset uint64) (uint64, bool) {
	switch offset {
	case 13:
		return 16, true
	case 15:
		return 8, true
	case 16:
		return 0, true
	}
	return 0, false
}
