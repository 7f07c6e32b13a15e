/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Puts off a stop of the collector until its probes are off. Only user space can
 * remove a uprobe, and SIGSTOP cannot be caught. So the signal is cancelled with a
 * SIGCONT as it takes effect, and the collector sends it again when it is ready.
 */
#pragma once

#include "meters.h"
#include "selection.h"

#define SIGCONT 18
#define SIGSTOP 19
#define SIGTTOU 22 /* The last of the four that stop a process. */
#define SEND_SIG_PRIV 1 /* In place of the details of a signal that the kernel itself sends. */

const volatile __u32 collector_pid;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sigaction {
	void *sa_handler;
};

struct k_sigaction {
	struct sigaction sa;
};

#pragma clang attribute pop

static __always_inline bool is_collector(struct task_struct *task)
{
	return visible_id(task->group_leader) == collector_pid;
}

/* Keeps track of whether the last word from outside was to stop or to continue. */
SEC("tp_btf/signal_generate")
int on_signal_sent(__u64 *args)
{
	int signal = args[0];

	if (signal < SIGCONT || signal > SIGTTOU || !is_collector((void *)args[2]))
		return 0;

	struct notice_state *state = get_notice_state();
	if (!state)
		return 0;
	if (signal == SIGCONT) {
		if (args[1] != SEND_SIG_PRIV)
			state->stop_signal = 0;
	} else if (!state->obeying || !is_collector(bpf_get_current_task_btf())) {
		state->stop_signal = signal;
	}
	return 0;
}

SEC("tp_btf/signal_deliver")
int on_signal_delivered(__u64 *args)
{
	int signal = args[0];
	struct k_sigaction *action = (void *)args[2];

	if (signal < SIGSTOP || signal > SIGTTOU || !is_collector(bpf_get_current_task_btf()) ||
	    BPF_CORE_READ(action, sa.sa_handler))
		return 0;

	struct notice_state *state = get_notice_state();
	struct notice notice = {.kind = NOTICE_STOPPING};

	if (!state)
		return 0;
	/* A SIGCONT that came while the probes were being removed has overtaken the stop. */
	bool overtaken = state->obeying && !state->stop_signal;

	if (overtaken || (state->guarding && notify(&notice, true)))
		bpf_send_signal(SIGCONT);
	return 0;
}
