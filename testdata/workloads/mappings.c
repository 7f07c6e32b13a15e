/* Anonymous mappings. Sizes are in pages. */
#include "workload.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#define PAGES(n) ((size_t)(n) * getpagesize())

#define MAPPER(name)                                                                               \
	SITE static char *name(void *at, size_t pages)                                             \
	{                                                                                          \
		return mmap(at, PAGES(pages), PROT_READ | PROT_WRITE,                              \
			    MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);            \
	}

MAPPER(whole)
MAPPER(released)
MAPPER(punched)
MAPPER(overlaid)
MAPPER(overlay)
MAPPER(under_file)
MAPPER(before_remap)
MAPPER(refused)

SITE static void remapped(void *at, size_t from, size_t to)
{
	CHECK(mremap(at, PAGES(from), PAGES(to), MREMAP_MAYMOVE) != MAP_FAILED);
}

static void *nothing(void *unused)
{
	return malloc(10);
}

static void ranges(long unused)
{
	pthread_t thread;
	char *kept = whole(NULL, 3);

	munmap(released(NULL, 5), PAGES(5));
	munmap(punched(NULL, 10) + PAGES(2), PAGES(3) - 1);
	overlay(overlaid(NULL, 20) + PAGES(16), 4);
	mmap(under_file(NULL, 6), PAGES(1), PROT_READ, MAP_PRIVATE | MAP_FIXED,
	     open("/proc/self/exe", O_RDONLY), 0);
	remapped(before_remap(NULL, 2), 2, 100);
	remapped(before_remap(NULL, 50), 50, 11);

	CHECK(refused(NULL, 1L << 45) == MAP_FAILED);
	CHECK(munmap(kept + 1, PAGES(1)));
	CHECK(mremap(kept, PAGES(3), PAGES(1L << 45), MREMAP_MAYMOVE) == MAP_FAILED);

	/* These are the allocator's and the C library's. */
	KEEP(malloc(8 << 20));
	pthread_create(&thread, NULL, nothing, NULL);
	pthread_join(thread, NULL);
}

static const struct scenario scenarios[] = {{"ranges", ranges}};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
