package stack

import (
	"math"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/stack/unwind"
)

// callPushes is how far a call instruction moves the stack pointer.
const callPushes = 0

func allRegisters(r *bpf.SharedRegisters) unwind.Registers {
	out := unwind.Registers{PC: r.Pc, Known: math.MaxUint32}
	copy(out.Values[:], r.X[:])
	out.Values[29], out.Values[30], out.Values[31] = r.Fp, r.Lr, r.Sp
	return out
}

// addLinkRegister adds it if the walk begins where the thread is, as at a USDT probe
// in a leaf function. The pc is then one past the thread's, which no return address is.
func addLinkRegister(to *unwind.Registers, r *bpf.SharedRegisters) {
	if to.PC%4 == 1 {
		to.Set(30, r.Lr)
	}
}

// trampolineReturnSlot finds nothing: the trampoline is a single breakpoint.
func trampolineReturnSlot(uint64) (uint64, bool) { return 0, false }
