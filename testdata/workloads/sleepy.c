/*
 * A service that wakes 100 times a second, allocates for a moment, and sleeps. On every tenth
 * waking it leaks a block of the given size. It answers each line of input with the bytes leaked.
 */
#include "workload.h"
#include <poll.h>

#define CALLS_PER_WAKING 600

static uint64_t state = 1;

SITE static void serve(void)
{
	for (int i = 0; i < CALLS_PER_WAKING; i++)
		free(malloc(32 + next_random(&state) % 128));
	/* A large block that is freed takes the allocator's slow path, as the leaked one does. */
	free(memset(malloc(4000), 1, 4000));
}

SITE static void lose(size_t size)
{
	uint64_t *words = malloc(size);

	for (size_t i = 0; i < size / sizeof(*words); i++)
		words[i] = next_random(&state);
	KEEP(words);
}

int main(int argc, char **argv)
{
	struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
	size_t leaked = 0;
	char line;

	CHECK(argc == 2);
	checkpoint("ready");
	dprintf(STDOUT_FILENO, "0\n");
	for (long waking = 0;; waking++) {
		serve();
		if (waking % 10 == 0) {
			lose(atol(argv[1]));
			leaked += atol(argv[1]);
		}
		if (poll(&input, 1, 10) <= 0)
			continue;
		if (read(STDIN_FILENO, &line, 1) != 1)
			return 0;
		dprintf(STDOUT_FILENO, "%zu\n", leaked);
	}
}
