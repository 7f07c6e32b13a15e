// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/* Counts and times one kernel function. It is loaded once for each. */
#include "call_totals.h"
#include "interrupts.h"
#include "registers.h"

const volatile __u32 function;
const volatile __u32 arguments; /* How many words come before the result, for fexit. */
const volatile enum call_result result_kind;

/* An address on the kernel stack tells a call from all others, recursive ones too. */
struct kernel_frame_key {
	__u64 address, function;
};
_Static_assert(sizeof(struct kernel_frame_key) == 16, "hashed, so no padding");

struct kernel_frame {
	struct call_key key;
	__u64 entered;
};

/* Only the thread that runs on a stack writes its entries. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, struct kernel_frame_key);
	__type(value, struct kernel_frame);
} kernel_frames SEC(".maps");

static __always_inline bool count_call(struct call_key *key, bool by_kprobe)
{
	if (!is_measured(key) || in_interrupt(by_kprobe))
		return false;
	key->function = function;

	struct call_sums *sums = sums_of(key);
	if (sums)
		__sync_fetch_and_add(&sums->count, 1);
	return sums;
}

static __always_inline int enter(__u64 address, bool by_kprobe)
{
	struct kernel_frame_key at = {address, function};
	struct kernel_frame frame;

	if (count_call(&frame.key, by_kprobe)) {
		frame.entered = bpf_ktime_get_ns();
		if (bpf_map_update_elem(&kernel_frames, &at, &frame, BPF_ANY))
			count_loss(LOSS_THREAD_TABLE_FULL);
	} else if (bpf_map_lookup_elem(&kernel_frames, &at)) {
		/* It is of a call whose return the kernel missed. */
		bpf_map_delete_elem(&kernel_frames, &at);
	}
	return 0;
}

static __always_inline int leave(__u64 address, __u64 result)
{
	struct kernel_frame_key at = {address, function};
	struct kernel_frame *frame = bpf_map_lookup_elem(&kernel_frames, &at);

	if (!frame)
		return 0;
	__u64 ns = bpf_ktime_get_ns() - frame->entered;
	struct call_sums *sums = bpf_map_lookup_elem(&call_totals, &frame->key);
	if (sums)
		add_return(sums, ns, result_kind, result);
	bpf_map_delete_elem(&kernel_frames, &at);
	return 0;
}

/* Both get the same context, which lies in the frame of the kernel's trampoline. */
SEC("fentry")
int on_fentry(__u64 *context)
{
	return enter((__u64)context, false);
}

SEC("fexit")
int on_fexit(__u64 *context)
{
	__u64 result = 0;

	/* The verifier would allow a plain load only at a constant offset. */
	if (result_kind != RESULT_NOTHING)
		bpf_probe_read_kernel(&result, sizeof(result), context + arguments);
	return leave((__u64)context, result);
}

SEC("kprobe")
int on_kprobe(struct registers *regs)
{
	return enter(regs->sp, true);
}

SEC("kretprobe")
int on_kretprobe(struct registers *regs)
{
	return leave(regs->sp - CALL_PUSHES, RESULT(regs));
}

SEC("raw_tp")
int on_tracepoint(void *context)
{
	struct call_key key;

	count_call(&key, false);
	return 0;
}
