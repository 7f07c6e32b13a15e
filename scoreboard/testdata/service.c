#include "service.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NANOSECONDS_PER_TICK (1000000000L / TICKS_PER_SECOND)
#define TICKS_PER_REPORT 25
// Far more than full tracing can afford, in well under 1% of a core.
#define BUSY_BLOCKS 600

size_t leaked[2];

static long time_scale = 1;

long ticks(long seconds)
{
	return seconds * TICKS_PER_SECOND * time_scale;
}

void announce_full(void)
{
	puts("full");
}

uint64_t random_number(void)
{
	static __thread uint64_t state = 1;

	state = state * 6364136223846793005u + 1442695040888963407u;
	return state ^ state >> 32;
}

void *fill(void *block, size_t size)
{
	uint64_t *words = block;

	if (!block)
		abort();
	for (size_t i = 0; i < size / sizeof(*words); i++)
		words[i] = random_number();
	return block;
}

SITE static void log_request(void)
{
	free(fill(malloc(200), 16));
}

SITE void churn(int blocks)
{
	for (int i = 0; i < blocks; i++) {
		free(fill(malloc(32 + random_number() % 128), 32));
		if (i % 200 == 0)
			log_request();
	}
}

static long nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void sleep_until(long deadline)
{
	struct timespec until = {deadline / 1000000000L, deadline % 1000000000L};

	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static void serve(const struct pattern *pattern, const char *load)
{
	bool busy = !strcmp(load, "busy"), spins = !strcmp(load, "spin");
	long deadline = nanoseconds();

	for (long now = 0;; now++) {
		pattern->tick(now);
		if (now % TICKS_PER_REPORT == 0)
			printf("leaked %zu %zu\n", leaked[0], leaked[1]);
		deadline += NANOSECONDS_PER_TICK;
		if (busy)
			churn(BUSY_BLOCKS);
		while (spins && nanoseconds() < deadline)
			churn(BUSY_BLOCKS);
		sleep_until(deadline);
	}
}

int main(int argc, char **argv)
{
	const char *scale = getenv("TIME_SCALE"), *load = getenv("LOAD");
	const struct pattern *pattern = patterns;

	while (pattern->name && (argc != 2 || strcmp(pattern->name, argv[1])))
		pattern++;
	if (!pattern->name) {
		fprintf(stderr, "usage: %s PATTERN\n", argv[0]);
		return 2;
	}
	if (scale)
		time_scale = atol(scale);
	setlinebuf(stdout);
	if (pattern->start)
		pattern->start();
	serve(pattern, load ? load : "quiet");
}
