/*
 * Samples each byte with equal chance, by exponential gaps. It does its own
 * arithmetic, so that no program has to load libm for it.
 */
#include "preload.h"
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#define DEFAULT_MEAN (512 << 10)
#define MAX_MEAN (1ULL << 40)
#define LN_2 0.6931471805599453

PER_THREAD size_t bytes_to_sample;

static _Atomic size_t mean_gap = DEFAULT_MEAN;
/* A rate that the user has set is kept, whatever it costs. */
static _Atomic bool paced = true;
/* It is 0 until the thread has drawn a gap. */
static PER_THREAD uint64_t random_state;

/* SplitMix64. */
static uint64_t random_word(void)
{
	uint64_t x = random_state += 0x9e3779b97f4a7c15;

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

/* Returns -ln(u) for a uniform u, which is a fraction in [1, 2) over a power of two. */
static double exponential(void)
{
	uint64_t word = random_word() | 1;
	int zeros = __builtin_clzll(word);
	double fraction = (word << zeros >> 11) * 0x1p-52;
	double z = (fraction - 1) / (fraction + 1), series = 0;

	for (int n = 17; n > 0; n -= 2)
		series = series * z * z + 1.0 / n;
	return (zeros + 1) * LN_2 - 2 * z * series;
}

/* Returns 1 - exp(-x), by a series for a small part of x that is then doubled back. */
static double chance(double x)
{
	int halvings = 0;

	if (x > 40)
		return 1;
	for (; x > 0x1p-8; x /= 2)
		halvings++;
	double p = x * (1 - x / 2 * (1 - x / 3 * (1 - x / 4)));
	while (halvings--)
		p *= 2 - p;
	return p;
}

/* The gap is rounded up, so a block reaches it with exactly the chance that weighs it. */
static void start_gap(size_t mean)
{
	bytes_to_sample = (size_t)(exponential() * mean) + 1;
}

/*
 * Passes over samples that the thread cannot afford, and gives their weight to the rest.
 * The threshold depends on earlier samples only, so sums stay unbiased.
 */
static size_t thin(size_t weight, bool brief)
{
	int doublings = pace_doublings(brief);
	size_t threshold = (size_t)DEFAULT_MEAN << doublings;

	if (doublings && weight < threshold) {
		if (random_word() % threshold >= weight)
			return 0;
		weight = threshold;
	}
	charge_sample(brief);
	return weight;
}

/* Starts the next gap. Returns the bytes that the block stands for, or 0 to pass it over. */
static size_t weigh(size_t size)
{
	size_t mean = atomic_load_explicit(&mean_gap, memory_order_relaxed);

	if (mean == 1)
		return is_traced() ? size ?: 1 : 0;
	if (!random_state) {
		struct timespec now;

		clock_gettime(CLOCK_MONOTONIC, &now);
		random_state =
			((uintptr_t)&random_state << 20 ^ now.tv_sec << 30 ^ now.tv_nsec) | 1;
		start_gap(mean);
		if (!is_due(size))
			return 0;
	}
	start_gap(mean);
	if (!size || !is_traced())
		return 0;
	double p = chance((double)size / mean);

	return p < 1 ? (size_t)(size / p + 0.5) : size;
}

/* A sample that is thinned out keeps its site, which so learns of a block that stays. */
struct sample draw(size_t size, uintptr_t caller)
{
	size_t weight = weigh(size);

	if (!weight || !paced)
		return (struct sample){weight};
	uint16_t site = site_of(caller);

	return (struct sample){thin(weight, is_brief(site)), site};
}

/* Also for the child of a fork, which would otherwise sample just as its siblings do. */
static void restart_thread(void)
{
	bytes_to_sample = random_state = 0;
}

AT_LOAD static void configure(void)
{
	int saved = errno;
	const char *text = getenv("EBPFPROF_SAMPLE_BYTES");

	if (text) {
		char *end;
		unsigned long long mean = strtoull(text, &end, 10);

		if (!*end && mean >= 1 && mean <= MAX_MEAN) {
			mean_gap = mean;
			paced = false;
		}
	}
	find_next();
	pthread_atfork(NULL, NULL, restart_thread);
	restart_thread();
	errno = saved;
}
