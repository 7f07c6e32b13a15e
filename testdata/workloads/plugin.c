/* A library that is built twice, under two names. */
#include "workload.h"

SITE static void WORK(long milliseconds)
{
	char frame[FRAME];

	KEEP(frame);
	for (int i = 0; i < 50; i++)
		KEEP(malloc(FRAME));
	BURN(milliseconds);
}

SITE void work(long milliseconds)
{
	WORK(milliseconds);
}
