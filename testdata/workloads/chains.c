/*
 * Known call chains. Each ends in leaf, which allocates 100 blocks and then uses
 * the given milliseconds of CPU time.
 */
#include "workload.h"
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

static long milliseconds;

SITE static void leaf(void)
{
	for (int i = 0; i < 100; i++) {
		void *block = malloc(10); /* allocates */
		KEEP(block);
	}
	BURN(milliseconds);
}

SITE static void inner(void)
{
	leaf();
}

__attribute__((always_inline)) static inline void inlined(void)
{
	inner();
}

SITE static void plain(long time)
{
	milliseconds = time;
	inlined();
}

SITE static void wide(int depth)
{
	char frame[8192];

	frame[0] = 0;
	KEEP(frame);
	depth ? wide(depth - 1) : leaf();
}

SITE static void large_frames(long time)
{
	milliseconds = time;
	wide(7);
}

SITE static void recurse(int depth)
{
	depth ? recurse(depth - 1) : leaf();
}

SITE static void too_deep(long time)
{
	milliseconds = time;
	recurse(400);
}

SITE static void variable_frame(long time)
{
	milliseconds = time;
	KEEP(alloca(time % 100 + 5000));
	inner();
}

SITE __attribute__((noreturn)) static void never_returns(void)
{
	leaf();
	checkpoint("done");
	_exit(0);
}

SITE static void ends_in_call(long time)
{
	milliseconds = time;
	never_returns();
}

SITE static void handler(int signal)
{
	leaf();
}

SITE static void interrupted(long time, int flags)
{
	milliseconds = time;
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
	kill(getpid(), SIGUSR1);
}

SITE static void in_handler(long time)
{
	interrupted(time, 0);
}

SITE static void on_alternate_stack(long time)
{
	static char stack[1 << 16];

	sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof(stack)}, NULL);
	interrupted(time, SA_ONSTACK);
}

SITE static void *thread_main(void *unused)
{
	inner();
	return NULL;
}

SITE static void in_thread(long time)
{
	pthread_t thread;

	milliseconds = time;
	pthread_create(&thread, NULL, thread_main, NULL);
	pthread_join(thread, NULL);
}

/* These have no leaf: they spend their time in awkward places. */

#define REPEAT(name, times, statement)                                                             \
	SITE static void name(long time)                                                           \
	{                                                                                          \
		for (long end = cpu_milliseconds() + time; cpu_milliseconds() < end;)              \
			for (int i = 0; i < times; i++) {                                          \
				statement;                                                         \
			}                                                                          \
	}

REPEAT(in_vdso, 1000, clock_gettime(CLOCK_MONOTONIC_COARSE, &(struct timespec){0}))
REPEAT(in_plt, 100000, KEEP(abs(i)))
REPEAT(in_malloc, 100, free(malloc(10)))
REPEAT(in_valloc, 100, free(valloc(10)))
REPEAT(in_kernel, 100, KEEP(getppid()))
REPEAT(in_vfork, 1, if (!vfork()) _exit(0); wait(NULL))

static const struct scenario scenarios[] = {
	{"plain", plain},
	{"large_frames", large_frames},
	{"too_deep", too_deep},
	{"variable_frame", variable_frame},
	{"ends_in_call", ends_in_call},
	{"in_handler", in_handler},
	{"on_alternate_stack", on_alternate_stack},
	{"in_thread", in_thread},
	{"in_vdso", in_vdso},
	{"in_plt", in_plt},
	{"in_malloc", in_malloc},
	{"in_valloc", in_valloc},
	{"in_kernel", in_kernel},
	{"in_vfork", in_vfork},
};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
