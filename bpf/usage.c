// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/* Reads the kernel's counters of what each selected process holds. It costs them nothing. */
#include "files.h"
#include "selection.h"

/* The indexes of a process's counters. */
#define MM_ANONPAGES 1
#define MM_SWAPENTS 2
#define MM_SHMEMPAGES 3

enum cgroup_subsys_id {
	memory_cgrp_id
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct percpu_counter {
	__s64 count;
};

struct mm_struct___per_cpu {
	struct percpu_counter rss_stat[4];
};

struct mm_rss_stat {
	struct {
		__s64 counter;
	} count[4];
};

/* Before Linux 6.2. */
struct mm_struct___atomic {
	struct mm_rss_stat rss_stat;
};

struct kernfs_node {
	__u64 id;
};

struct cgroup {
	struct kernfs_node *kn;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
};

struct task_struct___cgroups {
	struct css_set *cgroups;
};

#pragma clang attribute pop

struct counters {
	struct process_id process;
	__s64 anonymous_pages, shared_pages, swapped_pages;
	__u64 cgroup; /* The id of its memory cgroup, or 0. */
	__u32 threads, descriptors;
};

/* Keeps the type in the object, for the Go bindings. */
const struct counters *unused_counters;

/* If the kernel has neither layout, the program does not load. */
#define PAGES(mm, index)                                                                           \
	(bpf_core_field_exists(struct mm_struct___atomic, rss_stat)                                \
		 ? BPF_CORE_READ((struct mm_struct___atomic *)mm, rss_stat.count[index].counter)   \
		 : BPF_CORE_READ((struct mm_struct___per_cpu *)mm, rss_stat[index].count))

static __always_inline __u64 memory_cgroup_of(struct task_struct *task)
{
	if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, memory_cgrp_id))
		return 0;

	struct css_set *set = BPF_CORE_READ((struct task_struct___cgroups *)task, cgroups);
	struct cgroup_subsys_state *state;
	__u64 offset = bpf_core_field_offset(struct css_set, subsys) +
		       sizeof(state) * bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id);

	bpf_probe_read_kernel(&state, sizeof(state), (void *)set + offset);
	return BPF_CORE_READ(state, cgroup, kn, id);
}

/* A process whose main thread has exited is listed once for each other thread. */
SEC("iter/task")
int list_counters(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;

	if (!task || task->flags & (PF_KTHREAD | PF_EXITING))
		return 0;
	if (task->pid != task->tgid && !(task->group_leader->flags & PF_EXITING))
		return 0;

	struct mm_struct *mm = BPF_CORE_READ(task, mm);
	struct counters out = {.process = identify(task)};

	if (!mm || BPF_CORE_READ_BITFIELD_PROBED(task, in_execve) ||
	    !find_selection(&out.process, 0))
		return 0;
	out.anonymous_pages = PAGES(mm, MM_ANONPAGES);
	out.shared_pages = PAGES(mm, MM_SHMEMPAGES);
	out.swapped_pages = PAGES(mm, MM_SWAPENTS);
	out.cgroup = memory_cgroup_of(task);
	out.threads = task->signal->live.counter;
	out.descriptors = count_descriptors(task);
	bpf_seq_write(ctx->meta->seq, &out, sizeof(out));
	return 0;
}
