// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/* Samples the running thread from a per-CPU timer. */
#include "stack.h"

const volatile bool want_user_stack;
const volatile bool want_kernel_stack;

SEC("perf_event")
int on_tick(void *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct event event = {.process = identify(task), .kind = EVENT_CPU};
	struct selection *selection = find_selection(&event.process, 0);

	if (!selection)
		return 0;
	event.tid = visible_id(task);
	if (!thread_is_selected(selection, &event))
		return 0;
	event.time = bpf_ktime_get_ns();

	struct scratch_slot *s = claim_scratch();
	if (!s) {
		count_loss(LOSS_CPU_SAMPLE);
		return 0;
	}
	s->sample = (struct sample){event, .space = space_of(selection, &event.process)};
	s->sp = 0;
	bpf_get_current_comm(s->sample.comm, sizeof(s->sample.comm));
	begin_sections(s, want_kernel_stack ? bpf_get_stack(ctx, s->words, MAX_KERNEL_FRAMES * 8, 0)
					    : 0);
	/* The interrupted pc is seldom one seen before, so the rule cache is not tried. */
	if (want_user_stack && has_user_stack(task)) {
		struct registers *regs = (void *)bpf_task_pt_regs(task);

		s->sample.pc = regs->pc;
		s->sample.walk = IS_32_BIT(regs) ? WALK_32_BIT : WALK_COPIED;
	}
	if (!send_scratch(s))
		count_loss(LOSS_CPU_SAMPLE);
	return 0;
}
