/*
 * Allocates blocks of many sizes on four threads, frees half, and keeps the rest in `kept`.
 * Its last line has their number and their usable bytes, and then the allocator's own figures
 * for the bytes in use and free. Its argument is the blocks of each thread.
 */
#include "workload.h"
#include <malloc.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define THREADS 4
#define MOST 40000

int mallctl(const char *, void *, size_t *, void *, size_t) __attribute__((weak));

static void *kept[THREADS][MOST];
static long count;
static pthread_barrier_t filled;

static void *make(uint64_t *state, long thread)
{
	uint64_t dice = next_random(state);
	/* The last thread needs more than one of glibc's heaps. */
	size_t size = dice % 997 == 0			   ? 150000 + dice % 900000
		      : dice % (thread == 3 ? 8 : 61) == 0 ? 2000 + dice % 60000
							   : 1 + dice % 600;
	void *block = dice % 13 ? malloc(size) : memalign(64 << dice % 7, size);

	CHECK(block);
	memset(block, 0, size < 300 ? size : 300);
	return size > 16 ? strcpy(block, "s3cret-contents") : block;
}

static void *fill(void *number)
{
	long thread = (long)number;
	uint64_t state = thread + 1;

	for (long i = 0; i < count; i++)
		kept[thread][i] = make(&state, thread);
	for (long i = 0; i < count; i++)
		if (next_random(&state) % 2) {
			free(kept[thread][i]);
			kept[thread][i] = NULL;
		}
	pthread_barrier_wait(&filled);
	while (thread)
		pause();
	return NULL;
}

static size_t of_jemalloc(const char *name)
{
	size_t value = 1, size = sizeof(value);

	CHECK(!mallctl("epoch", NULL, NULL, &value, size) &&
	      !mallctl(name, &value, &size, NULL, 0));
	return value;
}

int main(int argc, char **argv)
{
	size_t blocks = 0, bytes = 0, used, unused;
	pthread_t thread;

	CHECK(argc == 2 && (count = atol(argv[1])) <= MOST);
	/* So that it can be made to dump core. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
	checkpoint("ready");
	pthread_barrier_init(&filled, NULL, THREADS);
	for (long i = 1; i < THREADS; i++)
		CHECK(!pthread_create(&thread, NULL, fill, (void *)i));
	fill(0);
	for (long i = 0; i < THREADS * MOST; i++)
		if (kept[i / MOST][i % MOST])
			blocks++, bytes += malloc_usable_size(kept[i / MOST][i % MOST]);
	if (mallctl) {
		used = of_jemalloc("stats.allocated");
		unused = of_jemalloc("stats.active") - used;
	} else {
#if __GLIBC_PREREQ(2, 33)
		struct mallinfo2 info = mallinfo2();
#else
		struct mallinfo info = mallinfo();
#endif
		used = info.uordblks + info.hblkhd, unused = info.fordblks;
	}
	checkpoint("%zu %zu %zu %zu", blocks, bytes, used, unused);

	/* As an overflow would. */
	for (long i = 0; i < count; i += 500)
		if (kept[0][i] && malloc_usable_size(kept[0][i]) < 1000)
			memset((size_t *)kept[0][i] - 1, 0x55, sizeof(size_t)), kept[0][i] = NULL;
	checkpoint("corrupt");
}
