// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/* Passes on the blocks that a process has sampled itself, and announces by USDT probes. */
#include "stack.h"
#include "uprobe.h"

#define NO_REGISTER 0xff

/* An argument is constant + base + (index << scale), or what memory holds there. */
struct operand {
	__s64 constant;
	__u8 base, index; /* Words of struct registers. */
	__u8 scale;
	__u8 shift; /* How far up in the sum the value lies. */
	__u8 bytes;
	bool is_signed, in_memory, unused;
};

/* One probe of a file. */
struct usdt_site {
	struct operand pointer, size, weight;
	__u64 is_free;
};

/* By the lower half of a cookie. The USDT probe writes it. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, struct usdt_site);
} usdt_sites SEC(".maps");

const volatile __u64 min_size, max_size;
const volatile bool want_free_stacks;

static __always_inline __u64 register_at(const struct registers *regs, __u8 word)
{
	__u64 value = 0;

	if (word != NO_REGISTER)
		bpf_probe_read_kernel(&value, sizeof(value), (const __u64 *)regs + word);
	return value;
}

/* Returns false if the operand is in memory that cannot be read now. */
static __always_inline bool evaluate(const struct registers *regs, const struct operand *o,
				     __u64 *out)
{
	__u64 value = o->constant + register_at(regs, o->base) +
		      (register_at(regs, o->index) << (o->scale & 3));
	__u32 bytes = ((o->bytes - 1) & 7) + 1, spare = 64 - 8 * bytes;

	if (o->in_memory && bpf_probe_read_user(&value, bytes, (void *)value))
		return false;
	value = value >> (o->shift & 63) << spare;
	*out = o->is_signed ? (__s64)value >> spare : value >> spare;
	return true;
}

SEC("uprobe")
int on_usdt(struct registers *regs)
{
	stay_on_the_thread_stack(regs);

	struct task_struct *task = bpf_get_current_task_btf();
	__u64 cookie = bpf_get_attach_cookie(regs);
	__u32 number = cookie;
	struct usdt_site *site = bpf_map_lookup_elem(&usdt_sites, &number);

	if (!site || !is_for_this_process(cookie))
		return 0;

	struct sample sample = {
		{bpf_ktime_get_ns(), identify(task), visible_id(task), EVENT_USDT_ALLOC},
		/* Rules are looked up one byte before a return address, which is then the probe. */
		.pc = regs->pc + 1,
	};
	bool known = evaluate(regs, &site->pointer, &sample.payload.address);

	if (known && !sample.payload.address)
		return 0;
	if (site->is_free) {
		sample.event.kind = EVENT_USDT_FREE;
		if (known && want_free_stacks && send_call_sample(&sample, regs->sp, regs->fp))
			return 0;
		sample.walk = WALK_NONE;
		if (known && send(&sample, sizeof(sample), false))
			return 0;
		note_lost_free(FREES_OF_USDT, sample.event.process.pid);
		return 0;
	}
	struct usdt_allocation *made = &sample.payload.usdt_allocation;
	known = known && evaluate(regs, &site->size, &made->size) &&
		evaluate(regs, &site->weight, &made->weighted_bytes);
	if (known && (made->size < min_size || made->size > max_size))
		return 0;
	if (!known || !send_call_sample(&sample, regs->sp, regs->fp))
		count_loss(LOSS_ALLOCATION);
	return 0;
}
