// Leaks of blocks from malloc.
#include "service.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BLOCK (8 * KIB)

SITE static void *lose_buffer(size_t size)
{
	leaked[0] += size;
	return fill(malloc(size), size);
}

static void steady(long now)
{
	lose_buffer(BLOCK);
}

static void slow(long now)
{
	if (now % 10 == 0)
		lose_buffer(20000);
}

static void tiny(long now)
{
	for (int i = 0; i < 100; i++)
		lose_buffer(56);
}

// Each of these blocks is a mapping of its own in glibc.
static void large(long now)
{
	if (now % 50 == 0)
		lose_buffer(512 * KIB);
}

static void mixed_sizes(long now)
{
	lose_buffer(64 << random_number() % 10);
}

// A job that runs every few seconds leaks, and nothing does in between.
static void periodic_job(long now)
{
	if (now % ticks(4) == 0)
		for (int i = 0; i < ticks(4); i++)
			lose_buffer(BLOCK);
}

static void long_bursts(long now)
{
	lose_buffer(BLOCK);
	if (now % ticks(7) == ticks(7) - 1)
		churn(100000);
}

static void short_bursts(long now)
{
	slow(now);
	if (now % ticks(11) == ticks(11) - 1)
		churn(20000);
}

static void wakes_and_sleeps(long now)
{
	churn(100);
	lose_buffer(6000);
}

// One request in four fails, and returns without freeing its body.
SITE static void parse_request(void)
{
	char *body = fill(malloc(BLOCK * 2), BLOCK * 2);

	if (random_number() % 4 == 0) {
		leaked[0] += BLOCK * 2;
		return;
	}
	free(body);
}

static void error_path(long now)
{
	parse_request();
}

struct session {
	struct session *next;
	long requests;
	char state[BLOCK - 16];
};

// Sessions are never closed, and their counters keep changing.
SITE static void open_session(long now)
{
	static struct session *sessions[1 << 20];
	const long most = sizeof(sessions) / sizeof(*sessions);

	sessions[now % most] = fill(malloc(sizeof(struct session)), sizeof(struct session));
	leaked[0] += sizeof(struct session);
	for (int i = 0; i < 200; i++)
		sessions[random_number() % (now + 1) % most]->requests += 12345;
}

SITE static void reserve_buffer(long now)
{
	if (now % 4)
		return;
	leaked[0] += 64 * KIB;
	fill(malloc(64 * KIB), 0);
}

SITE static void clear_buffer(long now)
{
	leaked[0] += BLOCK;
	memset(fill(malloc(BLOCK), 0), 0, BLOCK);
}

SITE static void lose_header(void)
{
	leaked[1] += 2 * KIB;
	fill(malloc(2 * KIB), 2 * KIB);
}

static void large_and_small(long now)
{
	lose_buffer(20 * KIB);
	lose_header();
}

// Each bit of path chooses one of two functions, as the nodes of a syntax tree do.
static void visit_list(int depth, uint64_t path);

SITE static void visit_map(int depth, uint64_t path)
{
	if (depth == 0)
		lose_buffer(BLOCK);
	else
		(path & 1 ? visit_list : visit_map)(depth - 1, path >> 1);
}

SITE static void visit_list(int depth, uint64_t path)
{
	if (depth == 0)
		lose_buffer(BLOCK);
	else
		(path & 1 ? visit_list : visit_map)(depth - 1, path >> 1);
}

static void spread_4096(long now)
{
	visit_map(12, random_number());
}

static void spread_64(long now)
{
	visit_map(6, random_number());
}

// The warm-up data is given back faster than the leak grows, for as long as a run lasts.
#define RELEASED (10 * KIB)

static char *warm_up_data;
static long warm_up_ticks;

static void map_warm_up_data(void)
{
	warm_up_ticks = ticks(70);
	warm_up_data = mmap(NULL, warm_up_ticks * RELEASED, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

static void mapping_shrinks(long now)
{
	lose_buffer(BLOCK);
	if (now < warm_up_ticks && now % 2 == 0)
		munmap(warm_up_data + now * RELEASED, 2 * RELEASED);
}

#define CACHE_ENTRIES 2048

static void *cache[CACHE_ENTRIES];

SITE static void cache_store(long slot)
{
	free(cache[slot]);
	cache[slot] = fill(malloc(BLOCK), BLOCK);
}

static void fill_cache(void)
{
	for (int i = 0; i < CACHE_ENTRIES; i++)
		cache_store(i);
}

static void beside_cache(long now)
{
	lose_buffer(BLOCK);
	cache_store(random_number() % CACHE_ENTRIES);
}

// The leak reuses what the cache gives back, so at first the process grows less than the leak does.
static void cache_drains(long now)
{
	long slot = now * CACHE_ENTRIES / ticks(40);

	lose_buffer(BLOCK);
	if (slot < CACHE_ENTRIES) {
		free(cache[slot]);
		cache[slot] = NULL;
	}
}

SITE static void *run_worker(void *unused)
{
	for (;;) {
		fill(malloc(BLOCK), BLOCK);
		__atomic_fetch_add(&leaked[0], BLOCK, __ATOMIC_RELAXED);
		usleep(40000);
	}
	return NULL;
}

static void start_workers(void)
{
	pthread_t worker;

	for (int i = 0; i < 4; i++)
		if (pthread_create(&worker, NULL, run_worker, NULL))
			abort();
}

static void idle(long now)
{
}

const struct pattern patterns[] = {
	{"steady", steady},
	{"slow", slow},
	{"tiny", tiny},
	{"large", large},
	{"mixed-sizes", mixed_sizes},
	{"periodic-job", periodic_job},
	{"long-bursts", long_bursts},
	{"short-bursts", short_bursts},
	{"wakes-and-sleeps", wakes_and_sleeps},
	{"error-path", error_path},
	{"written", open_session},
	{"untouched", reserve_buffer},
	{"zeroed", clear_buffer},
	{"large-and-small", large_and_small},
	{"spread-4096", spread_4096},
	{"spread-64", spread_64},
	{"mapping-shrinks", mapping_shrinks, map_warm_up_data},
	{"beside-cache", beside_cache, fill_cache},
	{"cache-drains", cache_drains, fill_cache},
	{"workers", idle, start_workers},
	{NULL},
};
