/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Samples blocks, and keeps the table of the sampled blocks that are live. */
#pragma once

#include "meters.h"
#include "stack.h"

/* A stack that seems to take longer than this was preempted. */
#define MAX_STACK_NS 100000

struct heap_knobs {
	__u64 sample_bytes; /* At most 2^31. */
	__u64 min_size, max_size;
	__u64 free_stack_within; /* A block freed this young, in ns, gets the freeing stack. */
	__s64 live_blocks;
	__u64 step_ns; /* What stepping an instruction adds to a trap on this host. */
};
const volatile struct heap_knobs heap_settings;

/* How a heap's probes are being used. */
enum heap_mode : __u32 {
	/* Blocks are sampled, and kept in live_blocks. */
	MODE_FULL,
	/* For a moment every allocation and free is sent, and the collector matches them. */
	MODE_WINDOW,
	/* The end of a window: only frees are still sent. */
	MODE_WINDOW_FREES,
};

/* One traced process. */
struct heap {
	struct process_id process;
	__u64 serial; /* Never reused, unlike the slot. */
	__u64 enabled; /* A bit for each file whose probes are all in place. */
	__s64 live; /* Its entries in live_blocks. */
	__s64 net_blocks; /* All allocations less all frees, sampled or not. */
	__u64 unknown_frees; /* Of blocks that were not in live_blocks. */
	__u64 lost_events; /* Of frees and mappings. */

	__u64 used_functions; /* A bit for each that the program has called, modulo 64. */
	__u64 used_files;
	__u64 reference_hits;
	__u64 trap_ns; /* In slot 0 only: what one trap costs on this host. */
	enum heap_mode mode;
	__u32 meter; /* The slot of the meter that its traps are charged to. */
	__u32 unused[6];
};
_Static_assert(sizeof(struct heap) == 128, "whole cache lines");

/* The heap probe writes the identities. Slot 0 holds no process, only the sum of live. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 4096);
	__type(key, __u32);
	__type(value, struct heap);
} heaps SEC(".maps");

struct block_key {
	__u64 address;
	__u64 heap; /* Its serial. Two processes can hold the same address. */
};
_Static_assert(sizeof(struct block_key) == 16, "hashed, so no padding");

/*
 * The value is the time of the allocation. When a free event is lost, this table
 * is what tells the collector that the block is gone.
 */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1); /* heap_settings.live_blocks */
	__type(key, struct block_key);
	__type(value, __u64);
} live_blocks SEC(".maps");

/* Where a call came from: its return address, and the caller's registers. */
struct caller {
	__u64 pc, sp, fp;
};

static __always_inline struct heap *find_heap(__u32 slot)
{
	return bpf_map_lookup_elem(&heaps, &slot);
}

/* Not inlined: a chain of calls may use 512 bytes of stack in all, and each frame is rounded up
 * to 32. */
static __noinline void start_sample(struct sample *sample, const struct heap *heap,
				    enum event_kind kind, __u64 address)
{
	*sample = (struct sample){
		{bpf_ktime_get_ns(), heap->process, visible_id(bpf_get_current_task_btf()), kind},
	};
	sample->payload.address = address;
}

/* A walk or a copy can take longer than the trap, and is charged by the clock. */
static __always_inline bool send_from(struct heap *heap, struct sample *sample,
				      const struct caller *caller)
{
	sample->pc = caller->pc;
	bool sent = send_call_sample(sample, caller->sp, caller->fp);
	__u64 took = bpf_ktime_get_ns() - sample->event.time;
	struct meter *meter = find_meter(heap->meter);

	if (meter)
		__sync_fetch_and_add(&meter->spent_ns, took < MAX_STACK_NS ? took : MAX_STACK_NS);
	return sent;
}

static __always_inline void count_heap_loss(struct heap *heap, enum loss loss)
{
	__sync_fetch_and_add(&heap->lost_events, 1);
	count_loss(loss);
}

/* Counts a free towards the heap as a whole. born is what take_block returned. */
static __always_inline void count_free(struct heap *heap, __u64 born)
{
	__sync_fetch_and_add(&heap->net_blocks, -1);
	if (!born)
		__sync_fetch_and_add(&heap->unknown_frees, 1);
}

/* A block is taken with probability size / sample_bytes, and always once it is that large. */
static __always_inline bool is_sampled(const struct heap *heap, __u64 size)
{
	if (size < heap_settings.min_size || size > heap_settings.max_size)
		return false;
	if (heap->mode != MODE_FULL)
		return heap->mode == MODE_WINDOW;
	return heap_settings.sample_bytes == 1 ||
	       bpf_get_prandom_u32() * heap_settings.sample_bytes >> 32 < (size ?: 1);
}

static __always_inline void count_live(struct heap *heap, __s64 change)
{
	struct heap *all = find_heap(0);

	__sync_fetch_and_add(&heap->live, change);
	if (all)
		__sync_fetch_and_add(&all->live, change);
}

/* A process may hold up to three times what is still free, so others always find room. */
static __always_inline bool within_share(const struct heap *heap)
{
	struct heap *all = find_heap(0);

	return all && (heap->mode != MODE_FULL ||
		       heap->live < 3 * (heap_settings.live_blocks - all->live));
}

static __always_inline bool put_block(struct heap *heap, __u64 address, __u64 born)
{
	struct block_key key = {address, heap->serial};

	if (heap->mode != MODE_FULL)
		return true;
	if (bpf_map_update_elem(&live_blocks, &key, &born, BPF_NOEXIST))
		return false;
	count_live(heap, 1);
	return true;
}

/* Takes a block out of the table. Returns the time of its allocation, or 0 if it was not there. */
static __always_inline __u64 take_block(struct heap *heap, __u64 address)
{
	/* Whichever block it is, it was allocated before now. */
	if (heap->mode != MODE_FULL)
		return bpf_ktime_get_ns();

	struct block_key key = {address, heap->serial};
	__u64 *found = bpf_map_lookup_elem(&live_blocks, &key);

	if (!found)
		return 0;
	__u64 born = *found;
	if (bpf_map_delete_elem(&live_blocks, &key))
		return 0;
	count_live(heap, -1);
	return born;
}

/* Reports the end of a block that take_block returned. caller may be NULL. */
__noinline int report_free(struct heap *heap, __u64 address, __u64 born, struct caller *caller)
{
	struct sample sample;
	bool sent;

	if (!heap || !born)
		return 0;
	start_sample(&sample, heap, EVENT_FREE, address);
	sample.payload.free.born_by = born;
	if (caller && sample.event.time - born < heap_settings.free_stack_within)
		sent = send_from(heap, &sample, caller);
	else
		sent = send(&sample, sizeof(sample), false);
	if (!sent)
		count_heap_loss(heap, LOSS_FREE);
	return 0;
}

/* Returns whether the block was sampled. */
__noinline int record_allocation(struct heap *heap, __u64 address, __u64 size,
				 struct caller *caller)
{
	struct sample sample;

	if (!heap || !caller)
		return 0;
	__sync_fetch_and_add(&heap->net_blocks, 1);
	if (!is_sampled(heap, size))
		return 0;
	start_sample(&sample, heap, EVENT_ALLOC, address);

	bool tracked = within_share(heap) && put_block(heap, address, sample.event.time);
	if (!tracked && (sample.payload.free.born_by = take_block(heap, address))) {
		/* An earlier block at this address was freed in a way that has no probe. */
		sample.event.kind = EVENT_FREE;
		if (!send(&sample, sizeof(sample), false))
			count_heap_loss(heap, LOSS_FREE);
		sample.event.kind = EVENT_ALLOC;
		tracked = put_block(heap, address, sample.event.time);
	}
	sample.payload.allocation.size = size;
	if (!tracked) {
		sample.event.kind = EVENT_ALLOC_UNTRACKED;
		count_loss(LOSS_LIVE_BLOCKS_FULL);
	}
	if (!send_from(heap, &sample, caller)) {
		take_block(heap, address);
		count_loss(LOSS_ALLOCATION);
	}
	return true;
}
