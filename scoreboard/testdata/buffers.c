// Single buffers and pools that only grow.
#include "service.h"

#include <stdlib.h>

#define RECORD (8 * KIB)

static char *buffer;
static size_t length, capacity;

SITE static void append_doubling(long now)
{
	if (length + RECORD > capacity) {
		capacity = capacity ? 2 * capacity : RECORD;
		buffer = realloc(buffer, capacity);
	}
	fill(buffer + length, RECORD);
	length += RECORD;
	leaked[0] = length;
}

SITE static void append_exactly(long now)
{
	buffer = realloc(buffer, length + RECORD);
	fill(buffer + length, RECORD);
	length += RECORD;
	leaked[0] = length;
}

// The pool keeps its full chunks, and each new one is twice as large.
SITE static void pool_allocate(long now)
{
	if (length + RECORD > capacity) {
		capacity = capacity ? 2 * capacity : RECORD;
		buffer = malloc(capacity);
		length = 0;
	}
	fill(buffer + length, RECORD);
	length += RECORD;
	leaked[0] += RECORD;
}

const struct pattern patterns[] = {
	{"doubling", append_doubling},
	{"realloc", append_exactly},
	{"pool", pool_allocate},
	{NULL},
};
