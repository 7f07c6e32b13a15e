/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Copies a thread's registers and stack to the collector, which unwinds them.
 * Each page goes straight into a ring buffer record of its own, so the copy
 * needs no scratch memory and skips holes.
 */
#pragma once

#include "calls.h"
#include "events.h"
#include "registers.h"

#define PAGE 4096ULL
/* How far above the stack pointer a copy looks, holes included. */
#define MAX_SPAN_PAGES 256
#define MAX_HIJACKS 8

/* A return address that a return probe has replaced with the kernel's trampoline. */
struct hijack {
	__u64 slot; /* The stack pointer at the probed function's entry. */
	__u64 address;
};

struct stack_registers {
	struct event event;
	struct registers regs;
	__u64 thread_pointer;
	__u64 trampoline; /* Also the start of the page where probed instructions are stepped. */
	__u64 stepping; /* Where the thread is in its own code while it is stepped there, or 0. */
	__u64 after_breakpoint; /* Whether pc is just past an int3, as a trap leaves it. */
	struct hijack hijacks[MAX_HIJACKS];
};

struct stack_page {
	struct event event;
	__u64 address;
	__u8 bytes[PAGE];
};

/* No padding: Linux 5.15 wants every byte written before a global function gets it. */
struct copy {
	__u64 time;
	__u32 tid, pages_left;
	__u64 next, end;
	__u64 ring_full;
};

/*
 * The functions without "static" are verified once each rather than at every
 * call, which keeps the loops around them cheap to verify. The verifier assumes
 * that their pointers may be NULL.
 */

/* Copies the next page of a range. Returns whether to go on. */
__noinline int copy_page(struct copy *copy)
{
	if (!copy || copy->next >= copy->end || !copy->pages_left)
		return false;

	void *address = (void *)copy->next;
	__u8 byte;

	copy->next += PAGE;
	if (bpf_probe_read_user(&byte, 1, address))
		return true;

	/* Half of the ring is kept for the events themselves. */
	struct stack_page *page = NULL;
	if (ring_below(8))
		page = bpf_ringbuf_reserve(&events, sizeof(*page), 0);
	if (!page) {
		copy->ring_full = true;
		return false;
	}
	page->event = (struct event){copy->time, .tid = copy->tid, .kind = EVENT_STACK_PAGE};
	page->address = (__u64)address;
	if (bpf_probe_read_user(page->bytes, PAGE, address)) {
		bpf_ringbuf_discard(page, BPF_RB_NO_WAKEUP);
		return true;
	}
	bpf_ringbuf_submit(page, BPF_RB_NO_WAKEUP);
	copy->pages_left--;
	return true;
}

static __always_inline __u64 nearer(__u64 sp, __u64 top, __u64 candidate)
{
	return candidate > sp && candidate < top ? candidate : top;
}

/*
 * Copies from sp to the top of its stack. The kernel does not record where that
 * is, so take the nearest address known to lie outside every stack's frames.
 */
__noinline int copy_stack(struct copy *copy, __u64 sp, __u64 known_top)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 too_far = sp + MAX_SPAN_PAGES * PAGE;
	__u64 top = nearer(sp, too_far, known_top);

	if (!copy)
		return 0;
	top = nearer(sp, top, task->mm->start_stack + 8);
	/* The C libraries put a thread's control block right above its stack. */
	top = nearer(sp, top, THREAD_POINTER(task));
	top = nearer(sp, top, task->sas_ss_sp + task->sas_ss_size);

	copy->next = (sp - RED_ZONE) & ~(PAGE - 1);
	copy->end = top == too_far ? sp + settings.stack_pages * PAGE : top;
	for (int i = 0; i <= MAX_SPAN_PAGES && copy_page(copy); i++)
		;
	return 0;
}

/* Looks through 512 bytes for a ucontext that names the alternate signal stack. */
__noinline int find_ucontext(struct copy *copy, __u64 base, __u64 size)
{
	for (int i = 0; i < 32 && copy; i++) {
		copy->next -= 16;
		if (user_word(copy->next) == base && user_word(copy->next + 16) == size)
			return true;
	}
	return false;
}

/* In a handler on an alternate signal stack, returns the interrupted stack pointer. */
static __always_inline __u64 interrupted_sp(struct copy *copy, __u64 sp)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 base = task->sas_ss_sp, size = task->sas_ss_size;

	if (sp - base >= size)
		return 0;
	/* The ucontext lies under up to 12 KiB of vector state. */
	copy->next = (base + size) & ~15ULL;
	for (int i = 0; i < 32; i++)
		if (find_ucontext(copy, base, size))
			return user_word(copy->next + UCONTEXT_STACK_TO_SP);
	return 0;
}

/* Offsets in the Go runtime's g, which have held since Go 1.5. */
enum {
	G_LOW = 0,
	G_HIGH = 8,
	G_M = 48,
	G_SAVED_SP = 56
};

/* A failed read costs a page fault, so this rules out what is plainly no pointer. */
static __always_inline __u64 go_field(__u64 pointer, __u64 offset)
{
	return pointer > PAGE && !(pointer & 7) && !(pointer >> 48) ? user_word(pointer + offset)
								    : 0;
}

/* Returns the thread that g belongs to, or 0 if it is not a Go thread's g. */
static __always_inline __u64 go_thread(__u64 g)
{
	__u64 m = go_field(g, G_M);

	/* The first field of m is the g of its system stack. */
	return go_field(go_field(m, 0), G_M) == m ? m : 0;
}

/* A Go thread has two stacks, its goroutine's and the system's, and one call chain can cross them.
 */
static __always_inline void copy_go_stacks(struct copy *copy, __u64 sp, __u64 m)
{
	/* m.curg is at 184 from Go 1.25, and at 192 before. */
	__u64 user = user_word(m + 184);
	if (go_field(user, G_M) != m)
		user = user_word(m + 192);
	__u64 low = go_field(user, G_LOW), high = go_field(user, G_HIGH), system_sp = sp;

#ifdef __TARGET_ARCH_arm64
	/* The way back from C leads through g. Without cgo there is no thread pointer. */
	if (low < high && THREAD_POINTER(bpf_get_current_task_btf()))
		copy_stack(copy, user + RED_ZONE, user + RED_ZONE + 1);
#endif
	if (sp >= low && sp < high) {
		copy_stack(copy, sp, high);
		system_sp = go_field(user_word(m), G_SAVED_SP);
	} else if (low < high) {
		/* A call into the vDSO leaves the goroutine's stack without saving its position. */
		copy_stack(copy, high - low > 8 * PAGE ? go_field(user, G_SAVED_SP) ?: low : low,
			   high);
	}
	/* The runtime only estimates the top of a stack that it did not allocate. */
	copy_stack(copy, system_sp, go_field(user_word(m), G_HIGH) + PAGE);
}

static __always_inline void read_thread_state(struct stack_registers *out, struct task_struct *task)
{
	out->thread_pointer = THREAD_POINTER(task);
	out->trampoline = out->stepping = out->after_breakpoint = 0;
	__builtin_memset(out->hijacks, 0, sizeof(out->hijacks));
	if (!bpf_core_field_exists(task->utask) || !task->utask)
		return;

	struct return_instance *pending = BPF_CORE_READ(task, utask, return_instances);

	out->trampoline = BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
	if (BPF_CORE_READ(task, utask, active_uprobe)) {
		/* Once the instruction has run, it may have moved the stack pointer. */
		__u64 stepped = out->regs.pc - BPF_CORE_READ(task, utask, xol_vaddr);

		out->stepping = BPF_CORE_READ(task, utask, vaddr) + (stepped < 16 ? stepped : 0);
	} else {
		out->after_breakpoint = follows_breakpoint(out->regs.pc);
	}
	/* For a moment at each end of a call, the kernel's list does not have it. */
	struct thread_calls *thread = find_thread();
	if (thread && thread->outermost.sp != BPF_CORE_READ(pending, stack))
		out->hijacks[0] =
			(struct hijack){thread->outermost.sp, thread->outermost.return_address};
	for (int i = 1; i < MAX_HIJACKS && pending; i++) {
		out->hijacks[i].slot = BPF_CORE_READ(pending, stack);
		out->hijacks[i].address = BPF_CORE_READ(pending, orig_ret_vaddr);
		pending = BPF_CORE_READ(pending, next);
	}
}

/* Sends the current thread's user registers, then its stack. Unless sp is 0, it and fp replace the
 * thread's. */
static __always_inline void copy_thread(struct copy *copy, __u64 sp, __u64 fp)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct stack_registers *out = NULL;

	if (ring_below(8))
		out = bpf_ringbuf_reserve(&events, sizeof(*out), 0);
	if (!out) {
		copy->ring_full = true;
		return;
	}
	out->event = (struct event){copy->time, .tid = copy->tid, .kind = EVENT_REGISTERS};
	bpf_probe_read_kernel(&out->regs, sizeof(out->regs), (void *)bpf_task_pt_regs(task));
	if (sp) {
		out->regs.sp = sp;
		out->regs.fp = fp;
	}
	read_thread_state(out, task);
	sp = out->regs.sp;
	__u64 g_register = GO_G_REGISTER(&out->regs);
	bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);

	__u64 interrupted = interrupted_sp(copy, sp);
	if (interrupted) {
		copy_stack(copy, sp, 0);
		sp = interrupted;
	}
	/* Go also keeps g in thread-local storage, for when C code has the register. */
	__u64 m = go_thread(user_word(THREAD_POINTER(task) + GO_G_OFFSET)) ?: go_thread(g_register);
	if (m)
		copy_go_stacks(copy, sp, m);
	else
		copy_stack(copy, sp, 0);
}
