	.irp name, _start, in_start, middle, in_middle, bare, in_bare, leaf
	.globl \name
	.type \name, %function
	.endr

_start:
	bl middle
in_start:
	brk #0
middle:
	.cfi_startproc
	paciasp
	.cfi_negate_ra_state
	stp x29, x30, [sp, #-48]!
	.cfi_def_cfa_offset 48
	.cfi_offset x29, -48
	.cfi_offset x30, -40
	mov x29, sp
	bl bare
in_middle:
	brk #0
	.cfi_endproc
// This one has a frame pointer and no tables.
bare:
	paciasp
	stp x29, x30, [sp, #-64]!
	mov x29, sp
	bl leaf
in_bare:
	brk #0
leaf:
	.cfi_startproc
	ret
	.cfi_endproc
