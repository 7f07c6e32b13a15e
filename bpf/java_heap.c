// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/*
 * Samples the objects for which HotSpot takes a new buffer of a thread, or goes around that buffer.
 * Each stands for all the bytes of its buffer.
 */
#include "meters.h"
#include "stack.h"
#include "uprobe.h"

/* What a process can save up, and what a sample with its copy of the stack is taken to cost. */
#define MAX_CREDIT_NS 8000000
#define SAMPLE_NS 20000
#define MAX_THINNING 20
#define THINNING_BITS 24

/* Threads may race for it, which only makes the limit less exact. */
struct java_heap {
	__u64 paid_at;
	__s64 credit_ns;
	__u32 income; /* In nanoseconds for each 2^20 that pass. */
	__u32 meter;
	/* The distance between samples is sample_bytes << thinning. It changed in thinned_in. */
	__u32 thinning, thinned_in;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, struct process_id);
	__type(value, struct java_heap);
} java_heaps SEC(".maps");

/* The lower half of a cookie. The first three count arguments from 1. */
struct java_site {
	__u8 class, weight, size;
	__u8 stack_words; /* How far the function has moved the stack pointer. */
};

const volatile __u64 sample_bytes, trap_ns;
const volatile bool has_budget;

/* Pays for a trap. Samples get rarer while the credit is low, so that only traps can use it up. */
static __always_inline void pay(struct java_heap *h, __u64 now)
{
	__s64 credit = h->credit_ns + ((now >> 20) - (h->paid_at >> 20)) * h->income;

	h->paid_at = now;
	h->credit_ns = (credit > MAX_CREDIT_NS ? MAX_CREDIT_NS : credit) - trap_ns;
	if (h->thinned_in == (__u32)(now >> THINNING_BITS))
		return;
	h->thinned_in = now >> THINNING_BITS;
	if (credit < MAX_CREDIT_NS / 2 && h->thinning < MAX_THINNING)
		h->thinning++;
	else if (credit > MAX_CREDIT_NS / 4 * 3 && h->thinning)
		h->thinning--;
}

SEC("uprobe")
int on_java_allocation(struct registers *regs)
{
	stay_on_the_thread_stack(regs);

	struct task_struct *task = bpf_get_current_task_btf();
	__u64 cookie = bpf_get_attach_cookie(regs);
	struct java_site site = {cookie, cookie >> 8, cookie >> 16, cookie >> 24};
	struct sample sample = {
		{bpf_ktime_get_ns(), identify(task), visible_id(task), EVENT_JAVA_ALLOC},
	};
	struct java_heap *h = bpf_map_lookup_elem(&java_heaps, &sample.event.process);

	if (!h || !is_for_this_process(cookie))
		return 0;
	charge_meter(h->meter, trap_ns);
	if (has_budget && h->income)
		pay(h, sample.event.time);
	if (h->credit_ns < 0) {
		sample.event.kind = EVENT_JAVA_OVER_BUDGET;
		if (h->income && send(&sample, sizeof(sample), true))
			h->income = 0;
		return 0;
	}

	__u64 distance = sample_bytes << h->thinning, bytes = argument(regs, site.weight);

	if (((__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32()) % distance >= bytes)
		return 0;
	sample.payload.java_allocation =
		(struct java_allocation){argument(regs, site.class), argument(regs, site.size),
					 bytes > distance ? bytes : distance};

	__u64 entry_sp = regs->sp + 8 * site.stack_words;

	sample.pc = return_address(regs, entry_sp);
	charge_meter(h->meter, SAMPLE_NS);
	h->credit_ns -= has_budget ? SAMPLE_NS : 0;
	if (!send_call_sample(&sample, entry_sp + CALL_PUSHES, regs->fp))
		count_loss(LOSS_ALLOCATION);
	return 0;
}
