	.irp name, _start, in_start, middle, in_middle, leaf
	.globl \name
	.type \name, @function
	.endr

_start:
	call middle
in_start:
	hlt
middle:
	.cfi_startproc
	sub $24, %rsp
	.cfi_adjust_cfa_offset 24
	call leaf
in_middle:
	ud2
	.cfi_endproc
leaf:
	.cfi_startproc
	ret
	.cfi_endproc
