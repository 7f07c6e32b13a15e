/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sends a sample with its stack. User frames are walked here for as long as the
 * cache has their rules, and the rest of the stack is copied.
 */
#pragma once

#include "jit.h"
#include "python.h"
#include "sample.h"
#include "stack_copy.h"

struct rule_key {
	__u64 pc; /* A return address. */
	__u64 space;
};
_Static_assert(sizeof(struct rule_key) == 16, "hashed, so no padding");

enum rule_kind : __u32 {
	RULE_SP,
	RULE_FP,
	RULE_END,
	RULE_LINK, /* RULE_SP, with the return address in arm64's link register. */
};

struct rule {
	enum rule_kind kind; /* Which register the frame's start is counted from. */
	__s32 frame_offset;
	__s16 return_offset, fp_offset; /* From the frame's start. fp_offset is 0 if not saved. */
};

/* The stack resolver writes it. Rules of spaces that are gone age out. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1); /* Set by the loader. */
	__type(key, struct rule_key);
	__type(value, struct rule);
} rules SEC(".maps");

/*
 * While a thread execs or exits, its user registers and its memory do not belong together.
 * The workers of vhost have a process's memory, but have never run in it.
 */
static __always_inline bool has_user_stack(struct task_struct *task)
{
	return !(task->flags & (PF_KTHREAD | PF_IO_WORKER | PF_EXITING)) && task->mm &&
	       !BPF_CORE_READ_BITFIELD_PROBED(task, in_execve) &&
	       ((struct registers *)bpf_task_pt_regs(task))->pc;
}

/* Returns a word of the stack, or 0. Reading goes upwards, and never past a page's end. */
static __always_inline __u64 stack_word(struct scratch_slot *s, __u64 address)
{
	__u64 at = address - s->ahead_from;

	if (address & 7)
		return 0;
	if (at >= s->ahead_bytes) {
		__u64 bytes = PAGE - (address & (PAGE - 1));

		if (bytes > READ_AHEAD)
			bytes = READ_AHEAD;
		bpf_probe_read_user(s->ahead, bytes, (void *)address);
		s->ahead_from = address;
		s->ahead_bytes = bytes;
		at = 0;
	}
	return *(__u64 *)&s->ahead[at & (READ_AHEAD - 8)];
}

/* Returns the return address of the frame at sample.pc, or 0. */
static __always_inline __u64 caller_of(struct scratch_slot *s, const struct rule *rule, __u64 frame)
{
#ifdef __TARGET_ARCH_arm64
	if (rule->kind == RULE_LINK) {
		struct registers *regs = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
		__u64 link = regs->lr;

		/* Or the compiler merges this load with another, which the verifier refuses. */
		barrier_var(link);
		/* The register belongs to the frame that the thread is stopped in. */
		return s->sample.pc == regs->pc + 1 ? link : 0;
	}
#endif
	return frame > s->sp ? stack_word(s, frame + rule->return_offset) : 0;
}

/* Records the frame at sample.pc and moves to its caller. Returns whether to go on. */
__noinline int walk_frame(struct scratch_slot *s)
{
	if (!s)
		return false;

	struct rule_key key = {s->sample.pc, s->sample.space};
	struct rule *rule = bpf_map_lookup_elem(&rules, &key);
	__u64 index = (__u64)s->kernel_frames + 1 + s->user_frames;

	if (!rule || index >= MAX_KERNEL_FRAMES + 1 + MAX_USER_FRAMES)
		return false;
	s->words[index] = key.pc;
	if (rule->kind == RULE_END) {
		s->user_frames++;
		s->sample.walk = WALK_COMPLETE;
		return false;
	}

	__u64 frame = (rule->kind == RULE_FP ? s->fp : s->sp) + rule->frame_offset;
	__u64 fp = rule->fp_offset ? stack_word(s, frame + rule->fp_offset) : s->fp;
	__u64 caller = STRIP_SIGNATURE(caller_of(s, rule, frame));

	if (!caller)
		return false;
	s->words[index] |= (frame - s->sp) / 8 << 48;
	s->fp = fp;
	s->sp = frame;
	s->sample.pc = caller;
	if (++s->user_frames < settings.stack_depth)
		return true;
	s->sample.walk = WALK_DEPTH_LIMIT;
	return false;
}

__noinline int walk_frames(struct scratch_slot *s)
{
	if (s)
		s->ahead_bytes = 0;
	for (__u32 i = 0; i < settings.stack_depth && walk_frame(s); i++)
		;
	return 0;
}

/* Copies what the walk did not reach, then sends a sample of the given size. */
static __always_inline bool finish_sample(struct sample *sample, __u64 size, __u64 sp, __u64 fp,
					  bool urgent)
{
	/* A process that the collector has not seen may be gone in a moment. */
	urgent |= !sample->space;

	if (sample->walk == WALK_COPIED) {
		struct copy copy = {sample->event.time, sample->event.tid,
				    .pages_left = settings.stack_pages};

		copy_thread(&copy, sp, fp);
		if (copy.ring_full)
			sample->walk = WALK_RING_FULL;
		/* The sooner the rules are cached, the fewer copies follow. */
		urgent |= sp != 0;
	}
	/* The last of the ring is kept for frees and exits, whose loss costs more. */
	return ring_below(15) && send(sample, size, urgent);
}

/* A process has at most one. */
static __always_inline void add_runtime_section(struct scratch_slot *s)
{
	add_python_frames(s);
	add_jit_section(s);
}

static __always_inline bool send_scratch(struct scratch_slot *s)
{
	add_runtime_section(s);

	__u64 size = end_sections(s);
	bool sent = size && finish_sample(&s->sample, size, s->sp, s->fp, s->has_new_code);

	release_scratch(s);
	return sent;
}

/*
 * Sends a sample with the stack of a call: sample->pc is its return address, and
 * sp and fp are the caller's.
 */
__noinline int send_call_sample(struct sample *sample, __u64 sp, __u64 fp)
{
	if (!sample)
		return false;
	sample->space = space_of(find_selection(&sample->event.process, 0), &sample->event.process);
	sample->walk = WALK_COPIED;
	bpf_get_current_comm(sample->comm, sizeof(sample->comm));

	struct scratch_slot *s = claim_scratch();
	if (!s)
		return finish_sample(sample, sizeof(*sample), sp, fp, false);
	s->sample = *sample;
	begin_sections(s, 0);
	s->sp = sp;
	s->fp = fp;
	walk_frames(s);
	return send_scratch(s);
}
