// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/* Counts the calls of functions in user space as they begin, and times those whose end is seen. */
#include "call_totals.h"
#include "uprobe.h"

#define MAX_CHAIN 4

enum call_point : __u8 {
	POINT_ENTRY,
	POINT_RETURNING, /* A return instruction. */
	POINT_RETURNED, /* A return probe. */
	POINT_START,
	POINT_STOP,
};

/* The lower half of a probe's cookie. */
struct call_site {
	__u16 function;
	__u8 stack_words; /* How far the stack pointer has moved before the probed instruction. */
	__u8 kinds; /* A call_point, a call_result from bit 3, and in bit 7 whether it is stepped.
		     */
};

/*
 * A call is known by where its return address lies. That needs no stack per thread,
 * so recursion has no limit, and fibers and exceptions leave nothing wrong behind.
 */
struct frame_key {
	struct process_id process;
	__u64 sp;
};
_Static_assert(sizeof(struct frame_key) == 24, "hashed, so no padding");

/* Functions that end in a jump to the next share a frame, and return together. */
struct frame {
	__u64 return_address;
	__u32 tid, length;
	struct {
		__u64 entered;
		__u32 pc;
		__u16 function;
		enum call_result result;
	} chain[MAX_CHAIN];
};

/* Only the thread that runs on a stack writes its entries. Those never returned from age out. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 32768);
	__type(key, struct frame_key);
	__type(value, struct frame);
} frames SEC(".maps");

const volatile __u64 emulated_ns, stepped_ns;
const struct frame no_frame = {};

/* Keeps the types in the object, for the Go bindings. */
const volatile struct call_site call_sites;
const volatile enum call_point call_points;

/* Returns false if this is not a new call: one version of a function has jumped to another. */
static __always_inline bool enter(struct registers *regs, const struct frame_key *at,
				  const struct call_key *key, enum call_result result)
{
	__u64 caller = return_address(regs, at->sp);
	struct frame *frame = bpf_map_lookup_elem(&frames, at);
	__u32 pc = regs->pc;

	barrier_var(
		pc); /* Or the compiler keeps a pointer into regs, which the verifier refuses. */
	if (!frame) {
		bpf_map_update_elem(&frames, at, &no_frame, BPF_ANY);
		frame = bpf_map_lookup_elem(&frames, at);
		if (!frame)
			return true;
	}
	/* What is left of a call whose end went unseen is overwritten. */
	__u64 length = frame->return_address == caller ? frame->length : 0;

#pragma unroll
	for (int i = 0; i < MAX_CHAIN; i++) {
		if (i < length && frame->chain[i].function == key->function) {
			if (frame->chain[i].pc != pc)
				return false;
			length = i;
		}
	}
	barrier_var(length);
	if (length >= MAX_CHAIN)
		return true;
	frame->return_address = caller;
	frame->tid = key->tid;
	frame->length = length + 1;
	frame->chain[length].pc = pc;
	frame->chain[length].function = key->function;
	frame->chain[length].result = result;
	frame->chain[length].entered = bpf_ktime_get_ns();
	return true;
}

static __always_inline void leave(struct registers *regs, const struct frame_key *at,
				  bool has_returned, __u64 now)
{
	struct frame *frame = bpf_map_lookup_elem(&frames, at);

	if (!frame)
		return;
	/* Other functions may end in the same code, and find the frame of an abandoned call. */
	if (has_returned || frame_is_intact(regs, at->sp, at->sp, frame->return_address)) {
#pragma unroll
		for (int i = 0; i < MAX_CHAIN; i++) {
			struct call_key key = {at->process, frame->tid, frame->chain[i].function};
			struct call_sums *sums = i < frame->length ? sums_of(&key) : NULL;

			if (sums)
				add_return(sums, now - frame->chain[i].entered,
					   frame->chain[i].result, RESULT(regs));
		}
	}
	bpf_map_delete_elem(&frames, at);
}

SEC("uprobe")
int on_call(struct registers *regs)
{
	stay_on_the_thread_stack(regs);

	__u64 now = bpf_ktime_get_ns(), cookie = bpf_get_attach_cookie(regs);
	if (!is_for_this_process(cookie))
		return 0;

	struct call_site site;
	struct call_key key;
	bool measured = is_measured(&key), counts = false, yes = true;

	__builtin_memcpy(&site, &cookie, sizeof(site));
	key.function = site.function;
	enum call_point point = site.kinds & 7;
	struct frame_key at = {key.process, regs->sp + site.stack_words * 8};

	if (point == POINT_START) {
		if (bpf_map_update_elem(&started, &key.process, &yes, BPF_ANY))
			count_loss(LOSS_PROCESS_TABLE_FULL);
	} else if (point == POINT_STOP) {
		bpf_map_delete_elem(&started, &key.process);
	} else if (point != POINT_ENTRY) {
		at.sp -= point == POINT_RETURNED ? CALL_PUSHES : 0;
		leave(regs, &at, point == POINT_RETURNED, now);
	} else if (measured) {
		counts = enter(regs, &at, &key, site.kinds >> 3 & 7);
	} else {
		bpf_map_delete_elem(&frames, &at);
	}

	/* The process pays for a probe whether it is measured or not. */
	if (!measured)
		key.tid = 0;
	struct call_sums *sums = sums_of(&key);
	if (sums) {
		__sync_fetch_and_add(&sums->probe_ns, site.kinds >> 7 ? stepped_ns : emulated_ns);
		if (counts)
			__sync_fetch_and_add(&sums->count, 1);
	}
	return 0;
}
