/*
 * At each checkpoint, starts a child that allocates at fixed times after its fork
 * or its exec. The allocations that a profiler misses tell how long it was blind.
 *
 * Usage: gap fork|exec TICKS TICK_NANOSECONDS
 */
#include "workload.h"
#include <sys/wait.h>

SITE static void tick(long count, long period)
{
	struct timespec at;

	clock_gettime(CLOCK_MONOTONIC, &at);
	for (long i = 0; i < count; i++) {
		free(malloc(1));
		at.tv_nsec += period;
		at.tv_sec += at.tv_nsec / 1000000000;
		at.tv_nsec %= 1000000000;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &at, NULL);
	}
}

int main(int argc, char **argv)
{
	CHECK(argc == 4);
	while (strcmp(argv[1], "executed")) {
		int status;

		checkpoint("ready");
		pid_t child = fork();
		if (!child && !strcmp(argv[1], "exec"))
			CHECK(!execl(argv[0], argv[0], "executed", argv[2], argv[3], NULL));
		if (!child)
			break;
		CHECK(waitpid(child, &status, 0) == child && status == 0);
	}
	tick(atol(argv[2]), atol(argv[3]));
}
