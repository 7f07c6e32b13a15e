// A job for CI. It loses 1,000 blocks of 1 KiB, but for the last. "fixed" frees them, and "table"
// keeps 64 MiB within reach.
#include <stdlib.h>
#include <string.h>

static void *volatile last;
static void *volatile table[1 << 16];

int main(int count, char **arguments)
{
	const char *mode = count > 1 ? arguments[1] : "";

	for (int i = 0; !strcmp(mode, "table") && i < 1 << 16; i++)
		table[i] = calloc(1, 1024);
	for (int i = 0; i < 1000; i++) {
		last = malloc(1024);
		if (!strcmp(mode, "fixed") || !strcmp(mode, "table"))
			free(last);
	}
	return strcmp(mode, "fails") ? 0 : 9;
}
