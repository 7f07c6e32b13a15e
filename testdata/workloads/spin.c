/* Uses CPU time in known shares. */
#include "workload.h"
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>

SITE static void heavy(long milliseconds)
{
	BURN(milliseconds);
}

SITE static void light(long milliseconds)
{
	BURN(milliseconds);
}

static void split(long milliseconds)
{
	long start = cpu_milliseconds();

	heavy(milliseconds * 3 / 4);
	light(milliseconds / 4);
	checkpoint("%ld", cpu_milliseconds() - start);
}

static pthread_barrier_t gate;
static pid_t worker_id;

static void *worker(void *milliseconds)
{
	prctl(PR_SET_NAME, "worker");
	worker_id = gettid();
	pthread_barrier_wait(&gate);
	pthread_barrier_wait(&gate);
	light((long)milliseconds);
	return NULL;
}

static void two_threads(long milliseconds)
{
	pthread_t thread;

	pthread_barrier_init(&gate, NULL, 2);
	pthread_create(&thread, NULL, worker, (void *)milliseconds);
	pthread_barrier_wait(&gate);
	checkpoint("%d", worker_id);
	pthread_barrier_wait(&gate);
	heavy(milliseconds);
	pthread_join(thread, NULL);
}

static void renamed(long milliseconds)
{
	light(milliseconds);
	prctl(PR_SET_NAME, "renamed\xff\n");
	checkpoint("renamed");
	heavy(milliseconds);
}

/* Spins on the second CPU after each checkpoint. */
static void pinned(long milliseconds)
{
	for (;;) {
		cpu_set_t second = {{2}};

		CHECK(!sched_setaffinity(0, sizeof(second), &second));
		heavy(milliseconds);
		checkpoint("spun");
	}
}

static const struct scenario scenarios[] = {
	{"split", split},
	{"two_threads", two_threads},
	{"renamed", renamed},
	{"pinned", pinned},
};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
