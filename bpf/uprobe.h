/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What uprobe programs share. */
#pragma once

#include "registers.h"

const volatile bool never;

/*
 * From Linux 6.13 a program may get one stack per CPU in place of its thread's.
 * Uprobe programs can be preempted, and would then overwrite each other's. The
 * kernel gives no such stack to a program that contains a tail call, even a dead one.
 */
static __always_inline void stay_on_the_thread_stack(void *ctx)
{
	if (never)
		bpf_tail_call(ctx, NULL, 0);
}

/*
 * Probes outlive an exec, and are shared with the children of vfork. So those that
 * internal/attach attaches name their process in the upper half of the cookie.
 */
static __always_inline bool is_for_this_process(__u64 cookie)
{
	struct task_struct *task = bpf_get_current_task_btf();

	return cookie >> 32 == (__u32)(task->group_leader->start_time + task->self_exec_id);
}

/* The verifier allows only fixed offsets into regs, so each candidate is loaded. */
static __always_inline __u64 argument(const struct registers *regs, __u8 number)
{
	__u64 value = 0;

#pragma unroll
	for (int i = 1; i <= 4; i++) {
		__u64 candidate = ARGUMENT(regs, i);

		barrier_var(candidate);
		if (number == i)
			value = candidate;
	}
	return value;
}

/*
 * Reports whether a call's return address, or a return probe's in its place, is still there.
 * The thread is at a function's entry or return, with the stack pointer sp.
 */
static __always_inline bool frame_is_intact(const struct registers *regs, __u64 sp, __u64 entry_sp,
					    __u64 expected)
{
#ifdef __TARGET_ARCH_arm64
	/* Once a function has made a frame, nothing tells where in it the address is. */
	if (sp != entry_sp)
		return true;
#endif
	__u64 word = return_address(regs, entry_sp);

	return word == expected ||
	       (word && word == bpf_get_current_task_btf()->mm->uprobes_state.xol_area->vaddr);
}
