// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/* Follows calls to allocators, from their entry to their return. */
#include "heap_cost.h"
#include "uprobe.h"

#define MAP_ANONYMOUS 0x20
#define MREMAP_DONTUNMAP 4
#define MAP_FAILED (-1ULL)
/* What a trap costs, and what sending an event adds, in the units of charge(). */
#define TRAP 17
#define EVENT 3
/* One call in so many is timed, unless stepping would be timed with it. */
#define TIMED_CALLS 8

/* Set where a link may run the program at an entry and, with the same cookie, at its return. */
const volatile bool pairs_calls;

static __noinline struct thread_calls *add_thread(void)
{
	__u64 task = bpf_get_current_task();
	struct thread_calls idle = {};

	if (bpf_map_update_elem(&calls, &task, &idle, BPF_ANY))
		count_loss(LOSS_THREAD_TABLE_FULL);
	return find_thread();
}

/* Probes outlive an exec, and are shared with the children of vfork. */
static __always_inline bool is_recorded(const struct heap *heap, struct site site)
{
	struct task_struct *task = bpf_get_current_task_btf();

	return heap->enabled >> (site.file & 63) & 1 &&
	       heap->process.start_time == task->group_leader->start_time &&
	       heap->process.exec_count == (__u32)task->self_exec_id;
}

static __always_inline bool moves_block(enum shape shape)
{
	return shape == SHAPE_REALLOC || shape == SHAPE_REALLOC_OR_FREE || shape == SHAPE_RESIZE;
}

/* Reports whether call is still running, rather than left by an exception or a longjmp. */
static __always_inline bool encloses(const struct registers *regs, const struct call *call,
				     __u64 sp, struct site site)
{
	/* A tail call enters with the same stack pointer, but never the same function. */
	if (sp > call->sp || (sp == call->sp && site.function == call->site.function &&
			      site.file == call->site.file))
		return false;
	return frame_is_intact(regs, sp, call->sp, call->return_address);
}

/* Reports whether a new call is within call. If call was abandoned, it is ended. */
static __always_inline bool is_nested(const struct registers *regs, struct call *call,
				      struct heap *heap, __u64 sp, struct site site)
{
	if (call->serial != heap->serial)
		return false;
	if (encloses(regs, call, sp, site))
		return true;
	/* At the end of a window, the return probes may come off first. */
	if (heap->mode != MODE_WINDOW_FREES)
		count_loss(LOSS_UNFINISHED_CALL);
	if (moves_block(call->site.shape))
		report_free(heap, call->pointer, call->born, NULL);
	call->serial = 0;
	return false;
}

static __always_inline __u64 requested_size(const struct registers *regs, struct site site)
{
	__u64 size = argument(regs, site.size_and_count & 15);

	if (!(site.size_and_count >> 4))
		return size;
	__u64 count = argument(regs, site.size_and_count >> 4);
	/* An overflow makes the call fail, and must not look like a request for nothing. */
	return size && count ? (size * count ?: -1ULL) : 0;
}

static __always_inline void start_call(struct call *call, struct heap *heap,
				       const struct registers *regs)
{
	call->born = 0;
	if (call->site.shape >= SHAPE_MMAP) {
		call->born = bpf_ktime_get_ns();
		if (call->site.shape == SHAPE_MMAP)
			call->old_size = argument(regs, 4) & MAP_ANONYMOUS;
		else
			call->old_size = call->site.shape == SHAPE_MREMAP &&
							 argument(regs, 4) & MREMAP_DONTUNMAP
						 ? 0
						 : argument(regs, 2);
	} else if (moves_block(call->site.shape) && call->pointer) {
		/* Another thread may be given this address before the call returns. */
		call->born = take_block(heap, call->pointer);
	}
}

/* Handles the start of a call. It and finish_call return whether they sent an event. */
static __always_inline int enter(struct registers *regs, struct heap *heap, struct site site)
{
	__u64 pointer = argument(regs, site.pointer_and_stepped & 15);
	__u64 sp = regs->sp + site.stack_words * 8;
	if (site.shape == SHAPE_FREE && !pointer)
		return 0;

	struct thread_calls *thread = find_thread() ?: add_thread();
	bool outermost = thread && !is_nested(regs, &thread->outermost, heap, sp, site);

	if (outermost && site.shape < SHAPE_MMAP) {
		heap->used_functions |= 1ULL << (site.function & 63);
		heap->used_files |= 1ULL << (site.file & 63);
	}
	if (outermost && site.shape != SHAPE_FREE) {
		struct call *call =
			site.shape == SHAPE_NEW ? &thread->operator_new : &thread->outermost;

		call->sp = sp;
		call->return_address = return_address(regs, sp);
		call->serial = heap->serial;
		call->site = site;
		call->size = requested_size(regs, site);
		call->pointer = pointer;
		thread->last_block = thread->last_freed = 0;
		start_call(call, heap, regs);
		bool untimed = site.pointer_and_stepped >> 4 || bpf_get_prandom_u32() % TIMED_CALLS;

		thread->entered = untimed ? 0 : bpf_ktime_get_ns();
		return 0;
	}

	/*
	 * Whatever is given up here is gone, even inside another call: a handler for
	 * failed allocations may free the program's own blocks.
	 */
	if (!pointer || (site.shape != SHAPE_FREE && !moves_block(site.shape)))
		return 0;
	__u64 born = take_block(heap, pointer);
	if (outermost) {
		if (pointer != thread->last_freed || site.function == thread->last_free_function) {
			count_free(heap, born);
			thread->last_free_function = site.function;
		}
		thread->last_freed = pointer;
	}
	if (born) {
		struct caller caller = {0, sp + CALL_PUSHES, regs->fp};

		if (heap_settings.free_stack_within)
			caller.pc = return_address(regs, sp);
		report_free(heap, pointer, born, &caller);
	}
	return born != 0;
}

/* The collector keeps mappings as ranges, so every change is sent and none is sampled. */
__noinline int finish_mapping(struct heap *heap, struct call *call, __u64 result,
			      struct caller *caller)
{
	struct sample sample;

	if (!heap || !call || !caller)
		return 0;
	__u64 address = call->pointer, size = call->old_size;
	if (call->site.shape == SHAPE_MUNMAP ? (int)result != 0 : result == MAP_FAILED)
		return 0;
	if (call->site.shape == SHAPE_MMAP && !call->old_size) {
		/* A file's mapping only replaces what was there. */
		address = result;
		size = call->size;
	} else if (call->site.shape != SHAPE_MUNMAP) {
		start_sample(&sample, heap,
			     call->site.shape == SHAPE_MMAP ? EVENT_MAP : EVENT_REMAP, result);
		sample.payload.mapping.size = call->size;
		sample.payload.mapping.moved_from = call->pointer;
		if (!send_from(heap, &sample, caller))
			count_heap_loss(heap, LOSS_MAPPING);
		if (call->site.shape == SHAPE_MMAP)
			return 0;
	}
	start_sample(&sample, heap, EVENT_UNMAP, address);
	sample.payload.unmapping.size = size;
	sample.payload.unmapping.began = call->born;
	if (!send(&sample, sizeof(sample), false))
		count_heap_loss(heap, LOSS_MAPPING);
	return 0;
}

/* Ends the thread's call, if it is the one that was entered with the stack pointer entry_sp. */
static __always_inline int finish_call(struct registers *regs, struct heap *heap, __u64 entry_sp,
				       __u64 block, __u64 caller_pc)
{
	struct thread_calls *thread = find_thread();
	if (!thread)
		return 0;
	struct call *call = &thread->outermost;
	if (!call->serial || call->sp != entry_sp) {
		call = &thread->operator_new;
		if (call->sp != entry_sp || call->return_address != caller_pc)
			return 0;
	}
	__u64 serial = call->serial;
	call->serial = 0;
	if (heap->serial != serial)
		return 0;
	if (thread->entered)
		time_trap(bpf_ktime_get_ns() - thread->entered);

	struct caller caller = {call->return_address, entry_sp + CALL_PUSHES, regs->fp};
	enum shape shape = call->site.shape;

	if (shape >= SHAPE_MMAP) {
		finish_mapping(heap, call, block, &caller);
		return 0;
	}
	if (shape == SHAPE_ALLOC_OUT)
		block = (int)block ? 0 : user_word(call->pointer);
	else if (shape == SHAPE_RESIZE)
		block = block >= call->size ? call->pointer : 0;

	if (moves_block(shape) && call->pointer) {
		/* Asked for no bytes, realloc may free the block and return NULL. */
		if (block || !call->size || shape == SHAPE_REALLOC_OR_FREE) {
			count_free(heap, call->born);
			report_free(heap, call->pointer, call->born, &caller);
		} else if (call->born && !put_block(heap, call->pointer, call->born)) {
			count_loss(LOSS_LIVE_BLOCKS_FULL);
			report_free(heap, call->pointer, call->born, NULL);
		}
	}
	if (!block || block == thread->last_block)
		return 0;
	thread->last_block = block;
	return record_allocation(heap, block, call->size, &caller);
}

/* Serves every probe, so that there is only one program to verify. */
SEC("uprobe")
int on_probe(struct registers *regs)
{
	stay_on_the_thread_stack(regs);

	__u64 cookie = bpf_get_attach_cookie(regs);
	struct site site;
	__builtin_memcpy(&site, &cookie, sizeof(site));
	struct heap *heap = find_heap(site.heap_slot);
	bool sent = false;

	if (!heap)
		return 0;
	if (pairs_calls && site.shape > SHAPE_FREE && regs->pc != bpf_get_func_ip(regs))
		site = (struct site){.shape = SHAPE_RETURNED};
	if (!is_recorded(heap, site)) {
		/* The trap has been taken all the same, and is charged. */
	} else if (site.shape >= SHAPE_FREE) {
		sent = enter(regs, heap, site);
	} else if (site.shape == SHAPE_REFERENCE) {
		__sync_fetch_and_add(&heap->reference_hits, 1);
	} else {
		bool returned = site.shape == SHAPE_RETURNED;

		sent = finish_call(regs, heap, returned ? regs->sp - CALL_PUSHES : regs->sp,
				   site.shape == SHAPE_RETURNING_COPY ? argument(regs, 1)
								      : RESULT(regs),
				   returned ? regs->pc : return_address(regs, regs->sp));
	}
	charge(heap, TRAP + sent * EVENT, site.pointer_and_stepped >> 4);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int on_thread_exit(void *ctx)
{
	__u64 task = bpf_get_current_task();

	if (bpf_map_lookup_elem(&calls, &task))
		bpf_map_delete_elem(&calls, &task);
	return 0;
}
