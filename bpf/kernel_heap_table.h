/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The sampled blocks that are live. Every allocation and free of the host looks
 * here, so a look takes no lock. The collector reads the table
 * instead of being told of frees, so none is lost to a full ring.
 *
 * Two writers that take one slot in the same instant lose a block. They cannot
 * leave one that never ends.
 */
#pragma once

#include "kernel_heap_state.h"

#define WAYS 8
#define NO_SLOT 0xffffffff
/* In stamps. A page that is younger may not have its first reference yet. */
#define SETTLING 100000

struct bucket {
	__u64 addresses[WAYS]; /* Of an object, or of a struct page. 0 is a vacant slot. */
	__u32 stamps[WAYS]; /* They tell the blocks of one address apart. */
	__u32 slabs[WAYS]; /* See slab_mark. 0 for pages. */
};
_Static_assert(sizeof(struct bucket) == 128, "whole cache lines");

/* The collector also vacates the slots of the blocks that it does not want. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1); /* heap_settings.bucket_mask + 1 */
	__type(key, __u32);
	__type(value, struct bucket);
} buckets SEC(".maps");

/*
 * A byte for each bucket, which is 0 only if the bucket is empty. Most looks end
 * here, in eight pages instead of the table's thousand. A larger table does without.
 */
volatile __u8 occupied[1 << 15];
__u64 fence;

static __always_inline bool has_summary(void)
{
	return heap_settings.bucket_mask < sizeof(occupied);
}

static __always_inline volatile __u8 *summary_of(__u32 bucket)
{
	return &occupied[bucket % sizeof(occupied)];
}

static __always_inline __u32 scatter(__u64 value)
{
	return value * 0x9e3779b97f4a7c15 >> 40;
}

static __always_inline __u32 bucket_of(__u64 address)
{
	return scatter(address) & heap_settings.bucket_mask;
}

/* About microseconds. */
static __always_inline __u32 stamp_of(__u64 time)
{
	return time >> 10;
}

/* Stands for a slab while it belongs to one cache. It is 0 for what is no slab. */
static __always_inline __u32 slab_mark(struct page *head, struct kmem_cache *cache)
{
	return cache ? scatter((__u64)head ^ (__u64)cache) | 1 : 0;
}

static __always_inline bool is_empty(volatile struct bucket *bucket)
{
	__u64 any = 0;

#pragma unroll
	for (int way = 0; way < WAYS; way++)
		any |= bucket->addresses[way];
	return !any;
}

__noinline int remove_block(__u64 address)
{
	__u32 index = bucket_of(address);
	struct bucket *bucket = bpf_map_lookup_elem(&buckets, &index);

	if (!bucket)
		return 0;
#pragma unroll
	for (int way = 0; way < WAYS; way++)
		if (bucket->addresses[way] == address)
			bucket->addresses[way] = 0;
	if (!has_summary() || !is_empty(bucket))
		return 0;
	*summary_of(index) = 0;
	/* So that a block that came meanwhile is seen. If this is no fence, check_bucket mends. */
	__sync_fetch_and_add(&fence, 1);
	if (!is_empty(bucket))
		*summary_of(index) = 1;
	return 0;
}

static __always_inline void end_block(__u64 address)
{
	if (__builtin_expect(!has_summary() || *summary_of(bucket_of(address)), 0))
		remove_block(address);
}

/* Returns the block's slot, or NO_SLOT. */
__noinline __u32 begin_block(__u64 address, __u64 time, __u32 slab)
{
	__u32 index = bucket_of(address);
	volatile struct bucket *bucket = bpf_map_lookup_elem(&buckets, &index);

	for (__u32 way = 0; bucket && way < WAYS; way++) {
		if (bucket->addresses[way])
			continue;
		bucket->stamps[way] = stamp_of(time);
		bucket->slabs[way] = slab;
		bucket->addresses[way] = address;
		*summary_of(index) = 1;
		return index * WAYS + way;
	}
	return NO_SLOT;
}

/* Ends a block whose memory, as its page shows, has been given back unseen. */
__noinline int check_block(struct bucket *bucket, __u64 way)
{
	if (!bucket || way >= WAYS)
		return 0;

	volatile struct bucket *b = bucket;
	__u64 address = b->addresses[way];
	__u32 stamp = b->stamps[way], slab = b->slabs[way];
	bool held;

	if (slab) {
		struct page *head = head_page_at(address);

		held = slab_mark(head, cache_of(head)) == slab;
	} else {
		held = stamp_of(bpf_ktime_get_ns()) - stamp < SETTLING ||
		       is_kernel_page((void *)address);
	}
	if (!held && b->addresses[way] == address && b->stamps[way] == stamp)
		b->addresses[way] = 0;
	return 0;
}

__noinline int check_bucket(__u32 index)
{
	struct bucket *bucket = bpf_map_lookup_elem(&buckets, &index);

	if (!bucket || is_empty(bucket))
		return 0;
	*summary_of(index) = 1;
	for (__u32 way = 0; way < WAYS; way++)
		if (bucket->addresses[way])
			check_block(bucket, way);
	return 0;
}
