/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What is known of a process that runs HotSpot or V8, and of a search through its stack. */
#pragma once

#include "selection.h"

struct jit {
	/* For HotSpot: the addresses of its counts of compilations and of unloaded classes, or 0.
	 */
	__u64 counters[2];
	__u64 woken_at; /* When one of its samples last woke the collector. */
	__u32 exec_count;
	/* For V8: offsets that internal/binary/v8/build.go explains. They are 0 for HotSpot. */
	__u8 function_shared, shared_script, shared_number, script_id;
};
_Static_assert(sizeof(struct jit) == 32, "no padding");

/* The stack resolver writes it. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1); /* Set by the loader. */
	__type(key, struct task_key);
	__type(value, struct jit);
} jits SEC(".maps");

struct jit_walk {
	struct jit layout;
	/* What is left of the stack, and the two words below it. */
	__u64 next, end, one_below, two_below;
	/* That of the frame whose pointer is just below next, or 0. */
	__u64 function;
};
