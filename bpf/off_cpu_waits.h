/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Since when each thread has been off its CPU, and which waits are reported. */
#pragma once

#include "kernel.h"

#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_DEAD 0x80
#define TASK_WAKING 0x200
#define TASK_NOLOAD 0x400

struct task_struct___scheduler {
	unsigned int __state;
	int on_cpu;
	unsigned int sched_contributes_to_load : 1;
	unsigned long nvcsw, nivcsw;
} __attribute__((preserve_access_index));

#define SCHEDULER(task) ((struct task_struct___scheduler *)(task))

enum wait_state : __u32 {
	WAIT_OVER = 0,
	WAIT_INTERRUPTIBLE = 1 << 0,
	WAIT_UNINTERRUPTIBLE = 1 << 1,
	WAIT_RUNNABLE = 1 << 2,
	WAIT_NEEDS_STACK = 1 << 3, /* Over, but its sample is still in its CPU's scratch slot. */
};

struct wait {
	__u64 task;
	__u64 since;
	__u32 switches; /* The thread's count. With any other, the entry is out of date. */
	/* Equal to switches once the collector charges the wait, and so must hear of its end. */
	__u32 followed;
	enum wait_state state;
	__u32 claims;
};
_Static_assert(sizeof(struct wait) == 32, "two to a cache line");

struct wait_filter {
	__u64 min_duration, max_duration;
	enum wait_state states;
	bool user_stacks, kernel_stacks;
};
const volatile struct wait_filter filter;

enum wait_loss : __u32 {
	WAIT_LOSS_RING_FULL,
	WAIT_LOSS_TABLE_FULL,
	WAIT_LOSS_END_UNSEEN,
	WAIT_LOSS_KINDS,
};

/*
 * Every thread has an entry, selected or not: finding that out at each switch would
 * cost more than the entry does. Task storage would have to be allocated under the
 * run queue's lock, which can deadlock. A thread gets the slot that its key
 * hashes to, which takes no helper call to find, unless another has it.
 */
#define SLOT_BITS 15

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << SLOT_BITS);
	__type(key, __u32);
	__type(value, struct wait);
} waits SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1 << 16);
	__type(key, __u64);
	__type(value, struct wait);
} more_waits SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, WAIT_LOSS_KINDS);
	__type(key, enum wait_loss);
	__type(value, __u64);
} wait_losses SEC(".maps");

static __always_inline void count_wait_loss(enum wait_loss loss)
{
	__u64 *count = bpf_map_lookup_elem(&wait_losses, &loss);

	if (count)
		__sync_fetch_and_add(count, 1);
}

/*
 * Names a thread by its task_struct, which unlike its id survives exec. The verifier
 * lets no pointer be hashed, but the difference of two is a number.
 */
static __always_inline __u64 key_of_task(struct task_struct *task)
{
	__u64 key = (__u64)task;

	asm volatile("%0 -= %1" : "+r"(key) : "r"(&filter));
	return key;
}

static __always_inline __u32 slot_of(__u64 task)
{
	return task * 0x9e3779b97f4a7c15ULL >> (64 - SLOT_BITS);
}

static __always_inline struct wait *find_slot(__u64 task)
{
	__u32 slot = slot_of(task);

	return bpf_map_lookup_elem(&waits, &slot);
}

static __always_inline struct wait *find_wait(__u64 task)
{
	struct wait *wait = find_slot(task);

	return wait && wait->task == task ? wait : bpf_map_lookup_elem(&more_waits, &task);
}

/* Adds an entry that has no slot, unless the thread has one such. */
static __always_inline struct wait *add_wait(const struct wait *first)
{
	bpf_map_update_elem(&more_waits, &first->task, first, BPF_NOEXIST);

	struct wait *wait = bpf_map_lookup_elem(&more_waits, &first->task);
	if (!wait)
		count_wait_loss(WAIT_LOSS_TABLE_FULL);
	return wait;
}

/* Returns the entry in which the current thread is to begin a wait. */
static __always_inline struct wait *own_wait(__u64 task, struct wait *found)
{
	struct wait *slot = find_slot(task);

	if (slot && !slot->claims) {
		__sync_fetch_and_add(&slot->claims, 1);
		if (*(volatile __u32 *)&slot->claims == 1) {
			slot->task = task;
			if (found)
				bpf_map_delete_elem(&more_waits, &task);
			return slot;
		}
		__sync_fetch_and_add(&slot->claims, -1);
	}
	return found ?: add_wait(&(struct wait){task});
}

static __always_inline void remove_wait(__u64 task)
{
	struct wait *slot = find_slot(task);

	if (slot && slot->task == task) {
		slot->task = 0;
		__sync_fetch_and_add(&slot->claims, -1);
	}
	bpf_map_delete_elem(&more_waits, &task);
}

static __always_inline __u32 switches_of(struct task_struct *task)
{
	return SCHEDULER(task)->nvcsw + SCHEDULER(task)->nivcsw;
}

static __always_inline bool is_on_cpu(struct task_struct *task)
{
	if (!bpf_core_field_exists(SCHEDULER(task)->on_cpu))
		return task == bpf_get_current_task_btf();
	return BPF_CORE_READ_BITFIELD_PROBED(SCHEDULER(task), on_cpu);
}

/* Uninterruptible is what ps shows as D. Idle and stopped threads are interruptible. */
static __always_inline enum wait_state classify(struct task_struct *task, __u32 state)
{
	if (!state)
		return WAIT_RUNNABLE;
	/* A waker on another CPU can overwrite the state before the thread has left its own. */
	bool deep =
		state == TASK_WAKING
			? BPF_CORE_READ_BITFIELD_PROBED(SCHEDULER(task), sched_contributes_to_load)
			: (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE;

	return deep ? WAIT_UNINTERRUPTIBLE : WAIT_INTERRUPTIBLE;
}

/* Reports whether a wait that lasts until end passes the filter. */
static __always_inline bool counts(const struct wait *wait, __u32 switches, __u64 end)
{
	__s64 duration = end - wait->since;

	return duration >= (__s64)filter.min_duration && duration <= (__s64)filter.max_duration &&
	       wait->state & filter.states && wait->switches == switches;
}
