/* Many processes at once. */
#include "workload.h"
#include <poll.h>
#include <sys/wait.h>

/* Starts children that run work until the parent leaves the checkpoint "gathered". */
static void gather(long count, void (*work)(int))
{
	int gate[2], started[2];
	char byte = 0;

	CHECK(!pipe(gate) && !pipe(started));
	for (long i = 0; i < count; i++) {
		pid_t child = fork();

		CHECK(child >= 0);
		if (!child) {
			close(gate[1]);
			CHECK(write(started[1], &byte, 1) == 1);
			work(gate[0]);
			_exit(0);
		}
		CHECK(read(started[0], &byte, 1) == 1);
	}
	checkpoint("gathered");
	close(gate[1]);
	while (wait(NULL) > 0)
		;
}

SITE static void stand_by(int gate)
{
	char byte;

	CHECK(read(gate, &byte, 1) == 0);
}

SITE static void tick(int gate)
{
	struct pollfd closed = {gate, POLLIN};
	void *held = NULL;

	do {
		free(held);
		held = malloc(600000);
		KEEP(held);
	} while (!poll(&closed, 1, 1000));
}

static void waiting(long count)
{
	gather(count, stand_by);
}

static void ticking(long count)
{
	gather(count, tick);
}

static const struct scenario scenarios[] = {{"waiting", waiting}, {"ticking", ticking}};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
