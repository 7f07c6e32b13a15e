/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Records the frames of CPython. They lie in the heap, and will have changed by the time the
 * collector sees the sample. Their names will not, so it reads those itself.
 *
 * The section begins with the stack pointer at which the native walk stopped. Then come pairs
 * of words, as Step in internal/binary/cpython/frames.go describes them.
 *
 * All state is in the scratch slot, and the work is in small functions. On Linux 6.1 the heap
 * program has stack left for two nested calls of 32 bytes each.
 */
#pragma once

#include "sample.h"

#define MAX_PYTHON_THREADS 2048
#define MAX_THREAD_DISTANCE 4096
#define FIRST_SHIM_OWNER 3
#define NEXT_THREAD 8
#define CODE_BYTES 144
/* Offsets in strings and bytes before 3.12. */
#define OBJECT_SIZE 16
#define STRING_HASH 24
#define BYTES_CONTENTS 32
#define STRING_TEXT 48

#define THREAD_HINTS 512
#define CODE_HINTS 16384
/* A code object counts as seen for some nine minutes. */
#define EPOCH_BITS 39

/* Guesses, which several processes may overwrite. A wrong one costs only time. */
struct python_hints {
	__u64 thread_states[THREAD_HINTS];
	__u8 code_seen_in[CODE_HINTS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct python_hints);
} python_hints SEC(".maps");

static __always_inline struct python_hints *get_python_hints(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&python_hints, &zero);
}

/* These return a field of what has been read into s->ahead. */
static __always_inline __u64 word_ahead(struct scratch_slot *s, __u8 offset)
{
	return *(__u64 *)&s->ahead[offset & 0xf8];
}

static __always_inline __u32 half_ahead(struct scratch_slot *s, __u8 offset)
{
	return *(__u32 *)&s->ahead[offset & 0xfc];
}

/* Returns whether the current thread's process runs Python. */
__noinline int find_python(struct scratch_slot *s)
{
	if (!s)
		return false;

	struct task_key key = key_of(&s->sample.event.process, 0);
	struct python *found = bpf_map_lookup_elem(&pythons, &key);

	/* A forked child is like its parent, until the collector has heard of it. */
	if (!found && !s->sample.space) {
		struct task_struct *parent = bpf_get_current_task_btf()->real_parent->group_leader;

		key.start_time = parent->start_time;
		key.pid = visible_id(parent);
		found = bpf_map_lookup_elem(&pythons, &key);
	}
	if (!found || found->exec_count != s->sample.event.process.exec_count)
		return false;
	s->python.layout = *found;
	return true;
}

/* Begins the walk at w->thread. Returns false unless that is the current thread's, with frames. */
static __always_inline bool enter_python_thread(struct python_walk *w)
{
	const struct python *l = &w->layout;
	__u64 id = user_word(w->thread + l->thread_id);

	if (THREAD_POINTER(bpf_get_current_task_btf()) - id >= MAX_THREAD_DISTANCE)
		return false;
	w->call = l->thread_call ? user_word(w->thread + l->thread_call) : 0;
	w->frame =
		user_word(l->thread_frame ? w->thread + l->thread_frame : w->call + l->call_frame);
	return w->frame;
}

/*
 * Takes one step through the lists of interpreters and their threads. Returns whether to go on.
 * The interpreter's own pointer to the current thread is of no use, as it is NULL without the GIL.
 */
__noinline int search_python_threads(struct scratch_slot *s)
{
	if (!s)
		return false;

	struct python_walk *w = &s->python;

	if (w->thread) {
		if (enter_python_thread(w))
			return false;
		w->thread = user_word(w->thread + NEXT_THREAD);
		return true;
	}
	if (!w->interpreter)
		return false;
	w->thread = user_word(w->interpreter + w->layout.first_thread);
	w->interpreter = user_word(w->interpreter + w->layout.next_interpreter);
	return true;
}

static __always_inline void mix(struct python_walk *w, __u64 word)
{
	w->hash = (w->hash ^ w->hash >> 29 ^ word) * 0x9e3779b97f4a7c15;
}

/* Reads a word to a place behind the code object in s->ahead. Returns whether it could. */
static __always_inline bool read_spare_word(struct scratch_slot *s, __u64 address)
{
	return !bpf_probe_read_user(&s->ahead[CODE_BYTES], 8, (void *)address);
}

static __always_inline bool mix_word_at(struct scratch_slot *s, __u64 address)
{
	if (!read_spare_word(s, address))
		return false;
	mix(&s->python, word_ahead(s, CODE_BYTES));
	return true;
}

/* Mixes in the last characters of the string that a field of the code object points to. */
#define mix_end_of_text(s, field)                                                                  \
	(read_spare_word(s, word_ahead(s, field) + OBJECT_SIZE) &&                                 \
	 mix_word_at(s, word_ahead(s, field) + STRING_TEXT - 8 + word_ahead(s, CODE_BYTES)))

/*
 * Adds the stamp of s->python.code to its detail, unless a page is not in memory.
 * It is the same as that of stampOf in internal/binary/cpython/code.go.
 */
__noinline int stamp_python_code(struct scratch_slot *s)
{
	if (!s || !s->python.code ||
	    bpf_probe_read_user(s->ahead, CODE_BYTES, (void *)s->python.code))
		return 0;

	struct python_walk *w = &s->python;
	const struct python *l = &w->layout;

	w->hash = 0;
	mix(w, word_ahead(s, l->code_name));
	mix(w, word_ahead(s, l->code_shown_name));
	mix(w, word_ahead(s, l->code_file));
	mix(w, word_ahead(s, l->code_lines));
	mix(w, half_ahead(s, l->code_first_line));
	if (l->code_version)
		mix(w, half_ahead(s, l->code_version));
	else if (!mix_word_at(s, word_ahead(s, l->code_name) + STRING_HASH) ||
		 !mix_word_at(s, word_ahead(s, l->code_shown_name) + STRING_TEXT) ||
		 !mix_end_of_text(s, l->code_shown_name) || !mix_end_of_text(s, l->code_file) ||
		 !mix_word_at(s, word_ahead(s, l->code_lines) + BYTES_CONTENTS))
		return 0;
	w->detail |= (w->hash >> 32 | 1) << 32;
	return 0;
}

/* The collector is woken for a code object that it has not seen, as that may not live long. */
static __always_inline void note_code(struct scratch_slot *s, __u32 stamp)
{
	struct python_hints *hints = get_python_hints();

	if (!hints)
		return;

	__u8 *seen_in =
		&hints->code_seen_in[(stamp / 2 + s->sample.event.process.pid) % CODE_HINTS];
	__u8 epoch = s->sample.event.time >> EPOCH_BITS | 0x80;

	if (*seen_in != epoch) {
		*seen_in = epoch;
		s->has_new_code = true;
	}
}

/* Reads the frame at s->python.frame, and moves to its caller. Returns whether to go on. */
__noinline int read_python_frame(struct scratch_slot *s)
{
	if (!s || !s->python.frame)
		return false;

	struct python_walk *w = &s->python;
	const struct python *l = &w->layout;

	w->code = w->boundary = 0;
	/* There must be room for the frame, a boundary, and the mark of a cut. */
	if (next_runtime_word(s) + 6 > SAMPLE_WORDS ||
	    bpf_probe_read_user(s->ahead, l->frame_bytes, (void *)w->frame)) {
		w->frame = 0;
		return true;
	}
	__u8 mark = s->ahead[l->frame_mark];

	if (l->boundary == BOUNDARY_SHIM && mark >= FIRST_SHIM_OWNER) {
		w->boundary = w->frame;
	} else {
		w->code = word_ahead(s, l->frame_code) & ~3ULL;
		w->detail = (__u32)(half_ahead(s, l->frame_position) -
				    (l->position_is_pointer ? w->code : 0));
		if (l->boundary == BOUNDARY_EACH || (l->boundary == BOUNDARY_FLAG && mark))
			w->boundary = w->call;
	}
	w->frame = word_ahead(s, l->frame_previous);
	return true;
}

/* Adds what read_python_frame has found. That is a cut if it is neither code nor a boundary. */
__noinline int record_python_frame(struct scratch_slot *s)
{
	if (!s)
		return false;

	struct python_walk *w = &s->python;

	if (w->code) {
		add_runtime_pair(s, w->code, w->detail);
		note_code(s, w->detail >> 32);
	}
	if (w->boundary || !w->code)
		add_runtime_pair(s, 0, w->boundary);
	if (w->boundary && w->boundary == w->call)
		w->call = user_word(w->call + w->layout.call_previous);
	return w->code || w->boundary;
}

/* Returns whether the current thread has frames, and leaves the innermost in s->python. */
__noinline int find_python_thread(struct scratch_slot *s)
{
	struct python_hints *hints = get_python_hints();

	if (!s || !hints)
		return false;

	struct python_walk *w = &s->python;
	__u64 *hint = &hints->thread_states[s->sample.event.tid % THREAD_HINTS];

	w->frame = 0;
	w->thread = *hint;
	if (w->thread && enter_python_thread(w))
		return true;
	w->thread = 0;
	w->interpreter = user_word(w->layout.first_interpreter);
	for (int i = 0; i < MAX_PYTHON_THREADS && search_python_threads(s); i++)
		;
	if (!w->frame)
		return false;
	*hint = w->thread;
	return true;
}

__noinline int walk_python_frames(struct scratch_slot *s)
{
	if (!s)
		return 0;
	begin_runtime_section(s, SECTION_PYTHON_FRAMES);
	for (int i = 0; i < SAMPLE_WORDS / 2 && read_python_frame(s); i++) {
		stamp_python_code(s);
		if (!record_python_frame(s))
			break;
	}
	return 0;
}

/* Adds the section to a sample of the current thread, after its native frames. */
static __always_inline void add_python_frames(struct scratch_slot *s)
{
	if (settings.reads_python && s->sample.walk != WALK_NONE && find_python(s) &&
	    find_python_thread(s))
		walk_python_frames(s);
}
