/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Who a task is, and whether it is selected. */
#pragma once

#include "events.h"

struct task_key {
	__u64 start_time; /* The process's, so that a reused pid matches nothing. */
	__u32 pid;
	__u32 tid; /* 0 for the whole process. */
};
_Static_assert(sizeof(struct task_key) == 16, "hashed, so no padding");

enum selection_flag : __u32 {
	SELECT_THREADS = 1 << 0, /* Its threads are sampled. */
	SELECT_BY_THREAD = 1 << 1, /* Some threads have entries, which take precedence. */
	SELECT_CHILDREN = 1 << 2,
};

struct selection {
	enum selection_flag flags;
	/*
	 * Names the current mappings in the cache of unwind rules. It is 0 until the
	 * collector has looked at the process, and holds for one exec_count only.
	 */
	__u32 space;
	__u32 exec_count;
};

/* The process tracker writes it. So do fork and exit, which cannot wait for it. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 32768);
	__type(key, struct task_key);
	__type(value, struct selection);
} selected SEC(".maps");

static __always_inline struct upid *upid_at(struct pid *pid, __u32 level)
{
	return (void *)((__u64)pid + bpf_core_field_offset(pid->numbers) +
			level * bpf_core_type_size(struct upid));
}

/* Returns a thread's id in the collector's namespace, or 0 if it is outside it. */
static __always_inline __u32 visible_id(struct task_struct *task)
{
	if (!settings.pid_level)
		return task->pid;

	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	if (BPF_CORE_READ(pid, level) < settings.pid_level)
		return 0;
	struct upid *upid = upid_at(pid, settings.pid_level);
	if ((__u64)BPF_CORE_READ(upid, ns) != settings.pid_namespace)
		return 0;
	return BPF_CORE_READ(upid, nr);
}

static __always_inline struct process_id identify(struct task_struct *task)
{
	struct task_struct *leader = task->group_leader;

	return (struct process_id){leader->start_time, visible_id(leader), task->self_exec_id};
}

static __always_inline struct task_key key_of(const struct process_id *process, __u32 tid)
{
	return (struct task_key){process->start_time, process->pid, tid};
}

static __always_inline struct selection *find_selection(const struct process_id *process, __u32 tid)
{
	struct task_key key = key_of(process, tid);

	return bpf_map_lookup_elem(&selected, &key);
}

static __always_inline __u32 space_of(const struct selection *selection,
				      const struct process_id *process)
{
	return selection && selection->exec_count == process->exec_count ? selection->space : 0;
}

static __always_inline bool thread_is_selected(const struct selection *selection,
					       const struct event *event)
{
	if (selection->flags & SELECT_BY_THREAD)
		selection = find_selection(&event->process, event->tid) ?: selection;
	return selection->flags & SELECT_THREADS;
}
