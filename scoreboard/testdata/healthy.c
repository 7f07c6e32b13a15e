// Programs whose memory is bounded, although it may look like a leak for a while.
#include "service.h"

#include <stdlib.h>
#include <sys/mman.h>

#define ENTRY (8 * KIB)

// A table of blocks, which is as long as it takes some seconds to fill at one block a tick.
static void **table;
static long slots;

static void make_table(long seconds)
{
	slots = ticks(seconds);
	table = calloc(slots, sizeof(*table));
}

static void drop(long slot)
{
	free(table[slot]);
	table[slot] = NULL;
}

SITE static void store(long slot, size_t size)
{
	drop(slot);
	table[slot] = fill(malloc(size), size);
}

static void short_table(void)
{
	make_table(6);
}

static void long_table(void)
{
	make_table(15);
}

SITE static void load_cache(void)
{
	make_table(25);
	for (long slot = 0; slot < slots; slot++)
		store(slot, ENTRY);
}

static void no_state(long now)
{
	churn(2);
}

static void saw_tooth(long now)
{
	store(now % slots, ENTRY);
	if (now == slots - 1)
		announce_full();
	if (now % slots == slots - 1)
		for (long slot = 0; slot < slots; slot++)
			drop(slot);
}

static void fifo(long now)
{
	store(now % slots, ENTRY);
	if (now == slots - 1)
		announce_full();
}

// With requests for random keys, the entry that was used least recently is any of them.
static void lru(long now)
{
	store(random_number() % slots, ENTRY);
}

static void lru_of_mixed_sizes(long now)
{
	store(random_number() % slots, ENTRY / 8 + random_number() % (ENTRY * 7 / 4));
}

// Entries expire by age, and a sweep removes them once a second.
static void ttl(long now)
{
	if (now % ticks(1) == 0)
		for (long i = 0; i < ticks(1); i++)
			drop((now + i) % slots);
	store(now % slots, ENTRY);
}

static void warms_up(long now)
{
	if (now < slots)
		store(now, ENTRY);
	if (now == slots)
		announce_full();
	churn(2);
}

static char *pool;
static long pool_ticks;

static void load_cache_and_map_pool(void)
{
	load_cache();
	pool_ticks = ticks(70);
	pool = mmap(NULL, pool_ticks * ENTRY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
		    -1, 0);
	madvise(pool, pool_ticks * ENTRY, MADV_NOHUGEPAGE);
}

static void touch_pool(long now)
{
	fill(pool + now % pool_ticks * ENTRY, ENTRY);
}

static void lru_beside_pool(long now)
{
	lru(now);
	touch_pool(now);
}

static void allocate_pool(void)
{
	pool_ticks = ticks(70);
	pool = malloc(pool_ticks * ENTRY);
}

// The buffer is as large as the largest message so far. Records get rarer, and sizes have a limit.
SITE static void high_water_mark(long now)
{
	static char *buffer;
	static size_t capacity;
	size_t size = 16 * KIB * KIB / (1 + random_number() % 1000);

	if (size > capacity) {
		capacity = size;
		buffer = fill(realloc(buffer, size), size);
	}
	churn(2);
}

// All but one block in a hundred are freed, and those keep the heap from shrinking.
static void fragments(long now)
{
	warms_up(now);
	if (now == slots)
		for (long slot = 0; slot < slots; slot++)
			if (slot % 100 != 99)
				drop(slot);
}

// A new configuration is loaded every few seconds, and then the old one is freed.
static void reloads(long now)
{
	if (now % ticks(5) == 0)
		for (long slot = 0; slot < slots; slot++)
			store(slot, ENTRY);
}

// The consumer falls behind and catches up, at random.
static void queue(long now)
{
	static long head, tail, service_rate;

	if (now % ticks(2) == 0)
		service_rate = random_number() % 4;
	if (head - tail < slots)
		store(head++ % slots, ENTRY);
	for (int i = 0; i < service_rate && tail < head; i++)
		drop(tail++ % slots);
}

const struct pattern patterns[] = {
	{"no-state", no_state},
	{"short-saw-tooth", saw_tooth, short_table},
	{"long-saw-tooth", saw_tooth, long_table},
	{"full-fifo", fifo, load_cache},
	{"full-lru", lru, load_cache},
	{"full-lru-of-mixed-sizes", lru_of_mixed_sizes, load_cache},
	{"full-ttl", ttl, load_cache},
	{"short-ttl", ttl, short_table},
	{"filling-fifo", fifo, long_table},
	{"warms-up", warms_up, long_table},
	{"lru-beside-pool", lru_beside_pool, load_cache_and_map_pool},
	{"pool", touch_pool, allocate_pool},
	{"high-water-mark", high_water_mark},
	{"fragments", fragments, long_table},
	{"reloads", reloads, short_table},
	{"queue", queue, short_table},
	{NULL},
};
