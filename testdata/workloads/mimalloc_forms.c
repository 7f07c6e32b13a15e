/* mimalloc's functions that tell a block's size. Each size is a bit of its own. */
#include "workload.h"

void *mi_malloc_small(size_t size);
void *mi_umalloc(size_t size, size_t *usable);
void *mi_ucalloc(size_t count, size_t size, size_t *usable);
void *mi_urealloc(void *block, size_t size, size_t *usable_before, size_t *usable);
void *mi_umalloc_aligned(size_t size, size_t alignment, size_t *usable);
void *mi_uzalloc_aligned(size_t size, size_t alignment, size_t *usable);
void *mi_umalloc_small(size_t size, size_t *usable);
void mi_ufree(void *block, size_t *usable);
void mi_free_small(void *block);

SITE static void forms(long unused)
{
	size_t usable;

	KEEP(mi_umalloc_small(1 << 4, &usable));
	KEEP(mi_umalloc(1 << 10, &usable));
	KEEP(mi_ucalloc(4, 1 << 9, &usable));
	KEEP(mi_umalloc_aligned(1 << 12, 256, &usable));
	KEEP(mi_uzalloc_aligned(1 << 13, 256, &usable));
	KEEP(mi_urealloc(mi_umalloc(1 << 5, &usable), 1 << 14, &usable, &usable));
	mi_ufree(mi_umalloc(1 << 6, &usable), &usable);
	mi_free_small(mi_malloc_small(1 << 7));
}

static const struct scenario scenarios[] = {{"forms", forms}};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
