/* Calls to the C allocator. The name of each function is what tests look for. */
#include "workload.h"
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

static volatile size_t huge = (size_t)1 << 60;

#define CALLER(name, call)                                                                         \
	SITE static void *name(size_t size)                                                        \
	{                                                                                          \
		void *block = call;                                                                \
		KEEP(block);                                                                       \
		return block;                                                                      \
	}

CALLER(by_malloc, malloc(size))
CALLER(by_calloc, calloc(size / 4, 4))
CALLER(by_aligned_alloc, aligned_alloc(64, size))
CALLER(by_memalign, memalign(256, size))
CALLER(by_valloc, valloc(size))
CALLER(kept, malloc(size))
CALLER(dropped, malloc(size))
CALLER(before_resize, malloc(size))

SITE static void *by_posix_memalign(size_t size)
{
	void *block = &block;

	return posix_memalign(&block, 128, size) ? NULL : block;
}

static void family(long unused)
{
	void *(*const ways[])(size_t) = {by_malloc,   by_calloc, by_aligned_alloc,
					 by_memalign, by_valloc, by_posix_memalign};

	for (size_t i = 0; i < COUNT(ways); i++) {
		CHECK(ways[i](640 * (i + 1)));
		free(ways[i](64));
	}
	free(NULL);
}

#ifdef __GLIBC__
CALLER(by_pvalloc, pvalloc(size))

static void page_multiple(long unused)
{
	CHECK(by_pvalloc(5000));
}
#endif

SITE static void failures(long unused)
{
	void *old = kept(100), *out = old;

	CHECK(!malloc(huge));
	CHECK(!calloc(huge, huge));
	CHECK(!aligned_alloc(64, huge));
	CHECK(posix_memalign(&out, 64, huge) == ENOMEM);
	CHECK(posix_memalign(&out, 3, 1000) == EINVAL);
}

#define RESIZER(name)                                                                              \
	SITE static void *name(void *block, size_t size)                                           \
	{                                                                                          \
		block = realloc(block, size);                                                      \
		KEEP(block);                                                                       \
		return block;                                                                      \
	}

RESIZER(resize_fails)
RESIZER(resize_moves)
RESIZER(resize_shrinks)
RESIZER(resize_from_null)
RESIZER(resize_to_zero)

static void resizes(long unused)
{
	CHECK(!resize_fails(kept(700), huge));
	CHECK(resize_moves(before_resize(16), 3000000));
	CHECK(resize_shrinks(before_resize(5000), 4000));
	CHECK(resize_from_null(NULL, 900));
	free(resize_to_zero(before_resize(300), 0));

	void *block = dropped(50);
	CHECK(!resize_fails(block, huge));
	free(block);
}

static void run_threads(int count, void *(*run)(void *))
{
	pthread_t threads[32];

	for (long i = 0; i < count; i++)
		CHECK(!pthread_create(&threads[i], NULL, run, (void *)i));
	for (int i = 0; i < count; i++)
		CHECK(!pthread_join(threads[i], NULL));
}

SITE static void *first_call(void *unused)
{
	return by_calloc(400);
}

static void nested(long unused)
{
	run_threads(1, first_call);
	CHECK(kept(64 << 20));
}

/* Threads pass blocks to each other through these. */
static _Atomic(size_t *) shared[64];
static long rounds, seed;
static atomic_long allocated_bytes, allocations, live_bytes;

static void *exchange(void *index)
{
	uint64_t state = (long)index + 1;

	for (long i = 0; i < rounds; i++)
		free(atomic_exchange(&shared[next_random(&state) % COUNT(shared)], dropped(48)));
	return NULL;
}

static void balanced(long per_thread)
{
	rounds = per_thread;
	run_threads(30, exchange);
	for (size_t i = 0; i < COUNT(shared); i++)
		free(shared[i]);
}

static void rehearsed(long per_thread)
{
	rounds = 1;
	run_threads(1, exchange);
	checkpoint("rehearsed");
	balanced(per_thread);
}

static pthread_barrier_t calls_made;

/* Makes random calls, and keeps the ledger. A block starts with its size. */
SITE static void *random_calls(void *index)
{
	uint64_t state = seed * 1000003 + (long)index + 1;

	for (long i = 0; i < rounds; i++) {
		size_t *block = atomic_exchange(&shared[next_random(&state) % COUNT(shared)], NULL);
		size_t size = 8 + next_random(&state) % (8 << next_random(&state) % 17),
		       *fresh = NULL;
		size_t old_size = block ? *block : 0;
		int way = next_random(&state) % 6;

		if (next_random(&state) % 16 == 0)
			size = huge;
		if (way < 2) {
			fresh = realloc(block, size);
			if (!fresh)
				free(block);
		} else {
			free(block);
			if (way == 2)
				fresh = malloc(size);
			else if (way == 3)
				fresh = calloc(1, size);
			else if (way == 4)
				fresh = memalign(64, size);
			else if (posix_memalign((void **)&fresh, 32, size))
				fresh = NULL;
		}
		live_bytes -= old_size;
		if (!fresh)
			continue;
		*fresh = size;
		allocated_bytes += size;
		live_bytes += size;
		allocations++;
		block = atomic_exchange(&shared[next_random(&state) % COUNT(shared)], fresh);
		live_bytes -= block ? *block : 0;
		free(block);
	}
	/*
	 * No thread may end while another's allocations fail. After a failure mimalloc 2.0.9
	 * unmaps its cached segments without waiting for threads that are reading the list of
	 * those that ended threads left, and so can crash by itself.
	 */
	pthread_barrier_wait(&calls_made);
	return NULL;
}

static void ledger(long from_seed)
{
	const int threads = 6;

	seed = from_seed;
	rounds = 500;
	CHECK(!pthread_barrier_init(&calls_made, NULL, threads));
	run_threads(threads, random_calls);
	checkpoint("%ld %ld %ld", (long)allocated_bytes, (long)allocations, (long)live_bytes);
}

/* 1,000 bytes dropped and 100 kept per round, and every 100 rounds a block of 100,000. */
static void mixed(long count)
{
	for (long i = 0; i < count; i++) {
		free(dropped(1000));
		kept(100);
		if (i % 100 == 0)
			free(by_malloc(100000));
	}
}

static void hoard(long count)
{
	for (long i = 0; i < count; i++)
		kept(24);
}

/* Holds blocks over a checkpoint, then frees them all. */
static void hold_then_free(long count)
{
	void **head = NULL;

	for (long i = 0; i < count; i++) {
		void **block = dropped(32);

		*block = head;
		head = block;
	}
	checkpoint("holding");
	while (head) {
		void **next = *head;

		free(head);
		head = next;
	}
}

SITE static void go_left(long path, int depth);
SITE static void go_right(long path, int depth);

#define STEP(name)                                                                                 \
	SITE static void name(long path, int depth)                                                \
	{                                                                                          \
		if (depth)                                                                         \
			(path & 1 ? go_right : go_left)(path >> 1, depth - 1);                     \
		else                                                                               \
			kept(8);                                                                   \
	}

STEP(go_left)
STEP(go_right)

static void distinct_stacks(long count)
{
	for (long path = 0; path < count; path++) {
		go_left(path, 15);
		if (path % 400 == 0)
			checkpoint("paused");
	}
}

SITE static void release_early(void *block)
{
	free(block);
}

static void lifetimes(long milliseconds)
{
	void *lasting = kept(500);

	for (int i = 0; i < 10; i++)
		release_early(dropped(70));
	usleep(milliseconds * 1000);
	free(lasting);
}

static void address(long unused)
{
	checkpoint("%p", kept(123));
}

/* Allocates as fast as it can for some CPU time, and goes on in bursts. */
static void busy(long milliseconds)
{
	for (;;) {
		long pairs = 0;

		for (long end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;)
			for (int i = 0; i < 100; i++, pairs++)
				free(dropped(40));
		checkpoint("%ld", pairs);
		kept(10);
		checkpoint("calm");
	}
}

static long nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Allocates until a pair is too fast to be probed, and tells how many microseconds that took. */
static void until_fast(long unused)
{
	long began = nanoseconds(), before, after = began;

	do {
		before = after;
		for (int i = 0; i < 100; i++)
			free(dropped(40));
		after = nanoseconds();
	} while (after - before > 100 * 500);
	checkpoint("%ld", (before - began) / 1000);
}

static const struct scenario scenarios[] = {
	{"family", family},
#ifdef __GLIBC__
	{"pvalloc", page_multiple},
#endif
	{"failures", failures},
	{"resizes", resizes},
	{"nested", nested},
	{"balanced", balanced},
	{"rehearsed", rehearsed},
	{"ledger", ledger},
	{"mixed", mixed},
	{"hoard", hoard},
	{"hold_then_free", hold_then_free},
	{"distinct_stacks", distinct_stacks},
	{"lifetimes", lifetimes},
	{"address", address},
	{"busy", busy},
	{"until_fast", until_fast},
};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
