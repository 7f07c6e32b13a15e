// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/*
 * Finds the lines that add to Python's large lists and dicts. No probe can see those calls, but now
 * and then one of them is the first to touch a page. The thread's registers then lead to the
 * container. They may only seem to, so the next scan checks that there is one.
 */
#include "faults.h"

#define LEAST_ITEMS 1024
/* In each stretch of 4 ms a process has so many faults looked at, and in each of 134 ms so many
 * sent. */
#define LOOKING_BITS 22
#define MAX_LOOKS 8
#define SENDING_BITS 27
#define MAX_SENT 3

#ifdef __TARGET_ARCH_x86
#define GENERAL_REGISTERS 15
#else
#define GENERAL_REGISTERS 29
#endif

/* Threads may race for it, which only makes the limits less exact. */
struct filler {
	/* Tables and lists are counted apart, since brief tables can be very many. */
	__u64 looking_in, table_in, list_in;
	__u32 looks, tables, lists;
	/* The container of the last sample. A new table has many faults in a row. */
	struct container last;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, struct process_id);
	__type(value, struct filler);
} fillers SEC(".maps");

/* These are the same from Python 3.9 to 3.14, but for the two forms of a dict's table. */
union head {
	struct {
		__u64 count, type, length, items, room;
	} list;
	struct {
		__u64 count, slots, lookup, usable, used;
	} old_table;
	struct {
		__u64 count;
		__u8 slots_bits, others[7];
		__u64 usable, used;
	} table;
};

/* Reports whether a fault lies in a table that has no entries yet. A slot takes less than 32 bytes.
 */
static __always_inline bool is_new_table(__u64 slots, __u64 usable, __u64 used, __u64 offset)
{
	return slots >= LEAST_ITEMS && usable == 2 * slots / 3 && !used && offset < 32 * slots;
}

/* Reports whether a fault lies where a list gets its next item, or has just got one. After a fork,
 * any store to an item has a fault. */
static __always_inline bool is_at_end(__u64 length, __u64 offset)
{
	return offset / 8 == length || offset / 8 + 1 == length;
}

/* Returns whether found->address is a container in which a fault has happened, and fills in the
 * rest. */
__noinline int recognise(struct container *found, __u64 fault)
{
	union head h;

	if (!found || found->address % 16 || found->address < 1 << 16 || found->address >> 48 ||
	    bpf_probe_read_user(&h, sizeof(h), (void *)found->address) || !h.list.count ||
	    h.list.count >> 32)
		return false;

	__u64 offset = fault - found->address, slots = 1ULL << (h.table.slots_bits & 31);

	found->length = found->slots = 0;
	if (is_new_table(slots, h.table.usable, h.table.used, offset))
		found->slots = slots;
	else if (is_new_table(h.old_table.slots, h.old_table.usable, h.old_table.used, offset))
		found->slots = h.old_table.slots;
	else if (h.list.length >= LEAST_ITEMS && h.list.length <= h.list.room &&
		 !(h.list.room >> 32) && is_at_end(h.list.length, fault - h.list.items))
		found->length = h.list.length;
	return found->slots || found->length;
}

/* Counts one more within the current stretch of time, unless that has had its limit. */
static __always_inline bool take_turn(__u64 *stretch, __u32 *count, __u64 now, __u32 limit)
{
	if (*stretch != now) {
		*stretch = now;
		*count = 0;
	}
	return ++*count <= limit;
}

SEC("perf_event")
int on_container_fault(struct fault_context *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct event event = {.process = identify(task), .kind = EVENT_CONTAINER_FAULT};
	struct filler *f = bpf_map_lookup_elem(&fillers, &event.process);

	if (!f || !has_user_stack(task))
		return 0;
	event.time = bpf_ktime_get_ns();
	if (!take_turn(&f->looking_in, &f->looks, event.time >> LOOKING_BITS, MAX_LOOKS))
		return 0;

	union payload payload = {};
	struct container *found = &payload.container;
	bool is_found = false;

#pragma unroll
	for (int i = 0; i < GENERAL_REGISTERS; i++) {
		if (!is_found) {
			found->address = *(volatile __u64 *)&ctx->registers[i];
			is_found = recognise(found, ctx->address);
		}
	}
	if (!is_found)
		return 0;

	__u64 now = event.time >> SENDING_BITS,
	      *stretch = found->slots ? &f->table_in : &f->list_in;

	if ((found->address == f->last.address && found->slots == f->last.slots &&
	     now == *stretch) ||
	    !take_turn(stretch, found->slots ? &f->tables : &f->lists, now, MAX_SENT))
		return 0;
	f->last = *found;
	send_fault(&event, &payload);
	return 0;
}
