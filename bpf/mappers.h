/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The processes whose mappings are followed, and the page faults in them. */
#pragma once

#include "faults.h"

/* The value is what the kernel has found for the call that holds the address space's lock, or 0. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, struct process_id);
	__type(value, __u64);
} mappers SEC(".maps");

/*
 * Faults are sampled by time, so that the copying of a block does not outweigh the line that fills
 * it. A process has a clock for each of several parts of its addresses, so that one busy part hides
 * no other.
 */
#define FAULT_GAP_NS 250000000ULL
#define FAULT_PARTS 8
#define PART_BITS 22

/* When a fault was last sent, by a hash. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1024);
	__type(key, __u32);
	__type(value, __u64);
} fault_clocks SEC(".maps");

SEC("perf_event")
int on_page_fault(struct fault_context *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct event event = {.process = identify(task), .kind = EVENT_PAGE_FAULT};

	if (!bpf_map_lookup_elem(&mappers, &event.process) || !has_user_stack(task))
		return 0;

	__u64 address = ctx->address;
	__u32 index =
		(event.process.pid * FAULT_PARTS + (address >> PART_BITS) % FAULT_PARTS) % 1024;
	__u64 *last = bpf_map_lookup_elem(&fault_clocks, &index);

	event.time = bpf_ktime_get_ns();
	if (!last || event.time - *last < FAULT_GAP_NS)
		return 0;
	*last = event.time;
	send_fault(&event, &(union payload){.words = {address}});
	return 0;
}
