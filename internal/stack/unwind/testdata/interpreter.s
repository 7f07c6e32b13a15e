# A bytecode handler and its caller in the manner of V8, without unwind tables.
	.globl _start
	.type in_start, @function
	.type in_interpreter, @function
	.type in_handler, @function

# As in a glibc with CET, the return address is undefined only from the second instruction.
_start:
	.cfi_startproc
	endbr64
	.cfi_undefined %rip
	call interpreter
in_start:
	hlt
	.cfi_endproc

interpreter:
	push %rbp
	mov %rsp, %rbp
	call *%rcx
in_interpreter:
	leave
	ret

handler:
	push %rbp
	mov %rsp, %rbp
	sub $16, %rsp
in_handler:
	mov (%rbp), %rbp
	add $24, %rsp
	jmp *%rcx
