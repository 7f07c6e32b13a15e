// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/*
 * Sends the mappings that some processes make, with their stacks, and those that they give back.
 *
 * A program on system calls themselves would slow every one on the host. These run only where the
 * kernel looks for free addresses, and where it unlocks an address space. They do not see a call's
 * result, so they work it out. One that fails late leaves a range that the collector finds
 * unmapped.
 */
#include "files.h"
#include "mappers.h"
#include "stack.h"

#ifdef __TARGET_ARCH_x86
enum {
	SYS_MMAP = 9,
	SYS_MUNMAP = 11,
	SYS_MREMAP = 25,
	SYS_SHMAT = 30,
	SYS_SHMDT = 67
};
#else
enum {
	SYS_MMAP = 222,
	SYS_MUNMAP = 215,
	SYS_MREMAP = 216,
	SYS_SHMAT = 196,
	SYS_SHMDT = 197
};
#endif

#define MAP_SHARED 0x1
#define MAP_ANONYMOUS 0x20
#define MAP_STACK 0x20000
#define MAP_FIXED_NOREPLACE 0x100000
#define MREMAP_MAYMOVE 0x1
#define MREMAP_FIXED 0x2
#define VM_UNMAPPED_AREA_TOPDOWN 0x1

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct vm_unmapped_area_info {
	unsigned long flags;
	unsigned long length;
};

/* The version that has this field has one argument less in its tracepoint. */
struct trace_event_raw_mmap_lock {
	__u64 memcg_id;
};

#pragma clang attribute pop

/* Each time a caller has had this many calls sent within a second, its share of them is halved. */
#define CALLS_PER_HALVING 128
#define MAX_HALVINGS 20
#define SECOND 1000000000ULL
#define CALLERS 256
#define GOLDEN_RATIO 0x9e3779b97f4a7c15ULL

struct mapping_key {
	struct process_id process;
	__u64 start;
};
_Static_assert(sizeof(struct mapping_key) == 24, "hashed, so no padding");

/* The mappings that were sent, with their ends. What becomes of these is sent at any rate. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 65536);
	__type(key, struct mapping_key);
	__type(value, __u64);
} sent_mappings SEC(".maps");

struct caller {
	__u64 id, since;
	__u32 sent, halvings;
};

/* A race only changes how much is sampled. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, CALLERS);
	__type(key, __u32);
	__type(value, struct caller);
} callers SEC(".maps");

/* Each caller has two places, by a hash. It shares a rate only while others use both. */
static __always_inline struct caller *find_caller(__u64 id, __u64 now)
{
	/* After one round, callers at certain distances would often meet. */
	__u64 mixed = id * GOLDEN_RATIO;
	__u32 index = (mixed ^ mixed >> 32) * GOLDEN_RATIO >> 56, next = index ^ 1;
	struct caller *first = bpf_map_lookup_elem(&callers, &index);
	struct caller *second = bpf_map_lookup_elem(&callers, &next);

	if (!first || !second || first->id == id)
		return first;
	if (second->id == id)
		return second;

	struct caller *older = first->since <= second->since ? first : second;

	if ((__s64)(now - older->since) > (__s64)(2 * SECOND))
		older->id = id;
	return older;
}

/*
 * Returns how many calls this one stands for, or 0 if it is not sampled. Each caller has a rate
 * of its own, so that a rare leak is seen in full beside a loop that maps and unmaps.
 */
static __always_inline __u32 weigh(const struct registers *regs, const struct event *event)
{
	__u64 id = return_address(regs, regs->sp) ^ regs->pc ^ event->process.pid;
	struct caller *c = find_caller(id, event->time);

	if (!c)
		return 0;
	__u32 halvings = c->halvings;
	if ((__s64)(event->time - c->since) > (__s64)SECOND) {
		if (event->time - c->since > 2 * SECOND || c->sent < 4)
			halvings = 0;
		else if (c->sent < CALLS_PER_HALVING / 2 && halvings)
			halvings--;
		*c = (struct caller){c->id, event->time, 0, halvings};
	}
	__u32 weight = 1 << (halvings & 31);
	if (bpf_get_prandom_u32() & (weight - 1))
		return 0;
	if (++c->sent % CALLS_PER_HALVING == 0 && halvings < MAX_HALVINGS)
		c->halvings = halvings + 1;
	return weight;
}

/* Reports whether there was room. */
static __always_inline bool follow(struct mapping_key *key, __u64 start, __u64 end)
{
	key->start = start;
	if (!bpf_map_update_elem(&sent_mappings, key, &end, BPF_ANY))
		return true;
	count_loss(LOSS_MAPPING);
	return false;
}

/* Takes a range off the head of a followed mapping. It reports whether there was one. */
static __always_inline bool unfollow(struct mapping_key *key, __u64 start, __u64 size)
{
	key->start = start;
	__u64 *found = bpf_map_lookup_elem(&sent_mappings, key);

	if (!found)
		return false;
	__u64 end = *found;
	bpf_map_delete_elem(&sent_mappings, key);
	if (start + size < end)
		follow(key, start + size, end);
	return true;
}

static __always_inline void send_change(struct sample *sample, enum event_kind kind)
{
	sample->event.kind = kind;
	if (!send(sample, sizeof(*sample), false))
		count_loss(LOSS_MAPPING);
}

static __always_inline bool send_with_stack(struct sample *sample, const struct registers *regs)
{
	struct scratch_slot *s = claim_scratch();

	if (!s)
		return false;
	s->sample = *sample;
	s->sample.space =
		space_of(find_selection(&sample->event.process, 0), &sample->event.process);
	s->sample.walk = WALK_COPIED;
	s->sample.pc = regs->pc + 1; /* Rules are looked up one byte before a return address. */
	s->sp = regs->sp;
	s->fp = regs->fp;
	bpf_get_current_comm(s->sample.comm, sizeof(s->sample.comm));
	begin_sections(s, 0);
	walk_frames(s);
	return send_scratch(s);
}

static __always_inline enum mapping_use use_of(struct task_struct *task,
					       const struct registers *regs)
{
	__u64 flags = SYSCALL_ARGUMENT_4(regs);

	if (!(flags & MAP_ANONYMOUS))
		return flags & MAP_SHARED && is_on_tmpfs(task, SYSCALL_ARGUMENT_5(regs))
			       ? MAPPING_SHARED
			       : MAPPING_FILE;
	return flags & MAP_SHARED  ? MAPPING_SHARED
	       : flags & MAP_STACK ? MAPPING_STACK
				   : MAPPING_PRIVATE;
}

static __always_inline bool changes_mappings(const struct registers *regs)
{
	__u32 call = SYSCALL_NUMBER(regs);

	return (call == SYS_MMAP || call == SYS_MUNMAP || call == SYS_MREMAP || call == SYS_SHMAT ||
		call == SYS_SHMDT) &&
	       !IS_32_BIT(regs);
}

/* Notes the addresses that the kernel has found for a call. The address space is locked for
 * writing. */
SEC("tp_btf/vm_unmapped_area")
int on_area_found(__u64 *args)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct registers *regs = (void *)bpf_task_pt_regs(task);
	const struct vm_unmapped_area_info *info = (void *)args[1];
	__u32 call = SYSCALL_NUMBER(regs);

	if (!changes_mappings(regs))
		return 0;
	struct process_id process = identify(task);
	__u64 *noted = bpf_map_lookup_elem(&mappers, &process);

	if (!noted)
		return 0;
	__u64 found = args[0], size = ARGUMENT(regs, 2), resized = ARGUMENT(regs, 3);
	__u64 padding = info->length - (((call == SYS_MREMAP ? resized : size) + PAGE - 1) & -PAGE);

	/* For huge pages it looks for more room than was asked for, and aligns the mapping within
	 * that. */
	if (call != SYS_SHMAT && padding && !(found & (PAGE - 1))) {
		__u64 alignment = padding & (padding - 1) ? padding + PAGE : padding;

		found += info->flags & VM_UNMAPPED_AREA_TOPDOWN ? padding : alignment - 1;
		found &= -alignment;
	}
	*noted = found;
	return 0;
}

static __always_inline bool was_locked_for_writing(__u64 *args)
{
	if (bpf_core_field_exists(struct trace_event_raw_mmap_lock, memcg_id))
		return (__u8) * (volatile __u64 *)&args[1];
	barrier();
	bool write = (__u8) * (volatile __u64 *)&args[2];
	barrier_var(write);
	return write;
}

/* Returns the address that a call is going to return, or 0 if that cannot be told. */
static __always_inline __u64 result_of(const struct registers *regs, __u64 found)
{
	__u64 first = SYSCALL_ARGUMENT_1(regs), flags = SYSCALL_ARGUMENT_4(regs);

	if (found) /* Errors are small negative numbers, so they end within a page. */
		return found & (PAGE - 1) ? 0 : found;
	switch (SYSCALL_NUMBER(regs)) {
	case SYS_MMAP: /* It had no need to search, so the address that was asked for is free. */
		return flags & MAP_FIXED_NOREPLACE ? 0 : first & -PAGE;
	case SYS_MREMAP:
		if (flags & MREMAP_FIXED)
			return SYSCALL_ARGUMENT_5(regs);
		return flags & MREMAP_MAYMOVE || ARGUMENT(regs, 3) <= ARGUMENT(regs, 2) ? first : 0;
	case SYS_SHMAT:
		return ARGUMENT(regs, 2) & -PAGE;
	default:
		return first & (PAGE - 1) ? 0 : first;
	}
}

SEC("tp_btf/mmap_lock_released")
int on_mapping_call(__u64 *args)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct registers *regs = (void *)bpf_task_pt_regs(task);
	__u32 call = SYSCALL_NUMBER(regs);

	if (!changes_mappings(regs))
		return 0;
	/* Calls that take memory away finish with the lock for reading. The others use that to fill
	 * pages. */
	bool takes_away =
		call == SYS_MUNMAP || (call == SYS_MREMAP && ARGUMENT(regs, 3) < ARGUMENT(regs, 2));
	if (!was_locked_for_writing(args) && !takes_away)
		return 0;

	struct mapping_key key = {identify(task)};
	__u64 *noted = bpf_map_lookup_elem(&mappers, &key.process);

	if (!noted)
		return 0;
	__u64 result = result_of(regs, *noted);

	*noted = 0;
	if (!result)
		return 0;
	struct sample sample = {{bpf_ktime_get_ns(), key.process, visible_id(task)}};
	__u64 first = SYSCALL_ARGUMENT_1(regs), size = ARGUMENT(regs, 2);

	if (call == SYS_MUNMAP || call == SYS_SHMDT) {
		if (call == SYS_SHMDT)
			size = PAGE;
		sample.payload.unmapping = (struct unmapping){first, size, sample.event.time};
		if (unfollow(&key, first, size) || weigh(regs, &sample.event))
			send_change(&sample, EVENT_SYSCALL_UNMAP);
		return 0;
	}
	struct new_mapping made = {result, size};
	if (call == SYS_MREMAP) {
		made.size = ARGUMENT(regs, 3);
		if (unfollow(&key, first, size)) {
			follow(&key, result, result + made.size);
			sample.payload.mapping = (struct mapping){result, made.size, first};
			send_change(&sample, EVENT_SYSCALL_MOVE);
			return 0;
		}
		made.use = MAPPING_RESIZED;
	} else if (call == SYS_SHMAT) {
		made.size = PAGE;
		made.use = MAPPING_SEGMENT;
	} else {
		made.use = use_of(task, regs);
	}
	if (made.use != MAPPING_FILE)
		made.weight = weigh(regs, &sample.event);
	if (!made.weight) {
		/* It may have taken the place of one that is followed. */
		sample.payload.unmapping = (struct unmapping){result, made.size, sample.event.time};
		if (unfollow(&key, result, made.size))
			send_change(&sample, EVENT_SYSCALL_UNMAP);
		return 0;
	}
	sample.event.kind = EVENT_SYSCALL_MAP;
	sample.payload.new_mapping = made;
	if (follow(&key, result, result + made.size) && !send_with_stack(&sample, regs)) {
		bpf_map_delete_elem(&sent_mappings, &key);
		count_loss(LOSS_ALLOCATION);
	}
	return 0;
}
