/*
 * The set of sampled blocks, and the probes that announce its changes. It takes no
 * lock, so a fork or a signal can come at any point.
 */
#include "preload.h"
#include "probes.h"
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

SEMAPHORE(alloc_semaphore);
SEMAPHORE(free_semaphore);

_Atomic uint8_t stretch_counts[STRETCHES];

/*
 * A block has one bucket in each level, and takes the first free entry among them.
 * So a small set stays within the first level's few pages.
 */
#define LEVELS 3
#define WAYS 8
#define BUCKETS(level) (512UL << 4 * (level))
#define ENTRIES ((BUCKETS(0) + BUCKETS(1) + BUCKETS(2)) * WAYS)
static _Alignas(64) entry entries[ENTRIES];
static _Atomic int deepest;

/* Each entry's site, and this bit. It holds for as long as the entry is taken. */
#define ANNOUNCED (1 << SITE_BITS)
static _Atomic uint16_t notes[ENTRIES];

/* Marks the entry of a block that is being resized. No address has this bit. */
#define RESIZING 1
/* How often to sleep for a resize in another thread, which a fork may have left behind. */
#define PATIENCE 2000

static entry *bucket(const void *block, int level)
{
	uint64_t hash = (uintptr_t)block * 0x9e3779b97f4a7c15 >> 32;
	size_t first = (BUCKETS(level) - BUCKETS(0)) / 15;

	return &entries[(first + (hash * BUCKETS(level) >> 32)) * WAYS];
}

static bool replace(entry *of, uintptr_t from, uintptr_t to)
{
	return atomic_compare_exchange_strong(of, &from, to);
}

/* Returns the one of a block's entries that has the value, or NULL. */
static entry *find(const void *block, uintptr_t value)
{
	for (int level = 0; level <= deepest; level++) {
		entry *ways = bucket(block, level);

		for (int i = 0; i < WAYS; i++)
			if (ways[i] == value)
				return &ways[i];
	}
	return NULL;
}

/* Returns NULL if there is no room. */
static entry *insert(const void *block)
{
	for (int level = 0; level < LEVELS; level++) {
		entry *ways = bucket(block, level);

		for (int i = 0; i < WAYS; i++) {
			if (ways[i] || !replace(&ways[i], 0, (uintptr_t)block))
				continue;
			for (int seen = deepest; seen < level;)
				atomic_compare_exchange_weak(&deepest, &seen, level);
			return &ways[i];
		}
	}
	return NULL;
}

/* A count that has reached its top stays there, which only costs look-ups. */
static void change_count(const void *block, int by)
{
	_Atomic uint8_t *count = count_near(block);
	uint8_t seen = *count;

	while (seen != UINT8_MAX && !atomic_compare_exchange_weak(count, &seen, seen + by))
		;
}

bool is_traced(void)
{
	return alloc_semaphore;
}

__attribute__((noinline)) static void announce_free(void *block)
{
	if (free_semaphore)
		PROBE("otel_memory", "free", free_semaphore, "8@%0", "r"(block));
}

static uint16_t note_of(const entry *held)
{
	return atomic_load_explicit(&notes[held - entries], memory_order_relaxed);
}

static void count_free(void *block, uint16_t note)
{
	change_count(block, -1);
	if (note & ~ANNOUNCED)
		site_freed(note & ~ANNOUNCED);
}

static void remove_entry(void *block, uintptr_t value)
{
	entry *held = find(block, value);

	if (!held)
		return;
	uint16_t note = note_of(held);

	if (!replace(held, value, 0))
		return;
	if (note & ANNOUNCED)
		announce_free(block);
	count_free(block, note);
}

void forget(void *block)
{
	if (block)
		remove_entry(block, (uintptr_t)block);
}

entry *begin_resize(void *block)
{
	uintptr_t address = (uintptr_t)block;
	entry *held = block && may_be_sampled(block) ? find(block, address) : NULL;

	return held && replace(held, address, address | RESIZING) ? held : NULL;
}

void end_resize(entry *held, void *block, bool succeeded)
{
	uintptr_t marked = (uintptr_t)block | RESIZING;

	if (!held || *held != marked)
		return;
	uint16_t note = note_of(held);

	/* The mark outlasts the announcement, which is what await_resize waits for. */
	if (succeeded && note & ANNOUNCED)
		announce_free(block);
	if (replace(held, marked, succeeded ? 0 : (uintptr_t)block) && succeeded)
		count_free(block, note);
}

/*
 * A resize gives up its old address before it can announce that. If another thread
 * gets the address and samples it meanwhile, its announcement has to come second.
 */
static void await_resize(void *block)
{
	const struct timespec pause = {0, 100000};
	uintptr_t marked = (uintptr_t)block | RESIZING;
	int saved = errno;

	/* nanosleep would be a point of cancellation, which malloc must not be. */
	for (int i = 0; i < PATIENCE && find(block, marked); i++)
		syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &pause, NULL);
	remove_entry(block, marked);
	errno = saved;
}

void *record(void *block, size_t size, struct sample sample)
{
	if (!block || !is_taken(sample))
		return block;
	if (may_be_sampled(block)) {
		await_resize(block);
		forget(block); /* It was freed by a function that does not come through here. */
	}
	entry *held = insert(block);

	if (held) {
		atomic_store_explicit(&notes[held - entries],
				      sample.site | (sample.weight ? ANNOUNCED : 0),
				      memory_order_relaxed);
		change_count(block, 1);
		if (sample.site)
			site_allocated(sample.site);
	}
	if (!sample.weight)
		return block;
	PROBE("otel_memory", "alloc", alloc_semaphore, "8@%0 8@%1 8@%2", "r"(block), "r"(size),
	      "r"(sample.weight));
	/* A block whose free would go unnoticed must not look live. */
	if (!held)
		announce_free(block);
	return block;
}
