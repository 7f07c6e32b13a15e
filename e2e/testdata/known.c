/*
 * Work with known answers. `known MODE` prints "ready", waits for a byte, works,
 * prints the CPU time that took in nanoseconds, and waits for its input to end.
 * It avoids buffered I/O, which would allocate.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEEP_IN_STACKS __attribute__((noipa))

static void *volatile block;
static volatile uint64_t counter;

static int64_t cpu_nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Going by the clock keeps the split at 3:1 when the machine's speed varies. */
static inline __attribute__((always_inline)) void spin(int64_t seconds)
{
	int64_t end = cpu_nanoseconds() + seconds * 1000000000;

	while (cpu_nanoseconds() < end)
		for (int i = 0; i < 1000000; i++)
			counter++;
}

static KEEP_IN_STACKS void heavy(void)
{
	spin(3);
}

static KEEP_IN_STACKS void light(void)
{
	spin(1);
}

static KEEP_IN_STACKS void churn(size_t size)
{
	block = malloc(size);
	free(block);
}

static KEEP_IN_STACKS void keep(size_t size)
{
	block = malloc(size);
}

static KEEP_IN_STACKS void keep_zeroed(size_t size)
{
	block = calloc(size, 10);
}

static KEEP_IN_STACKS void grow(void)
{
	block = malloc(300);
	block = realloc(block, 70000);
}

static void exact(void)
{
	for (int i = 0; i < 1000; i++)
		churn(100);
	for (int i = 0; i < 50; i++)
		keep(1001);
	for (int i = 0; i < 7; i++)
		keep_zeroed(33);
	grow();
}

static void sampled(void)
{
	for (int i = 0; i < 50000; i++) {
		churn(600);
		keep(400);
	}
}

static void say(const char *line)
{
	if (write(STDOUT_FILENO, line, strlen(line)) < 0)
		exit(1);
}

int main(int argc, char **argv)
{
	char line[32];

	say("ready\n");
	if (argc != 2 || read(STDIN_FILENO, line, 1) != 1)
		return 1;

	int64_t start = cpu_nanoseconds();

	if (!strcmp(argv[1], "cpu")) {
		heavy();
		light();
	} else if (!strcmp(argv[1], "exact")) {
		exact();
	} else if (!strcmp(argv[1], "sampled")) {
		sampled();
	} else {
		return 1;
	}
	snprintf(line, sizeof(line), "%lld\n", (long long)(cpu_nanoseconds() - start));
	say(line);
	return read(STDIN_FILENO, line, 1) != 0;
}
