package unwind

import "debug/elf"

// The DWARF numbers of the host's stack pointer and frame pointer.
const (
	SP = arm64SP
	FP = arm64FP
)

const hostMachine = elf.EM_AARCH64
