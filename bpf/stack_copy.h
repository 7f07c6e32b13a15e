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
#define MAX_SPAN_PAGES 512
#define MAX_HIJACKS 8

/* A return address that a return probe has replaced with the kernel's trampoline. */
struct hijack {
	__u64 slot; /* The stack pointer at the probed function's entry. */
	__u64 address;
};

struct stack_registers {
	struct event event;
	struct registers regs;
	__u64 trampoline; /* Also the start of the page where probed instructions are stepped. */
	__u64 stepping; /* The address of the instruction being stepped there, or 0. */
	struct hijack hijacks[MAX_HIJACKS];
};

struct stack_page {
	struct event event;
	__u64 address;
	__u8 bytes[PAGE];
};

struct copy {
	struct event event;
	__u64 sp, fp; /* Replace the thread's own, unless sp is 0. */
	__u64 next, end;
	__u32 pages_left;
	bool ring_full;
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
	page->event = copy->event;
	page->event.kind = EVENT_STACK_PAGE;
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

/* In a handler on an alternate signal stack, sets copy->next to the interrupted stack pointer. */
__noinline int find_interrupted_stack(struct copy *copy, __u64 sp)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 base = task->sas_ss_sp, size = task->sas_ss_size;

	if (!copy || sp - base >= size)
		return false;
	/* The ucontext lies under up to 12 KiB of vector state, and names this stack. */
	__u64 at = (base + size) & ~15ULL;
	for (int i = 0; i < 1024; i++) {
		at -= 16;
		if (user_word(at) == base && user_word(at + 16) == size) {
			copy->next = user_word(at + UCONTEXT_STACK_TO_SP);
			return true;
		}
	}
	return false;
}

/* The start of the Go runtime's g, which has kept this layout since Go 1.5. */
struct goroutine {
	__u64 low, high, guards[2], panic, defer, m, saved_sp;
};

static __always_inline bool read_goroutine(struct goroutine *g, __u64 address)
{
	/* A failed read costs a page fault, so rule out what is plainly no pointer. */
	return address > PAGE && !(address & 7) && !(address >> 48) &&
	       !bpf_probe_read_user(g, sizeof(*g), (void *)address) && g->low < g->high;
}

/*
 * A Go thread has two stacks, its goroutine's and the system's, and one call
 * chain can cross between them. Returns false unless g_address is a Go thread's g.
 */
__noinline int copy_go_stacks(struct copy *copy, __u64 sp, __u64 g_address)
{
	struct goroutine system, user;

	if (!read_goroutine(&user, g_address))
		return false;
	__u64 m = user.m;
	if (!read_goroutine(&system, user_word(m)) || system.m != m)
		return false;
	/* m.curg is at 184 from Go 1.25, and at 192 before. */
	bool has_user = (read_goroutine(&user, user_word(m + 184)) && user.m == m) ||
			(read_goroutine(&user, user_word(m + 192)) && user.m == m);
	/* The runtime only estimates the top of a stack that it did not allocate. */
	__u64 system_top = system.high + PAGE;

	if (has_user && sp >= user.low && sp < user.high) {
		copy_stack(copy, sp, user.high);
		copy_stack(copy, system.saved_sp, system_top);
		return true;
	}
	copy_stack(copy, sp, system_top);
	/* A call into the vDSO leaves the goroutine's stack without saving its position. */
	if (has_user)
		copy_stack(copy,
			   user.high - user.low > 8 * PAGE && user.saved_sp ? user.saved_sp
									    : user.low,
			   user.high);
	return true;
}

static __always_inline void read_uprobe_state(struct stack_registers *out, struct task_struct *task)
{
	out->trampoline = out->stepping = 0;
	__builtin_memset(out->hijacks, 0, sizeof(out->hijacks));
	if (!bpf_core_field_exists(task->utask) || !task->utask)
		return;

	struct return_instance *pending = BPF_CORE_READ(task, utask, return_instances);

	out->trampoline = BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
	if (BPF_CORE_READ(task, utask, active_uprobe))
		out->stepping = BPF_CORE_READ(task, utask, vaddr);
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

/* Sends the current thread's user registers, then its stack. */
__noinline int copy_thread(struct copy *copy)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct stack_registers *out = NULL;

	if (!copy)
		return 0;
	if (ring_below(8))
		out = bpf_ringbuf_reserve(&events, sizeof(*out), 0);
	if (!out) {
		copy->ring_full = true;
		return 0;
	}
	out->event = copy->event;
	out->event.kind = EVENT_REGISTERS;
	bpf_probe_read_kernel(&out->regs, sizeof(out->regs), (void *)bpf_task_pt_regs(task));
	if (copy->sp) {
		out->regs.sp = copy->sp;
		out->regs.fp = copy->fp;
	}
	read_uprobe_state(out, task);
	__u64 sp = out->regs.sp, g_register = GO_G_REGISTER(&out->regs);
	bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);

	/* Go also keeps g in thread-local storage, for when C code has the register. */
	if (copy_go_stacks(copy, sp, user_word(THREAD_POINTER(task) - 8)) ||
	    copy_go_stacks(copy, sp, g_register))
		return 0;
	copy_stack(copy, sp, 0);
	if (find_interrupted_stack(copy, sp))
		copy_stack(copy, copy->next, 0);
	return 0;
}
