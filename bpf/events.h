/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The ring buffer that all programs share, and what its records begin with. */
#pragma once

#include "kernel.h"

/* Set once by the loader. The verifier removes the code that they turn off. */
struct knobs {
	__u64 pid_namespace; /* The collector's, as a kernel address. */
	__u32 pid_level; /* Its depth. 0 is the host's. */
	__u32 ring_bytes;
	__u32 stack_depth;
	__u32 stack_pages;
	__u32 reads_python, reads_jits;
};
const volatile struct knobs settings;

/* One program run by one process: a pid can be reused, and can exec. */
struct process_id {
	__u64 start_time;
	__u32 pid; /* In the collector's namespace, as is every id that leaves the kernel. */
	__u32 exec_count;
};

enum event_kind : __u32 {
	/* struct lifecycle */
	EVENT_RUNNING,
	EVENT_FORK,
	EVENT_EXEC,
	EVENT_EXIT,
	EVENT_LEADER_EXIT, /* The main thread has exited, or another thread after it. */
	EVENT_RENAME,
	EVENT_CGROUP_MOVE,
	/* The parts of a stack copy. They precede their sample, and have its time and thread. */
	EVENT_REGISTERS,
	EVENT_STACK_PAGE,
	/* struct sample, with the member of union payload that is named here. */
	EVENT_CPU, /* None. */
	EVENT_ALLOC, /* allocation */
	EVENT_ALLOC_UNTRACKED, /* allocation, of a block whose free will not be sent. */
	EVENT_FREE, /* free */
	EVENT_MAP, /* mapping */
	EVENT_REMAP, /* mapping */
	EVENT_UNMAP, /* unmapping */
	EVENT_USDT_ALLOC, /* usdt_allocation */
	EVENT_USDT_FREE, /* usdt_free */
	EVENT_OFF_CPU, /* listed_wait */
	EVENT_ON_CPU, /* ended_wait */
	EVENT_KERNEL_ALLOC, /* kernel_allocation */
	EVENT_CUDA_ALLOC, /* cuda_allocation */
	EVENT_CUDA_FREE, /* cuda_free */
	EVENT_CUDA_RESET, /* cuda_free, of every block that there was when it began. */
	EVENT_CUDA_COPY, /* cuda_copy */
	EVENT_SYSCALL_MAP, /* new_mapping */
	EVENT_SYSCALL_MOVE, /* mapping */
	EVENT_SYSCALL_UNMAP, /* unmapping */
	EVENT_PAGE_FAULT, /* address */
	EVENT_CONTAINER_FAULT, /* container */
	EVENT_JAVA_ALLOC, /* java_allocation */
	EVENT_JAVA_OVER_BUDGET, /* None. */
};

struct event {
	__u64 time; /* CLOCK_MONOTONIC */
	struct process_id process;
	__u32 tid;
	enum event_kind kind;
};
_Static_assert(sizeof(struct event) == 32, "no padding");

enum task_flag : __u32 {
	TASK_KERNEL_THREAD = 1 << 0,
	TASK_LEADER_GONE = 1 << 1,
	TASK_INHERITED_SELECTION = 1 << 2,
	/* These two are for EVENT_EXIT. */
	TASK_KILLED = 1 << 3,
	TASK_OUT_OF_MEMORY = 1 << 4,
};

struct lifecycle {
	struct event event;
	struct process_id parent;
	char comm[16];
	enum task_flag flags;
	__u32 unused;
};

enum loss : __u32 {
	LOSS_LIFECYCLE,
	LOSS_PROCESS_TABLE_FULL,
	LOSS_CPU_SAMPLE,
	LOSS_ALLOCATION,
	LOSS_FREE,
	LOSS_LIVE_BLOCKS_FULL,
	LOSS_THREAD_TABLE_FULL,
	LOSS_UNFINISHED_CALL,
	LOSS_MAPPING,
	LOSS_CUDA_COPY,
	LOSS_CALL_SERIES_FULL,
	LOSS_KINDS,
};

/* These keep no table of blocks in the kernel, so after a lost free any block may be gone. */
enum free_source : __u32 {
	FREES_OF_USDT,
	FREES_OF_CUDA,
	FREE_SOURCES,
};
#define LOSS_BUCKETS 1024

/* What the reader of a ring is doing. It sets this, and whoever wakes it clears it. */
enum reader_state : __u32 {
	READER_AWAKE,
	READER_ASLEEP,
	READER_RESTING, /* Asleep for a short time, because it has been woken too often. */
};

struct channel_state {
	__u64 losses[LOSS_KINDS];
	enum reader_state reader;
	__u64 free_lost_at[FREE_SOURCES][LOSS_BUCKETS]; /* By pid, modulo the size. */
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096); /* settings.ring_bytes */
} events SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct channel_state);
} channel SEC(".maps");

static __always_inline struct channel_state *get_channel(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&channel, &zero);
}

static __always_inline void count_loss(enum loss loss)
{
	struct channel_state *c = get_channel();

	if (c)
		__sync_fetch_and_add(&c->losses[loss], 1);
}

static __always_inline void note_lost_free(enum free_source source, __u32 pid)
{
	struct channel_state *c = get_channel();

	if (c)
		c->free_lost_at[source][pid % LOSS_BUCKETS] = bpf_ktime_get_ns();
	count_loss(LOSS_FREE);
}

/* Reports whether less than the given number of sixteenths of the ring is in use. */
static __always_inline bool ring_below(__u32 sixteenths)
{
	return bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) <
	       settings.ring_bytes / 16 * sixteenths;
}

/* Call it only after a record is sent: the reader sets its state and then looks at the ring. */
static __always_inline void wake_reader(void *ring, enum reader_state *reader)
{
	void *bell = bpf_ringbuf_reserve(ring, 8, 0);

	if (bell) {
		*reader = READER_AWAKE;
		bpf_ringbuf_discard(bell, BPF_RB_FORCE_WAKEUP);
	}
}

static __always_inline bool reader_is_resting(void)
{
	struct channel_state *c = get_channel();

	return c && c->reader == READER_RESTING;
}

/*
 * Sends a record. A wake-up costs the target more than the record does, so the
 * reader sleeps on until a record is urgent or the ring begins to fill.
 */
static __always_inline bool send(void *record, __u64 size, bool urgent)
{
	if (bpf_ringbuf_output(&events, record, size, BPF_RB_NO_WAKEUP))
		return false;

	struct channel_state *c = get_channel();
	if (c && c->reader != READER_AWAKE && (urgent || !ring_below(2)))
		wake_reader(&events, &c->reader);
	return true;
}
