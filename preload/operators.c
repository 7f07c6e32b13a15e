/*
 * C++'s new and delete, by their mangled names.
 *
 * The C++ library's own call malloc, or a program's replacement of a simpler form,
 * so they are passed on uncounted. An allocator's own may or may not call malloc,
 * so this library does, and leaves to them only what follows a failure: the
 * handler and the exception.
 */
#include "preload.h"
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>

#define NOTHROW "RKSt9nothrow_t"
#define ALIGNED "St11align_val_t"

/* Every form takes up to three words, and ignores those that it does not declare. */
typedef void *new_function(size_t size, size_t second, size_t third);
typedef void delete_function(void *block, size_t second, size_t third);

/* A C program has no operators until it loads some C++, which then finds these first. */
static new_function *find_late(const char *name)
{
	const char *const libraries[] = {"libstdc++.so.6", "libc++.so.1"};

	for (size_t i = 0; i < sizeof(libraries) / sizeof(*libraries); i++) {
		void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD);

		if (library)
			return dlsym(library, name);
	}
	return NULL;
}

RARE static void *after_failure(const char *name, bool throws, size_t size, size_t second,
				size_t third)
{
	new_function *found = find_optional(name) ?: (void *)find_late(name);

	if (found)
		return found(size, second, third);
	if (throws)
		abort(); /* As an exception that nothing can catch would. */
	return NULL;
}

/* Returns the next definition of a form of new, unless it is the allocator's own. */
static new_function *find_forwarding(const char *name)
{
	void *found = find_optional(name);
	Dl_info own, allocator;

	if (!found || !find_next() || !dladdr(found, &own) || !dladdr(next.malloc, &allocator))
		return found;
	return own.dli_fbase == allocator.dli_fbase ? NULL : found;
}

/* The constructors of other libraries can use an operator before it has been looked up. */
#define NEW(id, symbol, throws, allocation)                                                        \
	static new_function first_##id, *_Atomic next_##id = first_##id;                           \
	static void *own_##id(size_t size, size_t second, size_t third)                            \
	{                                                                                          \
		return allocation ?: after_failure(symbol, throws, size, second, third);           \
	}                                                                                          \
	AT_LOAD static void find_##id(void)                                                        \
	{                                                                                          \
		next_##id = find_forwarding(symbol) ?: own_##id;                                   \
	}                                                                                          \
	static void *first_##id(size_t size, size_t second, size_t third)                          \
	{                                                                                          \
		find_##id();                                                                       \
		return next_##id(size, second, third);                                             \
	}                                                                                          \
	EXPORT new_function id __asm__(symbol);                                                    \
	void *id(size_t size, size_t second, size_t third)                                         \
	{                                                                                          \
		return next_##id(size, second, third);                                             \
	}

static void plain_delete(void *block, size_t second, size_t third)
{
	free(block);
}

#define DELETE(id, symbol)                                                                         \
	static delete_function first_##id, *_Atomic next_##id = first_##id;                        \
	AT_LOAD static void find_##id(void)                                                        \
	{                                                                                          \
		next_##id = find_optional(symbol) ?: (void *)plain_delete;                         \
	}                                                                                          \
	static void first_##id(void *block, size_t second, size_t third)                           \
	{                                                                                          \
		find_##id();                                                                       \
		next_##id(block, second, third);                                                   \
	}                                                                                          \
	EXPORT delete_function id __asm__(symbol);                                                 \
	FREES(id, (void *block, size_t second, size_t third), (block, second, third),              \
	      next_##id(block, second, third))

#define OPERATORS(id, make, drop)                                                                  \
	NEW(id##_new, make, true, malloc(size))                                                    \
	NEW(id##_new_nothrow, make NOTHROW, false, malloc(size))                                   \
	NEW(id##_new_aligned, make ALIGNED, true, memalign(second, size))                          \
	NEW(id##_new_aligned_nothrow, make ALIGNED NOTHROW, false, memalign(second, size))         \
	DELETE(id##_delete, drop)                                                                  \
	DELETE(id##_delete_nothrow, drop NOTHROW)                                                  \
	DELETE(id##_delete_sized, drop "m")                                                        \
	DELETE(id##_delete_aligned, drop ALIGNED)                                                  \
	DELETE(id##_delete_aligned_nothrow, drop ALIGNED NOTHROW)                                  \
	DELETE(id##_delete_sized_aligned, drop "m" ALIGNED)

OPERATORS(single, "_Znwm", "_ZdlPv")
OPERATORS(array, "_Znam", "_ZdaPv")
