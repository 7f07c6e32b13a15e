/* jemalloc's own interface. */
#include "workload.h"

void *mallocx(size_t size, int flags);
void *rallocx(void *block, size_t size, int flags);
size_t xallocx(void *block, size_t size, size_t extra, int flags);
void dallocx(void *block, int flags);
void sdallocx(void *block, size_t size, int flags);

SITE static void extended(long unused)
{
	KEEP(malloc(1));
	KEEP(mallocx(20, 0));
	KEEP(rallocx(mallocx(8, 0), 300, 0));
	dallocx(mallocx(50, 0), 0);
	sdallocx(mallocx(60, 0), 60, 0);

	void *block = mallocx(3900, 0);
	CHECK(xallocx(block, 4000, 0, 0) >= 4000);
	CHECK(xallocx(block, 9000, 0, 0) < 9000);
}

static const struct scenario scenarios[] = {{"extended", extended}};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
