/*
 * jemalloc's own functions. Some programs use them whenever they are defined, so
 * over any other allocator they work too, by way of C's.
 */
#include "preload.h"
#include <malloc.h>
#include <string.h>

#define ALIGNMENT(flags) ((size_t)1 << ((flags) & 63))
#define ZEROED 64

static void *plain_mallocx(size_t size, int flags)
{
	void *block = NULL;

	if (!find_next())
		return NULL;
	if (ALIGNMENT(flags) <= sizeof(void *))
		block = next.malloc(size);
	else if (next.posix_memalign(&block, ALIGNMENT(flags), size))
		return NULL;
	return block && flags & ZEROED ? memset(block, 0, malloc_usable_size(block)) : block;
}

static void *plain_rallocx(void *old, size_t size, int flags)
{
	size_t had = malloc_usable_size(old);
	void *block = plain_mallocx(size, flags);

	if (block) {
		memcpy(block, old, had < size ? had : size);
		next.free(old);
	}
	return block;
}

static size_t plain_xallocx(void *block, size_t size, size_t extra, int flags)
{
	return malloc_usable_size(block);
}

static void plain_dallocx(void *block, int flags)
{
	next.free(block);
}

static void plain_sdallocx(void *block, size_t size, int flags)
{
	next.free(block);
}

/* Defines next_NAME. Until the constructor has run, it is a function that finds the real one. */
#define LAZY(type, name, parameters, arguments)                                                    \
	static type first_##name parameters;                                                       \
	static type(*_Atomic next_##name) parameters = first_##name;                               \
	AT_LOAD static void find_##name(void)                                                      \
	{                                                                                          \
		next_##name = find_optional(#name) ?: (void *)plain_##name;                        \
	}                                                                                          \
	static type first_##name parameters                                                        \
	{                                                                                          \
		find_##name();                                                                     \
		return next_##name arguments;                                                      \
	}

/* clang-format off */
LAZY(void *, mallocx, (size_t size, int flags), (size, flags))
LAZY(void *, rallocx, (void *old, size_t size, int flags), (old, size, flags))
LAZY(size_t, xallocx, (void *old, size_t size, size_t extra, int flags), (old, size, extra, flags))
LAZY(void, dallocx, (void *block, int flags), (block, flags))
LAZY(void, sdallocx, (void *block, size_t size, int flags), (block, size, flags))

ALLOCATES(mallocx, (size_t size, int flags), (size, flags), size, next_mallocx(size, flags))
FREES(dallocx, (void *block, int flags), (block, flags), next_dallocx(block, flags))
FREES(sdallocx, (void *block, size_t size, int flags), (block, size, flags),
      next_sdallocx(block, size, flags))
/* clang-format on */

static struct sample consider(size_t size, uintptr_t caller)
{
	return is_due(size) && find_next() ? draw(size, caller) : (struct sample){};
}

EXPORT void *rallocx(void *old, size_t size, int flags)
{
	struct sample sample = consider(size, CALLER);
	entry *held = begin_resize(old);
	void *block = next_rallocx(old, size, flags);

	end_resize(held, old, block);
	return record(block, size, sample);
}

EXPORT size_t xallocx(void *block, size_t size, size_t extra, int flags)
{
	size_t usable = next_xallocx(block, size, extra, flags);

	if (usable >= size) {
		if (may_be_sampled(block))
			forget(block);
		record(block, size, consider(size, CALLER));
	}
	return usable;
}
