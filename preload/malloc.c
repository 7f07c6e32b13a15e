/* C's allocation functions. The common case of each ends in a jump to the next one. */
#include "preload.h"
#include <errno.h>

/* A product that overflows is refused by whichever allocator is asked for it. */
static size_t product(size_t count, size_t size)
{
	size_t bytes;

	return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

/* clang-format off */
ALLOCATES(malloc, (size_t size), (size), size, next.malloc(size))
ALLOCATES(valloc, (size_t size), (size), size, next.valloc(size))
ALLOCATES(pvalloc, (size_t size), (size), size, next.pvalloc(size))
ALLOCATES(calloc, (size_t n, size_t size), (n, size), product(n, size), next.calloc(n, size))
ALLOCATES(memalign, (size_t to, size_t size), (to, size), size, next.memalign(to, size))
ALLOCATES(aligned_alloc, (size_t to, size_t size), (to, size), size, next.aligned_alloc(to, size))

FREES(free, (void *block), (block), next.free(block))
FREES(cfree, (void *block), (block), next.free(block))
FREES(free_sized, (void *block, size_t size), (block, size), next.free(block))
FREES(free_aligned_sized, (void *block, size_t to, size_t n), (block, to, n), next.free(block))
/* clang-format on */

RARE static int due_posix_memalign(void **out, size_t alignment, size_t size)
{
	if (!find_next())
		return ENOMEM;
	struct sample sample = draw(size, CALLER);
	int error = next.posix_memalign(out, alignment, size);

	if (!error)
		record(*out, size, sample);
	return error;
}

EXPORT int posix_memalign(void **out, size_t alignment, size_t size)
{
	if (is_due(size))
		return due_posix_memalign(out, alignment, size);
	return next.posix_memalign(out, alignment, size);
}

RARE static void *checked_realloc(void *old, size_t size, bool due)
{
	if (!find_next())
		return NULL;
	struct sample sample = due ? draw(size, CALLER) : (struct sample){};
	entry *held = begin_resize(old);
	void *block = next.realloc(old, size);

	/* Asked for no bytes, realloc may free the block and return NULL. */
	end_resize(held, old, block || !size);
	return record(block, size, sample);
}

/* A resize counts as a free and a new allocation of the whole size. */
static inline void *resize(void *old, size_t size)
{
	bool due = is_due(size);

	if (due || may_be_sampled(old))
		return checked_realloc(old, size, due);
	return next.realloc(old, size);
}

EXPORT void *realloc(void *old, size_t size)
{
	return resize(old, size);
}

/* Some allocators' own call realloc and some do not, so passing it on would miscount. */
EXPORT void *reallocarray(void *old, size_t count, size_t size)
{
	return resize(old, product(count, size));
}
