/* Times the interrupts that it suffers, beneath as many KiB of stack as its argument says. */
#include "workload.h"

#define FRAME_BYTES 1024
/* A shorter gap is the clock's own, and in a longer one something else has had the CPU. */
#define SHORTEST_NS 1000
#define LONGEST_NS 300000

static long nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Tells for how many nanoseconds of each tenth of a second it could not read the clock. */
SITE static void watch_clock(int depth)
{
	char frame[FRAME_BYTES] = {};

	KEEP(frame);
	if (depth)
		watch_clock(depth - 1);
	while (!depth) {
		long lost = 0;

		for (long before = nanoseconds(), end = before + 100000000; before < end;) {
			long gap = nanoseconds() - before;

			lost += gap > SHORTEST_NS && gap < LONGEST_NS ? gap : 0;
			before += gap;
		}
		checkpoint("%ld", lost);
	}
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	checkpoint("ready");
	watch_clock(atoi(argv[1]));
}
