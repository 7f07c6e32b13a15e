/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The allocator calls that each thread is in. */
#pragma once

#include "kernel.h"

/* What a function does with its arguments and its result. */
enum shape : __u8 {
	/* Not functions, but the ends of their calls. */
	SHAPE_RETURNED, /* A return probe. */
	SHAPE_RETURNING, /* A return instruction. */
	SHAPE_RETURNING_COPY, /* A jump to a function that returns its first argument, such as
				 memset. */
	/* Any instruction whose runs are only counted. */
	SHAPE_REFERENCE,
	SHAPE_FREE,
	SHAPE_ALLOC,
	SHAPE_NEW, /* The same, but it may throw. */
	SHAPE_ALLOC_OUT, /* Stores the block through its pointer, and returns 0. */
	SHAPE_REALLOC, /* Keeps the old block on failure. */
	SHAPE_REALLOC_OR_FREE, /* Frees the old block on failure. */
	SHAPE_RESIZE, /* In place. Returns the usable size that the block then has. */
	SHAPE_MMAP,
	SHAPE_MUNMAP,
	SHAPE_MREMAP,
};

/* A probe's cookie. Arguments count from 1, and 0 means that there is none. */
struct site {
	__u16 heap_slot;
	__u8 file; /* Its bit in heap.enabled. */
	__u8 function; /* Tells the functions of a file apart. */
	enum shape shape;
	__u8 stack_words; /* How far the stack pointer has moved before the probed instruction. */
	__u8 size_and_count; /* Two arguments, four bits each, whose product is the size. */
	__u8 pointer_and_stepped; /* An argument, and in bit 4 whether the kernel steps. */
};
_Static_assert(sizeof(struct site) == 8, "a cookie");

struct call {
	__u64 sp; /* At its entry. */
	__u64 return_address;
	__u64 serial; /* Its heap's, or 0 once the call is over. */
	__u64 size, pointer;
	__u64 born; /* Of the block at pointer. For mappings, the time of the entry. */
	__u64 old_size; /* Of a mapping. For mmap, whether it is anonymous. */
	struct site site;
};

struct thread_calls {
	/* The calls within this one are the allocator's own business. */
	struct call outermost;
	/*
	 * An operator new hides nothing, because nothing tells when an exception has
	 * left it. It records its block only if no call within it did.
	 */
	struct call operator_new;
	__u64 last_block;
	__u64 entered; /* When the last entry probe was done, if it is timed. */
	/* One free function often jumps to another. */
	__u64 last_freed;
	__u8 last_free_function;
};

/* By task_struct address, which survives exec. Only the heap probe writes it, in that thread. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1); /* Set by the loader. */
	__type(key, __u64);
	__type(value, struct thread_calls);
} calls SEC(".maps");

static __always_inline struct thread_calls *find_thread(void)
{
	__u64 task = bpf_get_current_task();

	return bpf_map_lookup_elem(&calls, &task);
}
