// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/*
 * Says which of a process's mappings were made with MAP_NORESERVE, as jemalloc and mimalloc make
 * theirs. Only smaps has that otherwise, and reading it stalls a large process. Needs Linux 5.17.
 */
#include "selection.h"

#define VM_NORESERVE 0x200000
#define MAX_ADDRESSES 256

struct vm_area_struct {
	unsigned long vm_flags;
} __attribute__((preserve_access_index));

enum reserve : __u8 {
	RESERVE_UNKNOWN,
	RESERVE_USUAL,
	RESERVE_NONE,
};

struct question {
	__u32 tid, count;
	__u64 addresses[MAX_ADDRESSES];
	enum reserve answers[MAX_ADDRESSES];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct question);
} questions SEC(".maps");

static long note_flags(struct task_struct *task, struct vm_area_struct *mapping, __u64 *flags)
{
	*flags = mapping->vm_flags;
	return 0;
}

SEC("iter/task")
int answer_question(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	__u32 zero = 0;
	struct question *q = bpf_map_lookup_elem(&questions, &zero);

	if (!task || !q || visible_id(task) != q->tid)
		return 0;
	for (__u32 i = 0; i < MAX_ADDRESSES && i < q->count; i++) {
		__u64 flags = 0;

		/* It gives up at once if the process is changing its mappings. */
		if (!bpf_find_vma(task, q->addresses[i], note_flags, &flags, 0))
			q->answers[i] = RESERVE_USUAL + (flags & VM_NORESERVE) / VM_NORESERVE;
	}
	return 0;
}
