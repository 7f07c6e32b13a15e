package unwind

import (
	"debug/elf"
	"encoding/binary"

	"github.com/ebpfprof/ebpfprof/internal/binary/cfi"
)

// DWARF register numbers.
const (
	amd64FP  = 6
	amd64SP  = 7
	amd64R12 = 12
	amd64PC  = 16

	arm64FP = 29
	arm64LR = 30
	arm64SP = 31

	// resultRegister holds the result of a system call on both.
	resultRegister = 0
)

// maxCallBytes is the length of the longest call instruction, less prefixes.
const maxCallBytes = 7

// architecture is all that differs between machines. It never changes.
type architecture struct {
	machine elf.Machine
	sp, fp  uint8
	// pushed is how far a call moves the stack pointer.
	pushed int64
	// calleeSaved has a bit for each register that a call preserves.
	calleeSaved uint32
	// addressMasks strip signatures from return addresses. There is one for
	// each size that the address space may have, widest first.
	addressMasks []uint64

	// atEntry is the plan at a function's first instruction, frameRecord that
	// for a frame pointer, and signalFrame that for the kernel's saved registers.
	atEntry, frameRecord, signalFrame plan
	// trampolines are the plans for code that takes the least frame that a call needs. The first is for that call.
	trampolines []plan

	// sigreturns are the ways to end a signal handler, as a load of the system
	// call's number. cloneNumbers are the loads for clone and clone3.
	sigreturns, cloneNumbers []string
	syscall                  string
	// childMarks are the instructions by which a new thread starts its own code.
	childMarks []string
	// contextStarts are the first instructions of glibc's __start_context.
	contextStarts []string
	// paddings are the starts of the instructions that fill gaps between functions.
	paddings []string
	returns  string

	endsInCall func(code []byte) bool
	// straightRun returns the length of code up to its first jump or return.
	straightRun func(code []byte) int
	// decode makes a plan for code without tables, which goes on at next.
	decode func(o *object, next uint64, exact bool) plan
}

func amd64() *architecture {
	// The order of the registers in a ucontext_t, which starts at the stack pointer.
	const contextRegisters = 40
	signal := plan{cfa: fromRegister(amd64SP, contextRegisters), ret: atOffset(8 * 16), interrupted: true}
	for i, number := range [...]uint8{8, 9, 10, 11, 12, 13, 14, 15, 5, 4, amd64FP, 3, 1, 0, 2, amd64SP} {
		signal.saved = append(signal.saved, savedRegister{number, atOffset(8 * int64(i))})
	}
	const startContext = "\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff" // mov %rbx,%rsp; mov (%rsp),%rdi; test %rdi,%rdi
	return &architecture{
		machine: elf.EM_X86_64, sp: amd64SP, fp: amd64FP, pushed: 8,
		calleeSaved:  1<<3 | 1<<amd64FP | 0xf<<12,
		addressMasks: []uint64{1<<64 - 1},
		atEntry:      plan{cfa: fromRegister(amd64SP, 8), ret: atOffset(-8)},
		frameRecord: plan{
			cfa: fromRegister(amd64FP, 16), ret: atOffset(-8),
			saved: []savedRegister{{amd64FP, atOffset(-16)}},
		},
		signalFrame: signal,
		trampolines: []plan{
			{cfa: fromRegister(amd64SP, 16), ret: atOffset(-8), rule: Rule{Kind: RuleSP, CFAOffset: 16, ReturnOffset: -8}},
			{cfa: fromRegister(amd64SP, 8), ret: atOffset(-8)},
		},
		sigreturns:    []string{"\x48\xc7\xc0\x0f\x00\x00\x00", "\xb8\x0f\x00\x00\x00"},
		cloneNumbers:  []string{"\xb0\x38", "\xb8\x38\x00\x00\x00", "\xb8\xb3\x01\x00\x00"},
		syscall:       "\x0f\x05",
		childMarks:    []string{"\x31\xed"}, // xor %ebp,%ebp
		contextStarts: []string{startContext, endBranch + startContext},
		paddings:      []string{"\x90", "\xcc", "\xcd\x03", "\x0f\x1f", "\x66\x90", "\x66\x0f\x1f", "\x66\x2e"},
		returns:       "\xc3",
		endsInCall:    endsInAMD64Call,
		straightRun:   straightAMD64Run,
		decode:        decodeAMD64,
	}
}

func aarch64() *architecture {
	// A siginfo_t, the head of a ucontext_t and the fault address come first.
	const contextRegisters = 128 + 176 + 8
	signal := plan{cfa: fromRegister(arm64SP, contextRegisters), ret: atOffset(8 * 32), interrupted: true}
	for number := range uint8(32) {
		signal.saved = append(signal.saved, savedRegister{number, atOffset(8 * int64(number))})
	}
	word := func(instruction uint32) string { return string(binary.LittleEndian.AppendUint32(nil, instruction)) }
	loadX8 := func(value uint32) string { return word(0xd2800008 | value<<5) }
	return &architecture{
		machine: elf.EM_AARCH64, sp: arm64SP, fp: arm64FP,
		// glibc's rawmemchr keeps its return address in x15 while it calls strlen.
		calleeSaved:  0x7ff<<19 | 1<<15,
		addressMasks: []uint64{1<<48 - 1, 1<<47 - 1, 1<<42 - 1, 1<<39 - 1},
		atEntry:      plan{cfa: fromRegister(arm64SP, 0), ret: fromRegister(arm64LR, 0)},
		// The record can be anywhere in its frame, so it does not give the CFA.
		frameRecord: plan{
			cfa: fromRegister(arm64FP, 16), ret: atOffset(-8),
			saved: []savedRegister{{arm64FP, atOffset(-16)}, {arm64SP, cfi.Location{How: cfi.Undefined}}},
		},
		signalFrame: signal,
		trampolines: []plan{
			{
				cfa: fromRegister(arm64SP, 16), ret: atOffset(-8), saved: []savedRegister{{arm64FP, atOffset(-16)}},
				rule: Rule{Kind: RuleSP, CFAOffset: 16, ReturnOffset: -8, FPOffset: -16},
			},
			{cfa: fromRegister(arm64SP, 0), ret: fromRegister(arm64LR, 0)},
		},
		sigreturns:   []string{loadX8(139)},
		cloneNumbers: []string{loadX8(220), loadX8(435)},
		syscall:      word(0xd4000001),
		childMarks:   []string{word(0xa8c103e1)}, // ldp x1, x0, [sp], #16
		paddings:     []string{word(0), word(0xd503201f)},
		returns:      word(0xd65f03c0),
		endsInCall:   endsInARM64Call,
		straightRun:  straightARM64Run,
		decode:       decodeARM64,
	}
}

func endsInARM64Call(code []byte) bool {
	return len(code) >= 4 && isARM64Call(binary.LittleEndian.Uint32(code[len(code)-4:]))
}

// isARM64Call reports bl, or blr with or without authentication.
func isARM64Call(word uint32) bool { return word>>26 == 0x25 || word&0xfefff000 == 0xd63f0000 }

func straightARM64Run(code []byte) int {
	for n := 0; n+4 <= len(code); n += 4 {
		// b, br and ret, or brk.
		if i := binary.LittleEndian.Uint32(code[n:]); i>>26 == 0x05 || i&0xffbff000 == 0xd61f0000 || i>>21 == 0x6a1 {
			return n + 4
		}
	}
	return len(code)
}
