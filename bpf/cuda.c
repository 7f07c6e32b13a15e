// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/* Follows calls to CUDA's runtime and driver, and sends every one that succeeds. */
#include "stack.h"
#include "uprobe.h"

/* Arguments count from 1. Each function returns an int, which is 0 on success. */
enum action : __u8 {
	/* Not functions, but the ends of their calls. */
	ACTION_RETURNED, /* A return probe. */
	ACTION_RETURNING, /* A return instruction. */
	ACTION_ALLOC, /* Stores through argument 1 a block of argument 2 bytes. */
	ACTION_ALLOC_ROWS, /* The same, of argument 3 times argument 4 bytes. */
	ACTION_ALLOC_BOX, /* The same, of the volume of argument 2, a cudaExtent. */
	ACTION_FREE, /* Argument 1. */
	ACTION_COPY, /* Argument 3 bytes, in the direction of argument 4. */
	ACTION_RESET, /* Frees blocks without naming them. */
};

/* The lower half of a probe's cookie. */
struct cuda_site {
	enum action action;
	bool pinned;
	__u16 unused;
};

struct cuda_call {
	__u64 sp, return_address; /* At its entry. */
	__u64 entry_pc, entered;
	__u64 pointer, size;
	struct cuda_site site;
	__u32 exec_count;
};

/*
 * Each thread's outermost call. The runtime calls the driver, which must not count
 * again. Only that thread writes an entry, and those of killed threads age out.
 */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 8192);
	__type(key, struct task_key);
	__type(value, struct cuda_call);
} cuda_calls SEC(".maps");

static __always_inline bool releases(enum action action)
{
	return action == ACTION_FREE || action == ACTION_RESET;
}

/* Sends the end of a call that frees or copies. These need no stack. */
static __always_inline void send_plain(struct sample *sample, const struct cuda_call *call)
{
	if (call->site.action == ACTION_COPY) {
		sample->event.kind = EVENT_CUDA_COPY;
		sample->payload.cuda_copy = (struct cuda_copy){call->pointer, call->size};
		if (!ring_below(15) || !send(sample, sizeof(*sample), false))
			count_loss(LOSS_CUDA_COPY);
		return;
	}
	sample->event.kind = call->site.action == ACTION_FREE ? EVENT_CUDA_FREE : EVENT_CUDA_RESET;
	sample->payload.cuda_free =
		(struct cuda_free){call->pointer, call->entered, call->site.pinned};
	if (!send(sample, sizeof(*sample), false))
		note_lost_free(FREES_OF_CUDA, sample->event.process.pid);
}

/* Its three words are too many for registers: amd64 passes them on the stack, arm64 by address. */
static __always_inline __u64 volume_of_extent(const struct registers *regs)
{
#ifdef __TARGET_ARCH_x86
	__u64 extent = regs->sp + CALL_PUSHES;
#else
	__u64 extent = argument(regs, 2);
#endif
	return user_word(extent) * user_word(extent + 8) * user_word(extent + 16);
}

static __always_inline void enter(struct registers *regs, struct sample *sample,
				  struct cuda_site site)
{
	struct task_key thread = key_of(&sample->event.process, sample->event.tid);
	struct cuda_call *outer = bpf_map_lookup_elem(&cuda_calls, &thread);

	if (outer && outer->exec_count == sample->event.process.exec_count) {
		/* A tail call enters with the same stack pointer, but never the same function. */
		if ((regs->sp < outer->sp ||
		     (regs->sp == outer->sp && regs->pc != outer->entry_pc)) &&
		    frame_is_intact(regs, regs->sp, outer->sp, outer->return_address))
			return;
		count_loss(LOSS_UNFINISHED_CALL);
		if (releases(outer->site.action))
			send_plain(sample, outer);
	}

	struct cuda_call call = {
		regs->sp,
		return_address(regs, regs->sp),
		regs->pc,
		sample->event.time,
		argument(regs, 1),
		argument(regs, 2),
		site,
		sample->event.process.exec_count,
	};
	if (site.action == ACTION_ALLOC_ROWS) {
		call.size = argument(regs, 3) * argument(regs, 4);
	} else if (site.action == ACTION_ALLOC_BOX) {
		call.size = volume_of_extent(regs);
	} else if (site.action == ACTION_COPY) {
		call.size = argument(regs, 3);
		call.pointer = (__u32)argument(regs, 4);
	}
	if (bpf_map_update_elem(&cuda_calls, &thread, &call, BPF_ANY)) {
		count_loss(LOSS_THREAD_TABLE_FULL);
		if (releases(site.action))
			send_plain(sample, &call);
	}
}

/* Returns whether the call allocated, and then leaves the sample ready but for its stack. */
static __always_inline bool leave(struct registers *regs, struct sample *sample, __u64 entry_sp)
{
	struct task_key thread = key_of(&sample->event.process, sample->event.tid);
	struct cuda_call *call = bpf_map_lookup_elem(&cuda_calls, &thread);
	bool allocated = false;

	if (!call || call->sp != entry_sp || call->exec_count != sample->event.process.exec_count)
		return false;
	if ((int)RESULT(regs)) {
		/* It failed, and whatever the out-pointer holds is old. */
	} else if (call->site.action > ACTION_ALLOC_BOX) {
		send_plain(sample, call);
	} else if (bpf_probe_read_user(&sample->payload.address, 8, (void *)call->pointer)) {
		count_loss(LOSS_ALLOCATION);
	} else {
		sample->event.kind = EVENT_CUDA_ALLOC;
		sample->payload.cuda_allocation.size = call->size;
		sample->payload.cuda_allocation.pinned = call->site.pinned;
		sample->pc = call->return_address;
		allocated = sample->payload.address;
	}
	bpf_map_delete_elem(&cuda_calls, &thread);
	return allocated;
}

/* It is a function of its own so that its locals are gone before a stack is walked. */
static __noinline bool follow(struct registers *regs, struct sample *sample, __u32 cookie)
{
	struct cuda_site site;

	__builtin_memcpy(&site, &cookie, sizeof(site));
	if (site.action <= ACTION_RETURNING)
		return leave(regs, sample,
			     regs->sp - (site.action == ACTION_RETURNED ? CALL_PUSHES : 0));
	enter(regs, sample, site);
	return false;
}

SEC("uprobe")
int on_cuda(struct registers *regs)
{
	stay_on_the_thread_stack(regs);

	__u64 cookie = bpf_get_attach_cookie(regs);
	if (!is_for_this_process(cookie))
		return 0;

	struct task_struct *task = bpf_get_current_task_btf();
	struct sample sample = {{bpf_ktime_get_ns(), identify(task), visible_id(task)}};
	__u64 caller_sp = regs->sp + ((__u8)cookie == ACTION_RETURNING ? CALL_PUSHES : 0);

	if (follow(regs, &sample, cookie) && !send_call_sample(&sample, caller_sp, regs->fp))
		count_loss(LOSS_ALLOCATION);
	return 0;
}
