/* Processes whose children inherit their breakpoints, and one that works in bursts. */
#include "workload.h"
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* A unit of work is 200 allocations, with a little arithmetic between them. */
SITE static void work(long units)
{
	uint64_t random = 88172645463325252ULL;

	for (long i = 0; i < 200 * units; i++) {
		char *block = malloc(32 + (next_random(&random) & 127));

		for (int turn = 0; turn < 20; turn++)
			block[0] = next_random(&random);
		KEEP(block);
		free(block);
	}
}

static double seconds_of(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static void reap(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* Returns 0 in a child that dies with its parent. */
static pid_t fork_child(void)
{
	pid_t child = fork();

	CHECK(child >= 0);
	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return child;
}

static void work_in_child(long units)
{
	pid_t child = fork_child();

	if (!child) {
		work(units);
		_exit(0);
	}
	reap(child);
}

/* The parent itself never allocates. */
static void brief_children(long units)
{
	for (;;)
		work_in_child(units);
}

/* One child, which allocates as fast as it can from its first moment. */
static void busy_child(long unused)
{
	pid_t child = fork_child();

	if (!child)
		for (;;)
			work(1);
	checkpoint("%d", child);
}

/* The same, in the parent's own memory. */
static void busy_vfork_child(long unused)
{
	if (!vfork()) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		for (;;)
			work(1);
	}
}

SITE static void leak_in_worker(void)
{
	char *block = malloc(600000);

	memset(block, 1, 600000);
	KEEP(block);
}

/* A server with one lasting worker that leaks, born in a stream of brief children. */
static void leaking_worker(long unused)
{
	for (int turn = 0;; turn++) {
		if (turn == 100 && !fork_child())
			for (;;) {
				leak_in_worker();
				poll(NULL, 0, 200);
			}
		work_in_child(5);
		poll(NULL, 0, 2);
	}
}

/* Forks for some seconds, with a pause after each child, and prints how many there were. */
static void time_forks(double seconds, long units, int pause_milliseconds)
{
	long children = 0;

	for (double end = seconds_of(CLOCK_MONOTONIC) + seconds; seconds_of(CLOCK_MONOTONIC) < end;
	     children++) {
		work_in_child(units);
		if (pause_milliseconds)
			poll(NULL, 0, pause_milliseconds);
	}
	printf("%ld\n", children);
}

/* Does a burst of work every few seconds, and prints the CPU seconds that each took. */
static void time_bursts(double seconds, long units, int pause_milliseconds)
{
	for (double end = seconds_of(CLOCK_MONOTONIC) + seconds;
	     seconds_of(CLOCK_MONOTONIC) < end;) {
		poll(NULL, 0, pause_milliseconds);
		double before = seconds_of(CLOCK_THREAD_CPUTIME_ID);

		work(units);
		printf("%f\n", seconds_of(CLOCK_THREAD_CPUTIME_ID) - before);
	}
}

static const struct scenario scenarios[] = {
	{"brief_children", brief_children},
	{"busy_child", busy_child},
	{"busy_vfork_child", busy_vfork_child},
	{"leaking_worker", leaking_worker},
};

int main(int argc, char **argv)
{
	/* For benchmarks: {forks|bursts} SECONDS UNITS PAUSE_MILLISECONDS */
	if (argc == 5) {
		(strcmp(argv[1], "forks") ? time_bursts : time_forks)(atof(argv[2]), atol(argv[3]),
								      atoi(argv[4]));
		return 0;
	}
	RUN_SCENARIO(scenarios, argc, argv);
}
