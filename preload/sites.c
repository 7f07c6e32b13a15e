/*
 * Learns which calls allocate blocks that are soon freed. One sample that stays ends
 * that at once, so a site that starts to leak is thinned for one sample at most.
 *
 * Threads race here, and callers share sites. A wrong answer only changes how finely
 * a block is sampled, and its weight follows that.
 */
#include "preload.h"

#define SITES (1 << SITE_BITS)
/* Several ticks of the coarse clock. */
#define BRIEF (20 * MILLISECOND)

static struct site {
	/* Its samples that have not been freed, announced or not. */
	_Atomic uint32_t live;
	/* Whether it was soon without any again, the last time that it had some. */
	_Atomic bool emptied_soon;
	_Atomic int64_t filled_at;
} sites[SITES];

uint16_t site_of(uintptr_t caller)
{
	return (uint64_t)caller * 0x9e3779b97f4a7c15 >> (64 - SITE_BITS) ?: 1;
}

bool is_brief(uint16_t site)
{
	return !sites[site].live && sites[site].emptied_soon;
}

void site_allocated(uint16_t site)
{
	struct site *s = &sites[site];

	if (!s->live++)
		atomic_store_explicit(&s->filled_at, coarse_now(), memory_order_relaxed);
}

void site_freed(uint16_t site)
{
	struct site *s = &sites[site];

	if (!--s->live)
		atomic_store_explicit(&s->emptied_soon, coarse_now() - s->filled_at <= BRIEF,
				      memory_order_relaxed);
}
