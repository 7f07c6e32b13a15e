/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sends a sample with its stack. User frames are walked here for as long as the
 * cache has their rules, and the rest of the stack is copied.
 */
#pragma once

#include "payloads.h"
#include "selection.h"
#include "stack_copy.h"

#define MAX_KERNEL_FRAMES 127
#define MAX_USER_FRAMES 800
#define SCRATCH_SLOTS 3
#define READ_AHEAD 512

/* How far the user stack got in the kernel. */
enum walk : __u8 {
	WALK_NONE, /* The thread has no user stack, or none was wanted. */
	WALK_COMPLETE,
	WALK_DEPTH_LIMIT,
	WALK_32_BIT,
	WALK_COPIED, /* It goes on at sample.pc, in the copy. */
	WALK_RING_FULL, /* The same, but the copy is cut short or missing. */
};

/* Followed by any number of sections. */
struct sample {
	struct event event;
	union payload payload;
	__u64 pc;
	char comm[16];
	__u32 space;
	enum walk walk;
	__u8 unused[3];
};
_Static_assert(sizeof(struct sample) == 88, "no padding");

enum section_tag : __u32 {
	/* Both are addresses, leaf first. */
	SECTION_KERNEL_FRAMES,
	SECTION_USER_FRAMES,
};

/* Followed by so many words. A reader skips a section whose tag it does not know. */
struct section {
	enum section_tag tag;
	__u32 words;
};
_Static_assert(sizeof(struct section) == 8, "one word");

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

struct scratch_slot {
	__u64 claims;
	__u64 sp, fp;
	/* A part of the stack. One read costs as much as a frame's whole step, whatever its size.
	 */
	__u64 ahead_from, ahead_bytes;
	__u8 ahead[READ_AHEAD];
	__u32 kernel_frames, user_frames;
	/* The record, from here on. The user section begins in words, after the kernel frames. */
	struct sample sample;
	struct section kernel_section;
	__u64 words[MAX_KERNEL_FRAMES + 1 + MAX_USER_FRAMES];
};

/* Each object has its own, so a CPU sample cannot interrupt a user of the same one. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, SCRATCH_SLOTS);
	__type(key, __u32);
	__type(value, struct scratch_slot);
} scratch SEC(".maps");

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

static __always_inline void release_scratch(struct scratch_slot *s)
{
	__sync_fetch_and_add(&s->claims, -1);
}

/*
 * A uprobe program stays on its CPU but can be preempted by another, so a slot
 * belongs to whoever finds its own claim the only one. This needs no
 * compare-and-swap, which arm64 lacks before Linux 5.18.
 */
static __always_inline struct scratch_slot *claim_scratch(void)
{
#pragma unroll
	for (__u32 i = 0; i < SCRATCH_SLOTS; i++) {
		__u32 slot = i;
		struct scratch_slot *s = bpf_map_lookup_elem(&scratch, &slot);

		if (!s)
			break;
		__sync_fetch_and_add(&s->claims, 1);
		if (*(volatile __u64 *)&s->claims == 1)
			return s;
		release_scratch(s);
	}
	return NULL;
}

/* Begins a sample's sections. The first kernel_bytes of s->words are kernel frames, unless it is an
 * error. */
static __always_inline void begin_sections(struct scratch_slot *s, long kernel_bytes)
{
	s->kernel_frames = kernel_bytes > 0 ? kernel_bytes / 8 : 0;
	s->user_frames = 0;
}

/* Writes the headers of the sections, and returns the size of the record, or 0 if a count is out of
 * range. */
static __always_inline __u64 end_sections(struct scratch_slot *s)
{
	__u64 kernel = s->kernel_frames, user = s->user_frames;

	/* Or the compiler checks copies of them, and the verifier sees no bounds. */
	barrier_var(kernel);
	barrier_var(user);
	if (kernel > MAX_KERNEL_FRAMES || user > MAX_USER_FRAMES)
		return 0;
	s->kernel_section = (struct section){SECTION_KERNEL_FRAMES, kernel};
	*(struct section *)&s->words[kernel] = (struct section){SECTION_USER_FRAMES, user};
	return sizeof(s->sample) + 2 * sizeof(struct section) + (kernel + user) * 8;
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
static __always_inline bool finish_sample(struct sample *sample, __u64 size, __u64 sp, __u64 fp)
{
	/* A process that the collector has not seen may be gone in a moment. */
	bool urgent = !sample->space;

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

static __always_inline bool send_scratch(struct scratch_slot *s)
{
	__u64 size = end_sections(s);
	bool sent = size && finish_sample(&s->sample, size, s->sp, s->fp);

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
		return finish_sample(sample, sizeof(*sample), sp, fp);
	s->sample = *sample;
	begin_sections(s, 0);
	s->sp = sp;
	s->fp = fp;
	walk_frames(s);
	return send_scratch(s);
}
