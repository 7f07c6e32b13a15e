/* Finds the allocator that comes next. Calls can arrive before any constructor has run. */
#include "preload.h"
#include <dlfcn.h>
#include <errno.h>

static void first_free(void *block)
{
	if (block && find_next())
		next.free(block);
}

struct allocator next = {.free = first_free};

#define FIND(name) __atomic_store_n(&next.name, dlsym(RTLD_NEXT, #name), __ATOMIC_RELAXED)

/* Threads that race here store the same values, so none has to wait. */
bool find_next(void)
{
	static atomic_bool found;
	static PER_THREAD volatile bool searching;

	if (atomic_load_explicit(&found, memory_order_acquire))
		return true;
	/* Before glibc 2.34 dlsym allocates its error state, and does without if that fails. */
	if (searching)
		return false;
	searching = true;
	FIND(malloc);
	FIND(free);
	FIND(calloc);
	FIND(realloc);
	FIND(posix_memalign);
	FIND(aligned_alloc);
	FIND(memalign);
	FIND(valloc);
	FIND(pvalloc);
	searching = false;
	atomic_store_explicit(&found, true, memory_order_release);
	return true;
}

void *find_optional(const char *name)
{
	int saved = errno;
	void *found = dlsym(RTLD_NEXT, name);

	/* The first call takes the error, which is not the program's, and the second frees it. */
	if (!found && dlerror())
		dlerror();
	errno = saved;
	return found;
}
