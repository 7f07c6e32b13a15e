// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/*
 * Follows the descendants of processes with uprobes. A forked child has its parent's
 * breakpoints but runs none of its programs, so its traps cannot be seen. The
 * collector hears of it from here, charges its CPU time, and removes them.
 */
#include "meters.h"
#include "selection.h"
#include "stop_guard.h"

/* The most that is added for CPU time that the scheduler has yet to count. */
#define UNCOUNTED_NS 1000000

enum tie_kind : __u32 {
	TIE_OWNER, /* The meter is the process's own. */
	TIE_CLEAN_CHILD,
	TIE_CHILD_WITH_BREAKPOINTS, /* It was born with them. See meter.cleaned_at. */
};

/* Ties a process to the meter that pays for it, until it exits or executes another program. */
struct tie {
	__u64 serial; /* The meter's. */
	__u64 born;
	__u32 meter;
	enum tie_kind kind;
};

/* The collector enters owners. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, struct process_id);
	__type(value, struct tie);
} ties SEC(".maps");

/* Keeps the type in the object, for the Go bindings. */
const struct notice *export_notice;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sched_entity {
	__u64 sum_exec_runtime;
};

struct sched_info {
	unsigned long long run_delay;
};

struct signal_struct___times {
	unsigned long long sum_sched_runtime;
};

struct task_struct___times {
	struct sched_entity se;
	struct sched_info sched_info;
	struct signal_struct___times *signal;
	unsigned long nvcsw;
	__u64 start_time;
};

#pragma clang attribute pop

static __always_inline struct meter *meter_of(const struct tie *tie)
{
	struct meter *meter = tie ? find_meter(tie->meter) : NULL;

	return meter && meter->serial == tie->serial ? meter : NULL;
}

static __always_inline bool has_breakpoints(const struct tie *tie, const struct meter *meter)
{
	if (tie->kind == TIE_OWNER)
		return meter->has_breakpoints;
	return tie->kind == TIE_CHILD_WITH_BREAKPOINTS && tie->born > meter->cleaned_at;
}

SEC("tp_btf/sched_process_fork")
int on_child_start(__u64 *args)
{
	struct task_struct *parent = (void *)args[0], *child = (void *)args[1];

	if (child->pid != child->tgid)
		return 0;

	struct process_id id = identify(parent);
	struct tie *from = bpf_map_lookup_elem(&ties, &id);
	struct meter *meter = meter_of(from);

	if (!meter)
		return 0;
	__sync_fetch_and_add(&meter->forks, 1);

	struct tie tie = {from->serial, bpf_ktime_get_ns(), from->meter, TIE_CLEAN_CHILD};

	id = identify(child);
	if (has_breakpoints(from, meter)) {
		struct notice notice = {tie.born, tie.serial, 0, tie.meter, id.pid};

		notice.kind = NOTICE_INHERITED;
		notice.shares_memory = BPF_CORE_READ(child, mm) == BPF_CORE_READ(parent, mm);
		notify(&notice, false);
		tie.kind = TIE_CHILD_WITH_BREAKPOINTS;
	}
	if (bpf_map_update_elem(&ties, &id, &tie, BPF_ANY))
		count_loss(LOSS_PROCESS_TABLE_FULL);
	return 0;
}

/*
 * Finds a lower and an upper estimate of the CPU time of the current task's process.
 * The scheduler counts it only at ticks and switches, which a short life may not have had.
 */
static __always_inline void estimate_cpu_time(void *current, __u64 *least, __u64 *most)
{
	struct task_struct___times *task = current;
	__u64 counted = BPF_CORE_READ(task, se.sum_exec_runtime);
	__s64 uncounted = bpf_ktime_get_ns() - BPF_CORE_READ(task, start_time) - counted;

	if (bpf_core_field_exists(task->sched_info.run_delay))
		uncounted -= BPF_CORE_READ(task, sched_info.run_delay);
	if (uncounted < 0)
		uncounted = 0;
	*least = counted + BPF_CORE_READ(task, signal, sum_sched_runtime);
	/* A task that has never slept has run whenever it was not waiting for a CPU. */
	if (BPF_CORE_READ(task, nvcsw))
		*most = *least + (uncounted < UNCOUNTED_NS ? uncounted : UNCOUNTED_NS);
	else
		*most = *least += uncounted;
}

static __always_inline int end_tie(struct task_struct *task, struct process_id id)
{
	struct tie *tie = bpf_map_lookup_elem(&ties, &id);
	struct meter *meter = meter_of(tie);

	if (meter) {
		struct notice notice = {bpf_ktime_get_ns(), tie->serial, 0, tie->meter, id.pid};
		bool owner = tie->kind == TIE_OWNER;
		__u64 least;

		estimate_cpu_time(task, &least, &notice.cpu_ns);
		if (!owner)
			__sync_fetch_and_add(&meter->children_ns, least);
		notice.kind = owner ? NOTICE_OWNER_ENDED : NOTICE_CHILD_ENDED;
		if (tie->kind != TIE_CLEAN_CHILD)
			notify(&notice, owner);
	}
	if (tie)
		bpf_map_delete_elem(&ties, &id);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int on_child_exec(__u64 *args)
{
	struct task_struct *task = (void *)args[0];
	struct process_id before = identify(task);

	before.exec_count--;
	return end_tie(task, before);
}

SEC("tp_btf/sched_process_exit")
int on_child_exit(__u64 *args)
{
	struct task_struct *task = (void *)args[0];

	return task->signal->live.counter ? 0 : end_tie(task, identify(task));
}
