/*
 * Times its own mmap calls and page faults, for the benchmarks.
 *
 * Usage: mmap_times map_loop MILLISECONDS, or mmap_times large MIB
 */
#include "pages.h"

/* Maps and unmaps for so many milliseconds at each checkpoint, and tells how often. */
static void map_loop(long milliseconds)
{
	for (;;) {
		long pairs = 0;

		for (long end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;
		     pairs += 100)
			for (int i = 0; i < 100; i++)
				CHECK(!munmap(MAP(PAGE, MAP_PRIVATE), PAGE));
		checkpoint("%ld", pairs);
	}
}

static long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static int compare_longs(const void *a, const void *b)
{
	return *(const long *)a - *(const long *)b;
}

/*
 * Holds so many MiB in small pages. At each checkpoint it maps, faults and unmaps once a
 * millisecond for 10 s, and tells the 99.9th percentile and the maximum of the calls and of the
 * faults, in µs.
 */
static void large(long mib)
{
	enum {
		TURNS = 10000
	};
	static long calls[TURNS], faults[TURNS];
	char *pool = MAP(mib << 20, MAP_PRIVATE);

	madvise(pool, mib << 20, MADV_NOHUGEPAGE);
	touch(pool, mib << 20);
	checkpoint("filled");
	for (;;) {
		for (int i = 0; i < TURNS; i++, usleep(1000)) {
			long began = microseconds();
			char *page = MAP(PAGE, MAP_PRIVATE);
			long mapped = microseconds();

			touch(page, 1);
			calls[i] = mapped - began;
			faults[i] = microseconds() - mapped;
			munmap(page, PAGE);
		}
		qsort(calls, TURNS, sizeof(long), compare_longs);
		qsort(faults, TURNS, sizeof(long), compare_longs);
		checkpoint("%ld %ld %ld %ld", calls[TURNS * 999 / 1000], calls[TURNS - 1],
			   faults[TURNS * 999 / 1000], faults[TURNS - 1]);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {{"map_loop", map_loop}, {"large", large}};

	RUN_SCENARIO(scenarios, argc, argv);
}
