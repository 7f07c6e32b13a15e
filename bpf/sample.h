/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The record of a sample, and the scratch memory in which it is put together. */
#pragma once

#include "jit_state.h"
#include "payloads.h"
#include "python_state.h"
#include "registers.h"

#define MAX_KERNEL_FRAMES 127
#define MAX_USER_FRAMES 800
/* A runtime's frames get what the native ones leave, which is at least 64 words. */
#define SAMPLE_WORDS (MAX_KERNEL_FRAMES + 1 + MAX_USER_FRAMES + 64)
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
	/* Addresses, leaf first. */
	SECTION_KERNEL_FRAMES,
	/* The same, each with the size of its frame in words in its top 16 bits. */
	SECTION_USER_FRAMES,
	/* See python.h. */
	SECTION_PYTHON_FRAMES,
	/* See jit.h. */
	SECTION_HOTSPOT_COUNTS,
	SECTION_V8_FRAMES,
};

/* Followed by so many words. A reader skips a section whose tag it does not know. */
struct section {
	enum section_tag tag;
	__u32 words;
};
_Static_assert(sizeof(struct section) == 8, "one word");

struct scratch_slot {
	__u64 claims;
	__u64 sp, fp;
	/* A part of the stack. One read costs as much as a frame's whole step, whatever its size.
	 */
	__u64 ahead_from, ahead_bytes;
	__u8 ahead[READ_AHEAD];
	union {
		struct python_walk python;
		struct jit_walk jit;
	};
	__u32 kernel_frames, user_frames, runtime_words, has_new_code;
	/* The record, from here on. The user section begins in words, after the kernel frames. */
	struct sample sample;
	struct section kernel_section;
	__u64 words[SAMPLE_WORDS];
};

/* Each object has its own, so a CPU sample cannot interrupt a user of the same one. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, SCRATCH_SLOTS);
	__type(key, __u32);
	__type(value, struct scratch_slot);
} scratch SEC(".maps");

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
	s->user_frames = s->runtime_words = s->has_new_code = 0;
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

	__u64 words = kernel + 1 + user;

	if (s->runtime_words)
		((struct section *)&s->words[words])->words = s->runtime_words - 1;
	words += s->runtime_words;
	barrier_var(words);
	return words > SAMPLE_WORDS ? 0 : sizeof(s->sample) + sizeof(struct section) + words * 8;
}

/* Returns the index in s->words of what comes next in the runtime's section. */
static __always_inline __u64 next_runtime_word(struct scratch_slot *s)
{
	return (__u64)s->kernel_frames + 1 + s->user_frames + s->runtime_words;
}

static __always_inline void add_runtime_pair(struct scratch_slot *s, __u64 first, __u64 second)
{
	__u64 index = next_runtime_word(s);

	barrier_var(index);
	if (index > SAMPLE_WORDS - 2)
		return;
	s->words[index] = first;
	s->words[index + 1] = second;
	s->runtime_words += 2;
}

/* The first word is the header, whose count end_sections fills in. */
static __always_inline void begin_runtime_section(struct scratch_slot *s, enum section_tag tag)
{
	add_runtime_pair(s, tag, s->sp);
}
