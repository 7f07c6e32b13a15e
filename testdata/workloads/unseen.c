/* Frees its blocks after allocating so fast that its probes have come off. */
#include "workload.h"

static void *blocks[100];

SITE static void hold(void)
{
	for (size_t i = 0; i < COUNT(blocks); i++)
		blocks[i] = malloc(500);
}

SITE static void afterwards(void)
{
	KEEP(malloc(10));
}

static void frees_when_busy(long milliseconds)
{
	hold();
	checkpoint("holding");
	for (long end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;)
		for (int i = 0; i < 100; i++)
			free(malloc(40));
	for (size_t i = 0; i < COUNT(blocks); i++)
		free(blocks[i]);
	checkpoint("freed");
	afterwards();
}

static const struct scenario scenarios[] = {{"frees_when_busy", frees_when_busy}};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
