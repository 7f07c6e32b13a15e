/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What differs between architectures. These layouts are ABI, so need no CO-RE. */
#pragma once

#include "kernel.h"

#if defined(__TARGET_ARCH_x86)

struct registers {
	__u64 r15, r14, r13, r12, fp, rbx, r11, r10, r9, r8;
	__u64 result, rcx, rdx, rsi, rdi, orig_rax, pc, cs, flags, sp, ss;
};

/* How many of them a program on a perf event is given. */
#define USER_REGISTER_WORDS 21
/* How far a call instruction moves the stack pointer. */
#define CALL_PUSHES 8
/* A function may use this much memory below the stack pointer. */
#define RED_ZONE 128

#define ARGUMENT(r, n) ((n) == 1 ? (r)->rdi : (n) == 2 ? (r)->rsi : (n) == 3 ? (r)->rdx : (r)->rcx)
#define RESULT(r) ((r)->result)
#define GO_G_REGISTER(r) ((r)->r14)
#define IS_32_BIT(r) (((r)->cs & 0xffff) == 0x23)
#define THREAD_POINTER(task) ((task)->thread.fsbase)
/* Where Go keeps g, from the thread pointer. */
#define GO_G_OFFSET (-8)
#define IN_SYSCALL(r) ((__s64)(r)->orig_rax >= 0)
/* These still hold when the call has ended. The second and third are those of ARGUMENT. */
#define SYSCALL_NUMBER(r) ((r)->orig_rax)
#define SYSCALL_ARGUMENT_1(r) ((r)->rdi)
#define SYSCALL_ARGUMENT_4(r) ((r)->r10)
#define SYSCALL_ARGUMENT_5(r) ((r)->r8)
#define STRIP_SIGNATURE(pc) (pc)
/* In a signal's ucontext, from the alternate stack's address to the interrupted stack pointer. */
#define UCONTEXT_STACK_TO_SP 144

#elif defined(__TARGET_ARCH_arm64)

struct registers {
	__u64 x[29], fp, lr, sp, pc, pstate, orig_x0;
	__s32 syscall_number, unused;
};

#define USER_REGISTER_WORDS 34
#define CALL_PUSHES 0
/* Go saves the frame pointer below its frame. */
#define RED_ZONE 16

#define ARGUMENT(r, n) ((r)->x[(n) - 1])
#define RESULT(r) ((r)->x[0])
#define GO_G_REGISTER(r) ((r)->x[28])
#define IS_32_BIT(r) ((r)->pstate & 0x10)
#define THREAD_POINTER(task) ((task)->thread.uw.tp_value)
#define GO_G_OFFSET 16
#define IN_SYSCALL(r) ((r)->syscall_number >= 0)
#define SYSCALL_NUMBER(r) ((r)->syscall_number)
#define SYSCALL_ARGUMENT_1(r) ((r)->orig_x0)
#define SYSCALL_ARGUMENT_4(r) ((r)->x[3])
#define SYSCALL_ARGUMENT_5(r) ((r)->x[4])
/* Pointer authentication signs a return address in its upper bits. */
#define STRIP_SIGNATURE(pc) ((pc) & ((1ULL << 48) - 1))
#define UCONTEXT_STACK_TO_SP 416

#endif

/* Returns the target's word at address, or 0 if it is not in memory now. */
static __always_inline __u64 user_word(__u64 address)
{
	__u64 word;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

/* On arm64 a trap leaves pc at its breakpoint. */
static __always_inline bool follows_breakpoint(__u64 pc)
{
#ifdef __TARGET_ARCH_x86
	__u8 byte;

	bpf_probe_read_user(&byte, 1, (void *)(pc - 1));
	return byte == 0xcc;
#else
	return false;
#endif
}

/* Returns where a function will return to, given its stack pointer at entry. */
static __always_inline __u64 return_address(const struct registers *regs, __u64 entry_sp)
{
#ifdef __TARGET_ARCH_x86
	return user_word(entry_sp);
#else
	return STRIP_SIGNATURE(regs->lr);
#endif
}
