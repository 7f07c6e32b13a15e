/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What is particular to each kind of sample. enum event_kind says which kind has which. */
#pragma once

#include "kernel.h"

struct allocation {
	__u64 address, size;
};

struct free {
	__u64 address;
	/* With full tracing, when the block was allocated. In a window, when the free began. */
	__u64 born_by;
};

struct mapping {
	__u64 address, size;
	__u64 moved_from; /* Only for a mapping that has moved. */
};

struct unmapping {
	__u64 address, size;
	__u64 began; /* What was mapped there since is another thread's, and stays. */
};

enum mapping_use : __u32 {
	MAPPING_PRIVATE,
	MAPPING_STACK,
	MAPPING_SHARED,
	MAPPING_SEGMENT, /* Of shmat, which does not say how large it is. */
	MAPPING_RESIZED, /* By mremap, from a mapping that was not sent. */
	MAPPING_FILE, /* Never sent. */
};

struct new_mapping {
	__u64 address, size;
	__u32 weight; /* How many it stands for, with those that were not sampled. */
	enum mapping_use use;
};

struct usdt_allocation {
	__u64 address, size;
	__u64 weighted_bytes; /* What it stands for, with the blocks that were not sampled. */
};

struct usdt_free {
	__u64 address;
};

/* A wait that is still going on. The first two members name it, here and in ended_wait. */
struct listed_wait {
	__u64 task, since;
	__u32 slot; /* Where the table of waits may have the thread. */
};

struct ended_wait {
	__u64 task, since;
	__u64 weight; /* The nanoseconds that it stands for, with the waits that were not sampled.
		       */
};

struct block_detail {
	__u32 slot;
	__u8 points; /* How many times it stands for sample_bytes, or 0 for just itself. */
	bool is_page, reclaimable;
	bool at_call; /* The sample's pc is to be taken as a return address. */
};

struct kernel_allocation {
	__u64 address, size;
	struct block_detail detail;
};

struct cuda_allocation {
	__u64 address, size;
	bool pinned;
};

struct cuda_free {
	__u64 address;
	__u64 began; /* Another thread may have been given the address since. */
	bool pinned;
};

struct cuda_copy {
	__u64 direction; /* A cudaMemcpyKind. */
	__u64 bytes;
};

/* One of Python's. It is a list that has so many items, or the new table of a dict with so many
 * slots. */
struct container {
	__u64 address, length, slots;
};

struct java_allocation {
	__u64 class; /* The address of its Klass. */
	__u64 size;
	__u64 weighted_bytes; /* What it stands for, with the objects that were not sampled. */
};

union payload {
	__u64 words[3]; /* First, so that an initializer clears all of it. */
	__u64 address; /* Every kind that is about a block has this as its first member. */
	struct allocation allocation;
	struct free free;
	struct mapping mapping;
	struct unmapping unmapping;
	struct new_mapping new_mapping;
	struct usdt_allocation usdt_allocation;
	struct usdt_free usdt_free;
	struct listed_wait listed_wait;
	struct ended_wait ended_wait;
	struct kernel_allocation kernel_allocation;
	struct cuda_allocation cuda_allocation;
	struct cuda_free cuda_free;
	struct cuda_copy cuda_copy;
	struct container container;
	struct java_allocation java_allocation;
};
