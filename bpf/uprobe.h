/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What every uprobe program needs. */
#pragma once

#include "kernel.h"

const volatile bool never;

/*
 * From Linux 6.13 a program may get one stack per CPU in place of its thread's.
 * Uprobe programs can be preempted, and would then overwrite each other's. The
 * kernel gives no such stack to a program that contains a tail call, even a dead one.
 */
static __always_inline void stay_on_the_thread_stack(void *ctx)
{
	if (never)
		bpf_tail_call(ctx, NULL, 0);
}
