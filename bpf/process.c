// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/* Reports processes as they start, change and end, and passes selection on to children. */
#include "selection.h"

#define SIGKILL 9

/* Whether the collector has anything to decide or attach when a process changes. */
const volatile bool changes_are_urgent;

/* Returns false for a process that the collector cannot see. */
static __always_inline bool describe(struct lifecycle *out, struct task_struct *task,
				     enum event_kind kind)
{
	*out = (struct lifecycle){.event = {.process = identify(task), .kind = kind}};
	if (!out->event.process.pid)
		return false;
	out->event.time = bpf_ktime_get_ns();
	out->parent = identify(task->real_parent);
	if (task->flags & PF_KTHREAD)
		out->flags = TASK_KERNEL_THREAD;
	bpf_core_read(out->comm, sizeof(out->comm), &task->group_leader->comm);
	return true;
}

static __always_inline int report(struct lifecycle *change, bool urgent)
{
	enum event_kind kind = change->event.kind;
	/* Forks and exits can come by the thousand, and leave nothing to be read in a hurry. */
	bool can_wait = (kind == EVENT_FORK || kind == EVENT_EXIT) && reader_is_resting();

	if (!send(change, sizeof(*change), (urgent || changes_are_urgent) && !can_wait))
		count_loss(LOSS_LIFECYCLE);
	return 0;
}

SEC("tp_btf/sched_process_fork")
int on_fork(__u64 *args)
{
	struct task_struct *parent = (void *)args[0], *child = (void *)args[1];
	struct lifecycle change;

	if (child->pid != child->tgid || !describe(&change, child, EVENT_FORK))
		return 0;
	/* The mappings come from the caller, which CLONE_PARENT makes a sibling. */
	change.parent = identify(parent);

	struct selection *from = find_selection(&change.parent, 0);
	if (from && from->flags & SELECT_CHILDREN) {
		struct task_key key = key_of(&change.event.process, 0);
		struct selection inherited = {.flags = SELECT_THREADS | SELECT_CHILDREN};

		if (bpf_map_update_elem(&selected, &key, &inherited, BPF_ANY))
			count_loss(LOSS_PROCESS_TABLE_FULL);
		else
			change.flags |= TASK_INHERITED_SELECTION;
	}
	return report(&change, !(change.flags & TASK_INHERITED_SELECTION));
}

SEC("tp_btf/sched_process_exec")
int on_exec(__u64 *args)
{
	struct lifecycle change;

	return describe(&change, (void *)args[0], EVENT_EXEC) ? report(&change, false) : 0;
}

static __always_inline bool is_execing(struct signal_struct *signal)
{
	if (bpf_core_field_exists(signal->group_exec_task))
		return BPF_CORE_READ(signal, group_exec_task);
	return BPF_CORE_READ(signal, group_exit_task);
}

/* The OOM killer also marks a process that is ending anyway, so the signal must match. */
static __always_inline enum task_flag cause_of_exit(struct signal_struct *signal)
{
	int killed_by = signal->flags & SIGNAL_GROUP_EXIT ? signal->group_exit_code & 0x7f : 0;

	if (killed_by == SIGKILL && BPF_CORE_READ(signal, oom_mm))
		return TASK_OUT_OF_MEMORY;
	return killed_by ? TASK_KILLED : 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *args)
{
	struct task_struct *task = (void *)args[0];
	struct signal_struct *signal = task->signal;
	bool last = !signal->live.counter;
	/* A main thread also goes first when its process exits, or another thread execs. */
	bool leaderless = task->group_leader->flags & PF_EXITING &&
			  !(signal->flags & SIGNAL_GROUP_EXIT) && !is_execing(signal);
	struct lifecycle change;

	if (!last && !leaderless)
		return 0;
	if (!describe(&change, task, last ? EVENT_EXIT : EVENT_LEADER_EXIT))
		return 0;
	change.event.tid = visible_id(task);
	if (last) {
		struct task_key key = key_of(&change.event.process, 0);

		bpf_map_delete_elem(&selected, &key);
		change.flags |= cause_of_exit(signal);
	}
	return report(&change, false);
}

SEC("tp_btf/task_rename")
int on_rename(__u64 *args)
{
	struct task_struct *task = (void *)args[0];
	struct lifecycle change;

	if (task->pid != task->tgid || BPF_CORE_READ_BITFIELD_PROBED(task, in_execve) ||
	    !describe(&change, task, EVENT_RENAME))
		return 0;
	/* The tracepoint comes before the change. */
	bpf_probe_read_kernel_str(change.comm, sizeof(change.comm), (void *)args[1]);
	return report(&change, false);
}

SEC("tp_btf/cgroup_attach_task")
int on_cgroup_move(__u64 *args)
{
	struct lifecycle change;

	return describe(&change, (void *)args[2], EVENT_CGROUP_MOVE) ? report(&change, false) : 0;
}

/* Lists the running processes. /proc gives neither exact start times nor exec counts. */
SEC("iter/task")
int list_processes(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct lifecycle running;

	if (!task || task->pid != task->tgid || !task->signal->live.counter ||
	    !describe(&running, task, EVENT_RUNNING))
		return 0;
	if (task->flags & PF_EXITING)
		running.flags |= TASK_LEADER_GONE;
	bpf_seq_write(ctx->meta->seq, &running, sizeof(running));
	return 0;
}
