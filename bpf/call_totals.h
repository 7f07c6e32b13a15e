/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Adds up calls by process, thread and function. The three call objects share these maps. */
#pragma once

#include "selection.h"

#define MAX_ERRNO 4095
#define EIOCBQUEUED 529 /* No error: the request goes on in the background. */

/* Bucket i holds the durations from 2^(i - 26) seconds to twice that. */
#define DURATION_BUCKETS 40

const volatile bool per_thread;
const volatile bool only_between;

/* What a function's result says. */
enum call_result : __u8 {
	RESULT_NOTHING,
	RESULT_INT, /* An int that is a small negative number on failure. */
	RESULT_LONG, /* The same of a long, which may otherwise be a number of bytes. */
	RESULT_POINTER, /* NULL on failure. */
	RESULT_STATUS, /* An int that is 0 on success. */
};

struct call_key {
	struct process_id process;
	__u32 tid; /* 0 unless per_thread. */
	__u32 function;
};
_Static_assert(sizeof(struct call_key) == 24, "hashed, so no padding");

struct call_sums {
	__u64 count, errors, bytes, ns;
	__u64 probe_ns; /* What uprobes have cost. */
	__u64 buckets[DURATION_BUCKETS];
};

/* The programs add entries, and the collector deletes those that have ended. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1); /* Set by the loader. */
	__type(key, struct call_key);
	__type(value, struct call_sums);
} call_totals SEC(".maps");

/* The processes that have called the start function, and not yet the stop function. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__type(key, struct process_id);
	__type(value, bool);
} started SEC(".maps");

const struct call_sums no_calls = {};

/* Fills in key but for its function, and reports whether the current thread is measured. */
static __always_inline bool is_measured(struct call_key *key)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct event event = {.process = identify(task)};
	struct selection *selection = find_selection(&event.process, 0);

	*key = (struct call_key){event.process};
	if (!selection)
		return false;
	if (per_thread || selection->flags & SELECT_BY_THREAD)
		event.tid = visible_id(task);
	if (per_thread)
		key->tid = event.tid;
	return thread_is_selected(selection, &event) &&
	       (!only_between || bpf_map_lookup_elem(&started, &key->process));
}

static __always_inline struct call_sums *sums_of(const struct call_key *key)
{
	struct call_sums *sums = bpf_map_lookup_elem(&call_totals, key);

	if (sums)
		return sums;
	bpf_map_update_elem(&call_totals, key, &no_calls, BPF_NOEXIST);
	sums = bpf_map_lookup_elem(&call_totals, key);
	if (!sums)
		count_loss(LOSS_CALL_SERIES_FULL);
	return sums;
}

/* It is global so that the verifier goes through its branches only once. */
__noinline int bucket_of(__u64 ns)
{
	/* In units of 2^-26 s. The factor is 2^50 / 10^9, and 2^44 ns is past the last bucket. */
	__u64 units = (ns >> 44 ? 1ULL << 44 : ns) * 1125900 >> 24;
	int bucket = 0;

#pragma unroll
	for (int shift = 32; shift; shift /= 2) {
		if (units >> shift) {
			units >>= shift;
			bucket += shift;
		}
	}
	return bucket;
}

/* Adds what is known once a call has returned. */
static __always_inline void add_return(struct call_sums *sums, __u64 ns, enum call_result kind,
				       __s64 result)
{
	__u64 bucket = (__u32)bucket_of(ns);
	bool failed = false;

	if (bucket >= DURATION_BUCKETS)
		bucket = DURATION_BUCKETS - 1;
	__sync_fetch_and_add(&sums->buckets[bucket], 1);
	__sync_fetch_and_add(&sums->ns, ns);

	if (kind == RESULT_INT || kind == RESULT_STATUS)
		result = (int)result;
	if (kind == RESULT_INT || kind == RESULT_LONG)
		failed = result < 0 && result >= -MAX_ERRNO && result != -EIOCBQUEUED;
	else if (kind != RESULT_NOTHING)
		failed = !result == (kind == RESULT_POINTER);
	if (failed)
		__sync_fetch_and_add(&sums->errors, 1);
	else if (kind == RESULT_LONG && result > 0)
		__sync_fetch_and_add(&sums->bytes, result);
}
