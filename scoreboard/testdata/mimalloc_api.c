// A program that calls the less usual functions of mimalloc, as language runtimes do.
#include "service.h"

#include <mimalloc.h>

#define BLOCK (8 * KIB)
#define SMALL_BLOCK 1000
#define SLOTS 500

SITE static void lose_object(long now)
{
	size_t usable;

	fill(mi_umalloc(BLOCK, &usable), BLOCK);
	leaked[0] += usable;
}

static void replace_objects(long now)
{
	static void *large[SLOTS], *small[SLOTS];
	long slot = now % SLOTS;
	size_t usable;

	if (large[slot]) {
		mi_ufree(large[slot], &usable);
		mi_free_small(small[slot]);
	}
	large[slot] = fill(mi_malloc(BLOCK), BLOCK);
	small[slot] = fill(mi_malloc_small(SMALL_BLOCK), SMALL_BLOCK);
}

const struct pattern patterns[] = {
	{"umalloc", lose_object},
	{"ufree", replace_objects},
	{NULL},
};
