/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What is known of a process that runs CPython, and of a walk through its frames. */
#pragma once

#include "selection.h"

/* This and the offsets below are explained in internal/binary/cpython/layout.go. */
enum python_boundary : __u8 {
	BOUNDARY_NONE,
	BOUNDARY_EACH,
	BOUNDARY_FLAG,
	BOUNDARY_SHIM,
};

struct python {
	__u64 first_interpreter; /* The address of the pointer to it. */
	__u32 exec_count;
	__u16 next_interpreter, first_thread, thread_id, thread_frame, thread_call;
	__u8 call_frame, call_previous;
	enum python_boundary boundary;
	__u8 frame_previous, frame_code, frame_position, frame_mark, frame_bytes;
	__u8 code_name, code_shown_name, code_file, code_lines, code_first_line, code_version;
	bool position_is_pointer;
	__u8 unused[3];
};
_Static_assert(sizeof(struct python) == 40, "no padding");

/* The stack resolver writes it. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1); /* Set by the loader. */
	__type(key, struct task_key);
	__type(value, struct python);
} pythons SEC(".maps");

struct python_walk {
	struct python layout;
	/* What is to be looked at next. */
	__u64 interpreter, thread, call, frame;
	/* What has been found of the current frame. */
	__u64 code, detail, boundary, hash;
};
