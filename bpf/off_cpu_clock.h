/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The time of a switch. Calling a helper for it costs nearly half as much as the
 * tracepoint itself, so when switches come fast they use the run queue's clock,
 * which the scheduler has just read. Where a wake-up preempts, that was at the wake-up.
 */
#pragma once

#include "run_queue.h"

/* After so many nanoseconds the two clocks are compared again. */
#define RECALIBRATE 50000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sched_info {
	unsigned long long last_arrival;
};

struct task_struct___clocks {
	struct sched_entity se;
	struct sched_info sched_info;
};

#pragma clang attribute pop

struct calibration {
	__u64 queue_time, time;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct calibration);
} calibrations SEC(".maps");

/* Returns the clock of the current task's run queue, or 0 without CONFIG_FAIR_GROUP_SCHED. */
static __always_inline __u64 queue_time(struct task_struct *current)
{
	struct task_struct___clocks *task = (void *)current;

	return bpf_core_field_exists(task->se.cfs_rq) ? task->se.cfs_rq->rq->clock : 0;
}

/* Returns CLOCK_MONOTONIC, for the switch away from the current task. */
static __always_inline __u64 switch_time(struct task_struct *current)
{
	__u32 zero = 0;
	struct calibration *last = bpf_map_lookup_elem(&calibrations, &zero);
	__u64 now = queue_time(current);

	if (!last || !now)
		return bpf_ktime_get_ns();
	if (now - last->queue_time > RECALIBRATE)
		*last = (struct calibration){now, bpf_ktime_get_ns()};
	return last->time + (now - last->queue_time);
}

/* Returns for how long the current task has had its CPU, or -1 if the kernel does not say. */
static __always_inline __s64 time_on_cpu(struct task_struct *current)
{
	struct task_struct___clocks *task = (void *)current;
	__u64 now = queue_time(current);

	return bpf_core_field_exists(task->sched_info) && now ? now - task->sched_info.last_arrival
							      : -1;
}
