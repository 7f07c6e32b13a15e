/*
 * Limits how many samples a thread announces, since each costs it two traps. Every
 * one adds to a debt that time pays off. Past an allowance, the sampler is told to
 * let each stand for more.
 */
#include "preload.h"
#include <time.h>

struct pace {
	int64_t per_second;
	/* In samples: the debt that is free, and how much more of it doubles their weight. */
	int64_t allowance, doubling;
	/* Heavier samples would say too little of what is in use. */
	int64_t max_doublings;
};

static const struct pace of_all = {2000, 4000, 128, 6};
/* Blocks that are soon freed are most of what a busy thread allocates, and little of what it holds.
 */
static const struct pace of_brief = {100, 100, 16, 3};

static PER_THREAD int64_t all_paid_at, brief_paid_at;

/* The coarse clock needs no syscall, whatever the clock source. */
int64_t coarse_now(void)
{
	struct timespec time = {};

	clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
	return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static inline int64_t debt_of_one(const struct pace *pace)
{
	return 1000 * MILLISECOND / pace->per_second;
}

/* It is not bounded. */
static inline int64_t doublings_for(const struct pace *pace, int64_t debt)
{
	return (debt / debt_of_one(pace) - pace->allowance) / pace->doubling;
}

static inline int doublings(const struct pace *pace, int64_t debt)
{
	int64_t count = doublings_for(pace, debt);

	return count < 0 ? 0 : count < pace->max_doublings ? count : pace->max_doublings;
}

int pace_doublings(bool brief)
{
	int64_t now = coarse_now();
	int for_all = doublings(&of_all, all_paid_at - now);
	int for_brief = brief ? doublings(&of_brief, brief_paid_at - now) : 0;

	return for_all > for_brief ? for_all : for_brief;
}

/* Debt that can no longer add weight is waived, so that a thread soon recovers. */
static inline void charge(const struct pace *pace, int64_t *paid_at, int64_t now)
{
	if (*paid_at < now)
		*paid_at = now;
	if (doublings_for(pace, *paid_at - now) <= pace->max_doublings)
		*paid_at += debt_of_one(pace);
}

void charge_sample(bool brief)
{
	int64_t now = coarse_now();

	charge(&of_all, &all_paid_at, now);
	if (brief)
		charge(&of_brief, &brief_paid_at, now);
}
