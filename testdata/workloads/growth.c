/*
 * Holds blocks in the patterns that its arguments name, and takes one step in
 * each per checkpoint.
 */
#include "workload.h"

#define BLOCK 64
#define SLOTS 4000

static uint64_t state = 1;

#define HOLDER(name)                                                                               \
	static void *name##_slots[SLOTS];                                                          \
	SITE static void name(size_t slot)                                                         \
	{                                                                                          \
		free(name##_slots[slot]);                                                          \
		name##_slots[slot] = malloc(BLOCK);                                                \
	}

HOLDER(steady)
HOLDER(bursts)
HOLDER(table)
HOLDER(random_cache)
HOLDER(fifo_cache)
HOLDER(queue)

static void fill(void (*holder)(size_t), size_t from, size_t count)
{
	for (size_t i = from; i < from + count; i++)
		holder(i % SLOTS);
}

/* Step 0 comes before the probes. */
static void advance(const char *pattern, int step)
{
	if (!strcmp(pattern, "steady")) {
		fill(steady, step * 10, 10);
	} else if (!strcmp(pattern, "bursts")) {
		fill(bursts, step * 20, step % 3 == 1 ? 30 : 0);
	} else if (!strcmp(pattern, "table")) {
		fill(table, step * 200, step == 1 || step == 2 ? 200 : 0);
	} else if (!strcmp(pattern, "random_cache")) {
		fill(random_cache, 0, step ? 0 : SLOTS);
		for (int i = 0; i < 100; i++)
			random_cache(next_random(&state) % SLOTS);
	} else if (!strcmp(pattern, "fifo_cache")) {
		fill(fifo_cache, step * 100, step ? 100 : SLOTS);
	} else {
		CHECK(!strcmp(pattern, "queue"));
		fill(queue, step % 4 * 50, 50);
		for (int i = 0; i < 200 && step % 4 == 0; i++) {
			free(queue_slots[i]);
			queue_slots[i] = NULL;
		}
	}
}

int main(int argc, char **argv)
{
	for (int step = 0;; step++) {
		for (int i = 1; i < argc; i++)
			advance(argv[i], step);
		checkpoint("ready");
	}
}
