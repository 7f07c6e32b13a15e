/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The way from a task to its CPU's run queue, with CONFIG_FAIR_GROUP_SCHED. */
#pragma once

#include "kernel.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct rq {
	__u64 clock;
};

struct cfs_rq {
	struct rq *rq;
};

struct sched_entity {
	struct cfs_rq *cfs_rq;
};

#pragma clang attribute pop
