/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Keeps each CPU to about 2,000 samples a second. Every sample adds to a debt
 * that time pays off. Past an allowance, a wait shorter than a threshold is taken
 * with probability duration / threshold, and then stands for the threshold. The
 * threshold depends on earlier samples only, so the sum stays unbiased.
 */
#pragma once

#include "kernel.h"

#define MICROSECOND 1000LL
#define MILLISECOND (1000 * MICROSECOND)

#define SAMPLE_DEBT (500 * MICROSECOND)
#define ALLOWANCE (250 * MILLISECOND)
/* The threshold doubles with each such part of the debt. */
#define DOUBLING (16 * MILLISECOND)
#define MAX_DOUBLINGS 16
#define MIN_THRESHOLD (2 * MICROSECOND)
#define MAX_THRESHOLD (100 * MILLISECOND)

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __s64); /* When the debt will be paid. */
} debts SEC(".maps");

static __always_inline __s64 *find_debt(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&debts, &zero);
}

/* Returns how many nanoseconds a wait stands for, or 0 if it is passed over. */
static __always_inline __u64 draw(__u64 duration, __s64 now)
{
	__s64 *paid = find_debt();

	if (!paid || *paid - now <= ALLOWANCE)
		return duration;

	__u64 doublings = (__u64)(*paid - now - ALLOWANCE) / DOUBLING;
	__u64 threshold = doublings < MAX_DOUBLINGS ? MIN_THRESHOLD << doublings : MAX_THRESHOLD;

	if (duration >= threshold)
		return duration;
	return (bpf_get_prandom_u32() * threshold >> 32) < duration ? threshold : 0;
}

static __always_inline void charge(__s64 samples, __s64 now)
{
	__s64 *paid = find_debt();

	if (!paid)
		return;
	if (*paid < now)
		*paid = now;
	if (*paid - now < ALLOWANCE + (MAX_DOUBLINGS + 1) * DOUBLING)
		*paid += samples * SAMPLE_DEBT;
}
