/* A library with an allocator that it does not export. */
#include "workload.h"

static char arena[1 << 16];
static size_t used;

SITE static void *pool_malloc(size_t size)
{
	used += size;
	return arena + used - size;
}

SITE static void pool_free(void *block)
{
	KEEP(block);
}

SITE void work(long unused)
{
	KEEP(pool_malloc(900));
	pool_free(pool_malloc(30));
}
