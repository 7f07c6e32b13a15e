/* Parents whose children run no other program. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "workload.h"

/* Forks a child that shares pages with its parent. Each begins with its own number. */
static void shares(long pages)
{
	long size = sysconf(_SC_PAGESIZE);
	char *block = mmap(NULL, pages * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);

	CHECK(block != MAP_FAILED);
	for (long i = 0; i < pages; i++)
		*(long *)(block + i * size) = i;
	pid_t child = fork();
	if (!child) {
		checkpoint("%d %p", getpid(), block);
		_exit(0);
	}
	CHECK(waitpid(child, NULL, 0) == child);
}

SITE static void in_child(long milliseconds)
{
	BURN(milliseconds);
}

static void fork_each(long count, long milliseconds)
{
	for (long i = 0; i < count; i++) {
		pid_t child = fork();

		if (!child) {
			if (milliseconds)
				in_child(milliseconds);
			_exit(0);
		}
		CHECK(waitpid(child, NULL, 0) == child);
	}
}

static void idle_children(long count)
{
	fork_each(count, 0);
}

static void busy_child(long milliseconds)
{
	fork_each(1, milliseconds);
}

static const struct scenario scenarios[] = {
	{"shares", shares},
	{"idle_children", idle_children},
	{"busy_child", busy_child},
};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
