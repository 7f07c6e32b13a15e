/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the programs on page faults share. */
#pragma once

#include "stack.h"

/* struct bpf_perf_event_data */
struct fault_context {
	__u64 registers[USER_REGISTER_WORDS];
	__u64 sample_period, address;
};

/* Sends the current thread's stack. Another fault follows, so none is missed if this one does not
 * fit. */
static __always_inline void send_fault(const struct event *event, const union payload *payload)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct registers *regs = (void *)bpf_task_pt_regs(task);
	struct scratch_slot *s = IS_32_BIT(regs) ? NULL : claim_scratch();

	if (!s)
		return;
	s->sample = (struct sample){*event, *payload, regs->pc, .walk = WALK_COPIED};
	s->sample.event.tid = visible_id(task);
	s->sample.space = space_of(find_selection(&event->process, 0), &event->process);
	s->sp = 0;
	bpf_get_current_comm(s->sample.comm, sizeof(s->sample.comm));
	begin_sections(s, 0);
	send_scratch(s);
}
