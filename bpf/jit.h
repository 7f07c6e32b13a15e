/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Records what the collector needs, beside the copy of the stack, to name the frames of HotSpot
 * and V8 a moment later. Each section begins with the stack pointer at which the native walk
 * stopped.
 *
 * HotSpot's has two counts, which tell what has come or gone since. V8's has two words for each
 * frame, as Record in internal/binary/v8/function.go describes them. Its closures move within
 * milliseconds, so the step from a closure to its function has to be taken here.
 *
 * The limit on the stack that python.h describes holds here too.
 */
#pragma once

#include "sample.h"
#include "stack_copy.h"

/* Code may be freed, so no sample waits for longer than this in a process that keeps having some.
 */
#define JIT_WAKE_NS 50000000
#define MAX_FRAME_BYTES (1 << 20)
#define WORDS_AHEAD (READ_AHEAD / 8)

/* Returns whether the current thread's process runs HotSpot or V8. */
__noinline int find_jit(struct scratch_slot *s)
{
	if (!s)
		return false;

	struct task_key key = key_of(&s->sample.event.process, 0);
	struct jit *found = bpf_map_lookup_elem(&jits, &key);

	if (!found || found->exec_count != s->sample.event.process.exec_count)
		return false;
	if (s->sample.event.time - found->woken_at > JIT_WAKE_NS) {
		found->woken_at = s->sample.event.time;
		s->has_new_code = true;
	}
	s->jit.layout = *found;
	return true;
}

static __always_inline __u64 count_at(__u64 address)
{
	return address ? 1ULL << 32 | (__u32)user_word(address) : 0;
}

/* A count has bit 32 set, unless it is not known. */
__noinline int add_hotspot_counts(struct scratch_slot *s)
{
	if (!s)
		return 0;
	begin_runtime_section(s, SECTION_HOTSPOT_COUNTS);
	s->jit.next = count_at(s->jit.layout.counters[0]);
	add_runtime_pair(s, s->jit.next, count_at(s->jit.layout.counters[1]));
	return 0;
}

static __always_inline bool is_v8_object(__u64 word)
{
	return (word & 0xffff800000000007) == 1 && word >> 16;
}

/*
 * Searches on for what looks like a frame of JavaScript: a closure, a context, and the caller's
 * frame pointer. Returns whether to go on. The chain of frame pointers is not followed, since
 * native code breaks it. The collector asks only for the frames that turn out to be true.
 */
__noinline int find_v8_frame(struct scratch_slot *s)
{
	if (!s || s->jit.next >= s->jit.end)
		return false;

	struct jit_walk *w = &s->jit;

	w->function = 0;
	if (s->ahead_from != (w->next & -READ_AHEAD)) {
		s->ahead_from = w->next & -READ_AHEAD;
		bpf_probe_read_user(s->ahead, READ_AHEAD, (void *)s->ahead_from);
	}
	for (int i = 0; i < WORDS_AHEAD; i++) {
		__u64 word = *(volatile __u64 *)&s->ahead[w->next & (READ_AHEAD - 8)];

		if (word - w->next < MAX_FRAME_BYTES && is_v8_object(w->one_below))
			w->function = w->two_below;
		w->two_below = w->one_below;
		w->one_below = word;
		w->next += 8;
		if (w->function || !(w->next % READ_AHEAD))
			break;
	}
	return true;
}

__noinline int record_v8_frame(struct scratch_slot *s)
{
	if (!s || !is_v8_object(s->jit.function))
		return 0;

	struct jit_walk *w = &s->jit;

	w->function = user_word(w->function - 1 + w->layout.function_shared);
	if (!is_v8_object(w->function))
		return 0;

	__u64 script = user_word(w->function - 1 + w->layout.shared_script);
	__u32 stamp = is_v8_object(script) ? user_word(script - 1 + w->layout.script_id) >> 32 : 0;

	stamp = stamp * 0x9e3779b1 + user_word(w->function - 1 + w->layout.shared_number);
	add_runtime_pair(s, w->function, (__u64)stamp << 32 | (__u32)(w->next - 8));
	return 0;
}

__noinline int add_v8_frames(struct scratch_slot *s)
{
	struct task_struct *task = bpf_get_current_task_btf();

	if (!s)
		return 0;

	struct jit_walk *w = &s->jit;

	w->next = (s->sp ?: ((struct registers *)bpf_task_pt_regs(task))->sp) & -8;
	w->end = nearer(w->next, w->next + settings.stack_pages * PAGE, task->mm->start_stack);
	w->end = nearer(w->next, w->end, THREAD_POINTER(task));
	w->one_below = w->two_below = s->ahead_from = 1;
	begin_runtime_section(s, SECTION_V8_FRAMES);
	for (int i = 0; i < SAMPLE_WORDS + MAX_SPAN_PAGES && find_v8_frame(s); i++)
		record_v8_frame(s);
	return 0;
}

/* Adds a section to a sample of the current thread. A walk in the kernel stops at such frames. */
static __always_inline void add_jit_section(struct scratch_slot *s)
{
	if (!settings.reads_jits || s->sample.walk != WALK_COPIED || !find_jit(s))
		return;
	if (s->jit.layout.function_shared)
		add_v8_frames(s);
	else
		add_hotspot_counts(s);
}
