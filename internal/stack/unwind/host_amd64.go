package unwind

import "debug/elf"

// The DWARF numbers of the host's stack pointer and frame pointer.
const (
	SP = amd64SP
	FP = amd64FP
)

const hostMachine = elf.EM_X86_64
