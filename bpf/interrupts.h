/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tells an interrupt from the task that it has landed on. */
#pragma once

#include "run_queue.h"

#define SERVING_SOFTIRQ 0x100

/* Set by the loader. See internal/kernel/interrupts.go. */
const volatile struct {
	__s64 preempt_count_offset; /* From the CPU's run queue. Only x86 needs it. */
	__u64 mask; /* The bits of the preempt count that tell of an interrupt. */
} interrupts;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct thread_info {
	__u64 preempt_count;
};

struct task_struct___context {
	struct thread_info thread_info;
	struct sched_entity se;
	int softirq_disable_cnt; /* With PREEMPT_RT. */
};

#pragma clang attribute pop

/*
 * Reports whether the running code is an interrupt, hard or soft, rather than the task's own.
 * may_have_trapped is for kprobes: x86 counts their breakpoint as a hard interrupt and an NMI.
 */
static __always_inline bool in_interrupt(bool may_have_trapped)
{
	struct task_struct___context *task = (void *)bpf_get_current_task();
	__u32 count;

#ifdef __TARGET_ARCH_x86
	/* The count is a per-CPU variable, as is the run queue that the task points to. */
	void *queue = BPF_CORE_READ(task, se.cfs_rq, rq);

	bpf_probe_read_kernel(&count, sizeof(count), queue + interrupts.preempt_count_offset);
	if (may_have_trapped) {
		__u32 hard = interrupts.mask & ~0xffff, one_hard = hard & -hard,
		      one_nmi = one_hard << 4;

		if (count & hard & -one_nmi)
			count -= one_nmi + one_hard;
	}
#else
	count = BPF_CORE_READ(task, thread_info.preempt_count);
#endif
	if (bpf_core_field_exists(task->softirq_disable_cnt))
		count |= BPF_CORE_READ(task, softirq_disable_cnt) & SERVING_SOFTIRQ;
	return count & interrupts.mask;
}
