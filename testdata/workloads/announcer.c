/* A library with a sampler of its own, whose probes use each kind of argument. */
#include "../../preload/probes.h"
#include "workload.h"

SEMAPHORE(announcing);
SEMAPHORE(retiring);

#if defined(UNDECODABLE)
#define ODD_ARGUMENTS "8@%0 8@size(%%rip) 8@%2"
#elif defined(__x86_64__)
#define ODD_ARGUMENTS "8@%0 1@%%ah -4@8(%2,%%rcx,4)"
#else
#define ODD_ARGUMENTS "8@%0 1@%w1 -4@[%2, 12]"
#endif

SITE static void in_registers(void *block)
{
	PROBE("ddheap", "alloc", announcing, "8@%0 8@%1 8@%2", "r"(block), "r"(100L), "r"(1000L));
}

SITE static void as_constants(void *block)
{
	PROBE("ddheap", "alloc", announcing, "8@%0 -4@%1 8@%2", "r"(block), "n"(30), "n"(600));
}

/* A size of 50 amid other bits, and a weight of 250 amid other numbers. */
SITE static void in_parts(void *block)
{
	const int table[] = {1, 2, 3, 250, 4};

#ifdef __x86_64__
	PROBE("ddheap", "alloc", announcing, ODD_ARGUMENTS, "r"(block), "a"(0x773277L), "r"(table),
	      "c"(1L));
#else
	PROBE("ddheap", "alloc", announcing, ODD_ARGUMENTS, "r"(block), "r"(0x7732L), "r"(table));
#endif
}

/* Announces three blocks if anyone listens, and frees the second. */
SITE void work(long unused)
{
	void *blocks[] = {malloc(100), malloc(30), malloc(50)};

	if (!announcing || !retiring)
		return;
	in_registers(blocks[0]);
	as_constants(blocks[1]);
	in_parts(blocks[2]);
	PROBE("ddheap", "free", retiring, "8@%0", "m"(blocks[1]));
	free(blocks[1]);
}
