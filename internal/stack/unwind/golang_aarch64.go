package unwind

import (
	"github.com/ebpfprof/ebpfprof/internal/binary/arm64"
	"github.com/ebpfprof/ebpfprof/internal/binary/cfi"
	"github.com/ebpfprof/ebpfprof/internal/binary/gopcln"
)

// Instructions of the Go runtime on arm64.
const (
	goSaveFP    = 0xf81f83fd // stur x29, [sp, #-8]
	goSetFP     = 0xd10023fd // sub x29, sp, #8
	goPopLR     = 0xf84007fe // ldr x30, [sp], #0
	goLRMask    = 0xffe00fff
	goPushLR    = 0xf8000ffe // str x30, [sp, #0]!
	goSPToX2    = 0x910003e2 // mov x2, sp
	goCallX1    = 0xd63f0020 // blr x1
	goSetSP     = 0x9100001f // mov sp, x0
	goSetSPMask = 0xfffffc1f

	goSaveRecord     = 0xa9007bfd // stp x29, x30, [sp, #0]
	goSaveRecordMask = 0xffc07fff
)

// maxAssemblyBytes is several times the length of the functions whose instructions are read.
const maxAssemblyBytes = 1024

// stackBeforeC is a DWARF expression for the stack pointer that asmcgocall had before it
// changed stacks. It leaves two words on the new one: a goroutine and the depth of its
// stack, or 0 and the stack pointer itself.
const stackBeforeC = "\x8f\x08\x06" + // breg31 8; deref
	"\x8f\x00\x06\x30\x29\x28\x08\x00" + // breg31 0; deref; lit0; eq; bra to the end
	"\x8f\x00\x06\x23\x08\x06\x16\x1c" // breg31 0; deref; plus_uconst 8; deref; swap; minus

// goARM64Plan adjusts p, the plan by the frame's size, for the functions where that is not enough.
func (o *object) goARM64Plan(fn gopcln.Func, name string, p plan, address uint64, exact bool) plan {
	size := p.cfa.Offset
	var word uint32
	if exact {
		word = arm64Word(o, address)
	}
	// Assembly may take more of the stack after its prologue.
	if first := arm64Word(o, fn.Entry); first&goLRMask == goPushLR && size > -arm64.Signed(first, 12, 9) {
		framed := o.goFrame(-arm64.Signed(first, 12, 9))
		p.ret, p.saved = framed.ret, framed.saved
	}
	if word == goSaveFP {
		p.saved = nil
	}
	switch {
	case name == "runtime.asyncPreempt", name == "runtime.sigpanic":
		// A signal handler made these look called from where the thread was, and pushed its link register.
		p.interrupted = true
		if size < 0 {
			p.ret = fromRegister(27, 0)
		}
		p.saved = append(p.saved, savedRegister{arm64LR, atOffset(0)}, savedRegister{arm64SP, cfi.Location{How: cfi.IsOffset, Offset: 16}})
	case name == "runtime.morestack_noctxt":
		// Its caller has no frame yet, and has moved its own return address.
		p.saved = []savedRegister{{arm64LR, fromRegister(3, 0)}}
	case name == "internal/chacha8rand.block":
		// It calls nothing, and overwrites the return address that it saved.
		p.ret = o.arch.atEntry.ret
	case name == "crosscall2" && size > 0:
		p.ret, p.saved = o.crosscallRecord(fn, size, address)
	case !fn.WritesSP || size <= 0 || word == goSaveFP || word == goSetFP || word&goLRMask == goPopLR:
	case name == "runtime.asmcgocall":
		p.cfa = o.asmcgocallFrame(fn, size, address, exact)
	default:
		// The stack pointer may be on the system stack by now, but the frame pointer is still below this frame.
		p.cfa = fromRegister(arm64FP, 8+size)
	}
	return p
}

// crosscallRecord finds the frame record of crosscall2, which C calls and which makes its own frame.
func (o *object) crosscallRecord(fn gopcln.Func, size int64, address uint64) (ret cfi.Location, saved []savedRegister) {
	for at := fn.Entry; at < min(address, fn.Entry+maxAssemblyBytes); at += 4 {
		if word := arm64Word(o, at); word&goSaveRecordMask == goSaveRecord {
			record := 8*arm64.Signed(word, 15, 7) - size
			return atOffset(record + 8), []savedRegister{{arm64FP, atOffset(record)}}
		}
	}
	return o.arch.atEntry.ret, nil
}

// asmcgocallFrame returns the CFA. On arm64 that function gives up the frame pointer too.
func (o *object) asmcgocallFrame(fn gopcln.Func, size int64, address uint64, exact bool) cfi.Location {
	plain := fromRegister(arm64SP, size)
	if size >= 128 || address-fn.Entry > maxAssemblyBytes {
		return plain
	}
	saved := cfi.Location{How: cfi.IsExpression, Expression: stackBeforeC + "\x23" + string(rune(size))} // plus_uconst
	switching := fromRegister(2, size)
	if !exact {
		switching = fromRegister(arm64FP, 8+size)
	}
	cfa := plain
	for at := fn.Entry; at < address; at += 4 {
		switch word := arm64Word(o, at); {
		case word == goSPToX2:
			cfa = switching
		case word == goCallX1:
			cfa = saved
		case word&goSetSPMask == goSetSP && cfa == saved:
			cfa = plain
		}
	}
	return cfa
}
