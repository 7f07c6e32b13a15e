/* What the preload library must get right beyond the allocator's plain functions. */
#include "workload.h"
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/wait.h>

__attribute__((weak)) void *mallocx(size_t size, int flags);
__attribute__((weak)) void *rallocx(void *block, size_t size, int flags);
__attribute__((weak)) void sdallocx(void *block, size_t size, int flags);

/* Uses jemalloc's functions because they are there, as some libraries do. */
SITE static void opportunist(long unused)
{
	const int zeroed_page = 64 | 12;

	CHECK(!dlerror());
	CHECK(!dlopen("/no/such/library", RTLD_NOW));
	sdallocx(memset(malloc(9000), 1, 9000), 9000, 0);
	char *block = mallocx(100, zeroed_page);
	CHECK((uintptr_t)block % 4096 == 0 && !block[99]);
	block[0] = 7;
	block = rallocx(block, 5000, zeroed_page);
	CHECK((uintptr_t)block % 4096 == 0 && block[0] == 7 && !block[4999]);
	CHECK(dlerror());
}

/* The threads share an arena, so each is given addresses that another's realloc has just left. */
SITE static void *mover(void *rounds)
{
	for (long i = 0; i < (long)rounds; i++) {
		void *block = malloc(2000), *fence = malloc(2000);

		free(realloc(block, 9000));
		free(fence);
	}
	return NULL;
}

static void movers(long rounds)
{
	pthread_t threads[4];

	mallopt(M_ARENA_MAX, 1);
	for (;; checkpoint("moved")) {
		for (size_t i = 0; i < COUNT(threads); i++)
			CHECK(!pthread_create(&threads[i], NULL, mover, (void *)rounds));
		for (size_t i = 0; i < COUNT(threads); i++)
			pthread_join(threads[i], NULL);
	}
}

SITE static void keeps_small(void)
{
	KEEP(malloc(100));
}

SITE static void drops_medium(void)
{
	free(calloc(10, 100));
}

SITE static void drops_large(void)
{
	free(realloc(NULL, 50000));
}

/* Drops so many blocks of each of two sizes, far faster than they could be announced. */
static void flood(long count)
{
	for (long i = 0; i < count; i++) {
		drops_large();
		for (int j = 0; j < 10; j++)
			drops_medium();
	}
}

SITE static void turns(bool keeps)
{
	void *block = malloc(256 << 10);

	free(keeps ? NULL : block);
}

/* One call drops so many blocks, and in the next step keeps a twentieth as many. */
static void turncoat(long count)
{
	for (volatile int step = 0;; step++, checkpoint("turned"))
		for (long i = 0; i < (step ? count / 20 : count); i++)
			turns(step);
}

/* Each step keeps 1 MB, and drops 10 MB in each of two sizes. */
static void sizes(long unused)
{
	for (;; checkpoint("allocated")) {
		for (int i = 0; i < 10000; i++) {
			keeps_small();
			drops_medium();
			if (i % 50 == 0)
				drops_large();
		}
	}
}

SITE static void in_child(void)
{
	KEEP(malloc(222));
}

/* The child frees a block of its parent's, keeps one of its own, and starts over. */
SITE static void forks(long unused)
{
	void *inherited = malloc(111);
	pid_t child = fork();

	if (child) {
		waitpid(child, NULL, 0);
		_exit(0);
	}
	checkpoint("%d", getpid());
	free(inherited);
	in_child();
	checkpoint("forked");
	execl("/proc/self/exe", "preloaded", "executed", NULL);
}

SITE static void executed(long unused)
{
	KEEP(malloc(333));
}

static void *outlive(void *unused)
{
	checkpoint("alone");
	executed(0);
	checkpoint("done");
	return NULL;
}

static void leaderless(long unused)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, outlive, NULL));
	pthread_exit(NULL);
}

/* Each step leaks 4 MiB, and replaces a buffer. */
SITE static void leaks(long unused)
{
	for (void *buffer = NULL;; checkpoint("leaked")) {
		for (int i = 0; i < 64; i++)
			KEEP(memset(malloc(64 << 10), 1, 64 << 10));
		free(buffer);
		buffer = calloc(1, 100000);
	}
}

/* Tells the CPU time of some pairs, in nanoseconds, at each step. */
static void pairs(long count)
{
	void *blocks[256] = {0};

	for (;;) {
		struct timespec from, to;

		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &from);
		for (long i = 0; i < count; i++) {
			free(blocks[i & 255]);
			blocks[i & 255] = malloc(16 + (i & 7) * 16);
		}
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &to);
		checkpoint("%ld",
			   (to.tv_sec - from.tv_sec) * 1000000000 + to.tv_nsec - from.tv_nsec);
	}
}

static const struct scenario scenarios[] = {
	{"opportunist", opportunist},
	{"movers", movers},
	{"sizes", sizes},
	{"flood", flood},
	{"turncoat", turncoat},
	{"forks", forks},
	{"executed", executed},
	{"leaderless", leaderless},
	{"leaks", leaks},
	{"pairs", pairs},
};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
