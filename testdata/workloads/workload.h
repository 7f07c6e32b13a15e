/* What the test programs share. Nothing here allocates. */
#pragma once

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef __clang__
#define SITE __attribute__((noinline, disable_tail_calls))
#else
#define SITE __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#endif
#define KEEP(p) __asm__ volatile("" : : "r"(p) : "memory")
#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define CHECK(condition)                                                                           \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition);  \
			_exit(1);                                                                  \
		}                                                                                  \
	} while (0)

/* Tells the test something, and waits for it to say go on. Exits when it hangs up. */
__attribute__((format(printf, 1, 2))) static inline void checkpoint(const char *format, ...)
{
	char line[256];
	va_list args;

	va_start(args, format);
	int length = vsnprintf(line, sizeof(line) - 1, format, args);
	va_end(args);
	line[length++] = '\n';
	CHECK(write(STDOUT_FILENO, line, length) == length);
	if (read(STDIN_FILENO, line, 1) != 1)
		_exit(0);
}

static inline long cpu_milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Uses CPU time, nearly all of it in the calling function itself. */
#define BURN(milliseconds)                                                                         \
	for (long end_ = cpu_milliseconds() + (milliseconds); cpu_milliseconds() < end_;)          \
		for (int turn_ = 0; turn_ < 200000; turn_++)                                       \
	KEEP(turn_)

static inline uint64_t next_random(uint64_t *state)
{
	*state ^= *state << 13;
	*state ^= *state >> 7;
	return *state ^= *state << 17;
}

struct scenario {
	const char *name;
	void (*run)(long argument);
};

/* Runs the scenario that argv[1] names, between the checkpoints "ready" and "done". */
#define RUN_SCENARIO(scenarios, argc, argv)                                                        \
	do {                                                                                       \
		size_t i_ = 0;                                                                     \
		CHECK(argc > 1);                                                                   \
		while (strcmp(scenarios[i_].name, argv[1]))                                        \
			CHECK(++i_ < COUNT(scenarios));                                            \
		checkpoint("ready");                                                               \
		scenarios[i_].run(argc > 2 ? atol(argv[2]) : 0);                                   \
		checkpoint("done");                                                                \
	} while (0)
