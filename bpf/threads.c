// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/*
 * Lists the threads of one process, with the registers that the kernel saved when each last entered
 * it. For a thread that is running, that was at the last interrupt.
 */
#include "registers.h"
#include "selection.h"

struct task_struct___running {
	int on_cpu;
} __attribute__((preserve_access_index));

struct thread_state {
	__u64 registers[USER_REGISTER_WORDS];
	__u64 stack_pointer, thread_pointer;
	__u32 tid, is_running;
	char comm[16];
};

/* The pid to list. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} listed SEC(".maps");

/* So that Go gets the type. */
const struct thread_state *unused_thread_state;

SEC("iter/task")
int list_threads(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	__u32 zero = 0;
	__u32 *pid = bpf_map_lookup_elem(&listed, &zero);

	if (!task || !pid || task->flags & PF_EXITING || visible_id(task->group_leader) != *pid)
		return 0;

	struct thread_state out = {.tid = visible_id(task), .thread_pointer = THREAD_POINTER(task)};
	struct task_struct___running *scheduled = (void *)task;

	if (bpf_probe_read_kernel(out.registers, sizeof(out.registers),
				  (void *)bpf_task_pt_regs(task)))
		return 0;
	out.stack_pointer = ((struct registers *)out.registers)->sp;
	/* A kernel for one CPU has no such field, and that CPU is running this program. */
	if (bpf_core_field_exists(scheduled->on_cpu))
		out.is_running = BPF_CORE_READ_BITFIELD_PROBED(scheduled, on_cpu);
	bpf_probe_read_kernel(out.comm, sizeof(out.comm), task->comm);
	bpf_seq_write(ctx->meta->seq, &out, sizeof(out));
	return 0;
}
