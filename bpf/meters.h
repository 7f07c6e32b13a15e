/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What uprobes cost each process, and the notices that keep that within its budget.
 * Notices have a ring of their own, so that no backlog of samples delays them.
 */
#pragma once

#include "events.h"

/* One process with uprobes. internal/attach writes it, unless a field says otherwise. */
struct meter {
	__u64 serial; /* Never reused, unlike the slot. It is 0 while the slot is free. */
	__u64 spent_ns; /* What its own traps have cost. Its probes add to it. */
	__u64 allowance_ns; /* At this sum a notice is sent, once. 0 is never. */
	__u64 has_breakpoints;
	__u64 cleaned_at; /* No child from before this time still has its breakpoints. */
	/* Its descendants that have no meter: how many began, and the CPU time of those that ended.
	 */
	__u64 forks, children_ns;
	__u64 unused;
};
_Static_assert(sizeof(struct meter) == 64, "a cache line");

/* Slot 0 is never used. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 8192);
	__type(key, __u32);
	__type(value, struct meter);
} meters SEC(".maps");

enum notice_kind : __u32 {
	NOTICE_ALLOWANCE_USED,
	NOTICE_INHERITED, /* A child has begun with breakpoints. */
	NOTICE_CHILD_ENDED, /* Such a child has exited, or executed another program. */
	NOTICE_OWNER_ENDED, /* The same, for the meter's own process. */
	NOTICE_STOPPING, /* The collector has been told to stop. */
};

struct notice {
	__u64 time;
	__u64 serial; /* The meter's. */
	__u64 cpu_ns; /* What a process that has ended used in all. */
	__u32 meter, pid;
	enum notice_kind kind;
	__u32 shares_memory; /* Whether a new child runs in its parent's memory, as after vfork. */
};
_Static_assert(sizeof(struct notice) == 40, "no padding");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 256 << 10);
} notices SEC(".maps");

struct notice_state {
	enum reader_state reader;
	__u32 lost; /* Set when a notice did not fit. */
	/* For stop_guard.h. */
	__u32 guarding; /* Set by the collector while it may have probes on. */
	__u32 stop_signal; /* The signal that is to stop it, or 0 after a SIGCONT. */
	__u32 obeying; /* Set by the collector while it sends itself that signal. */
	__u32 unused;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct notice_state);
} notice_states SEC(".maps");

static __always_inline struct meter *find_meter(__u32 slot)
{
	return bpf_map_lookup_elem(&meters, &slot);
}

static __always_inline struct notice_state *get_notice_state(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&notice_states, &zero);
}

/* Sends a notice. One that is not urgent waits while the reader rests. */
static __always_inline bool notify(struct notice *notice, bool urgent)
{
	struct notice_state *state = get_notice_state();

	if (!state)
		return false;
	if (bpf_ringbuf_output(&notices, notice, sizeof(*notice), BPF_RB_NO_WAKEUP)) {
		state->lost = true;
		return false;
	}
	if (state->reader == READER_ASLEEP || (state->reader == READER_RESTING && urgent))
		wake_reader(&notices, &state->reader);
	return true;
}

/* Charges a process for a trap. The collector is told once when the allowance is used up. */
static __always_inline void charge_meter(__u32 slot, __u64 cost_ns)
{
	struct meter *meter = find_meter(slot);

	if (!meter)
		return;
	__sync_fetch_and_add(&meter->spent_ns, cost_ns);

	__u64 allowance = meter->allowance_ns;
	if (!allowance || meter->spent_ns < allowance)
		return;
	struct notice notice = {.serial = meter->serial, .meter = slot};

	notice.kind = NOTICE_ALLOWANCE_USED;
	meter->allowance_ns = 0;
	if (!notify(&notice, true))
		meter->allowance_ns = allowance;
}
