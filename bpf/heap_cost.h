/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Measures what probes cost a process. */
#pragma once

#include "heap_blocks.h"

/*
 * From an entry probe to its return probe, the kernel leaves one trap and enters
 * the next. The allocator's own work comes on top, so follow a low quantile: the
 * estimate settles where one gap in five is below it.
 */
static __always_inline void time_trap(__u64 gap_ns)
{
	struct heap *all = find_heap(0);

	if (all)
		all->trap_ns += gap_ns > all->trap_ns ? all->trap_ns / 64 : -(all->trap_ns / 16);
}

/* Charges for sixteenths of a trap. */
__noinline int charge(struct heap *heap, __u64 sixteenths, __u64 steps)
{
	struct heap *all = find_heap(0);

	if (heap && all)
		charge_meter(heap->meter,
			     all->trap_ns * sixteenths / 16 + steps * heap_settings.step_ns);
	return 0;
}
