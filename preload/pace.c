/*
 * Keeps a thread to about 2,000 samples a second, since each costs it two traps.
 * Every sample adds to a debt that time pays off. Past an allowance, the sampler is
 * told to let each sample stand for more.
 */
#include "preload.h"
#include <time.h>

#define MILLISECOND 1000000LL
#define SAMPLE_DEBT (MILLISECOND / 2)
#define ALLOWANCE (2000 * MILLISECOND)
#define DOUBLING (64 * MILLISECOND)
/* Heavier samples would say too little of what is in use. */
#define MAX_DOUBLINGS 6

static PER_THREAD int64_t paid_at;

/* The coarse clock needs no syscall, whatever the clock source. */
static int64_t now(void)
{
	struct timespec time = {};

	clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
	return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

int pace_doublings(void)
{
	int64_t doublings = (paid_at - now() - ALLOWANCE) / DOUBLING;

	return doublings < 0 ? 0 : doublings < MAX_DOUBLINGS ? doublings : MAX_DOUBLINGS;
}

void charge_sample(void)
{
	int64_t time = now();

	if (paid_at < time)
		paid_at = time;
	if (paid_at - time < ALLOWANCE + (MAX_DOUBLINGS + 1) * DOUBLING)
		paid_at += SAMPLE_DEBT;
}
