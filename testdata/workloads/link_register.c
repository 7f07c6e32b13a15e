/* What only arm64 has: signed return addresses, and functions that never store theirs. */
#include "workload.h"

#define DEPTH 16

/* Returns how many of the frames have a signed return address. A signature can be 0 by chance. */
SITE static int nest(int depth)
{
	const uint64_t *record = __builtin_frame_address(0);
	int count = record[1] >> 48 != 0;

	if (depth > 1)
		return count + nest(depth - 1);
	KEEP(malloc(10));
	BURN(50);
	return count;
}

SITE static void signed_frames(long unused)
{
	for (;;)
		checkpoint("%d", nest(DEPTH));
}

SITE static void frameless(void)
{
	register long number __asm__("x8") = 101; /* nanosleep */
	register const struct timespec *pause __asm__("x0");
	register long rest __asm__("x1") = 0;
	static const struct timespec time = {0, 20000000};

	pause = &time;
	__asm__ volatile("svc 0" : "+r"(pause) : "r"(number), "r"(rest) : "memory");
}

SITE static void sleeps(long times)
{
	for (;; checkpoint("slept"))
		for (long i = 0; i < times; i++)
			frameless();
}

static const struct scenario scenarios[] = {{"signed_frames", signed_frames}, {"sleeps", sleeps}};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
