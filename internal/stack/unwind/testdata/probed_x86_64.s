	.irp name, _start, in_start, middle, at_round, in_middle, pushes, padded
	.globl \name
	.type \name, @function
	.endr

	.balign 256
_start:
	call middle
in_start:
	hlt
	.balign 256
middle:
	.cfi_startproc
	.skip 256 - 5, 0x90
	call pushes
at_round: # Its last byte is a trampoline's.
	call pushes
in_middle:
	ret
	.cfi_endproc
pushes:
	.cfi_startproc
	push %rbp
	.cfi_adjust_cfa_offset 8
	pop %rbp
	.cfi_adjust_cfa_offset -8
	ret
	int3
	.cfi_endproc
padded:
	.cfi_startproc
	ret
	.cfi_endproc
