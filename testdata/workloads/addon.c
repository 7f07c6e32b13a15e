/* A library that keeps its allocator to itself, as the add-ons of interpreters do. */
#include "workload.h"

SITE void addon_forget(void)
{
	KEEP(memset(malloc(4096), 1, 4096));
	free(malloc(100));
}
