// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/* Holds the maps that the other objects share, and finds the collector's PID namespace. */
#include "stack.h"

const struct stack_registers *export_stack_registers;
const struct stack_page *export_stack_page;
const struct lifecycle *export_lifecycle;
const struct sample *export_sample;
const enum loss *export_loss;
const enum free_source *export_free_source;

/* Where find_namespace puts its answer. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct knobs);
} found SEC(".maps");

/* Never attached: the collector runs it, and it runs in the collector's own thread. */
SEC("raw_tp")
int find_namespace(void *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	__u32 zero = 0;
	struct knobs *out = bpf_map_lookup_elem(&found, &zero);

	if (!out)
		return 1;
	out->pid_level = BPF_CORE_READ(pid, level);
	struct upid *upid = upid_at(pid, out->pid_level);
	out->pid_namespace = (__u64)BPF_CORE_READ(upid, ns);
	return 0;
}
const struct section *export_section;
