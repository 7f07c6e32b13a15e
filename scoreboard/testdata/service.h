// The main loop that the C and C++ programs share. A program defines `patterns`, and its
// first argument names the one to run. ../README.md has the environment and the output.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A SITE is a function that a case names, so it must stay on the stack as it is.
#define SITE __attribute__((noipa))
#define KIB 1024
#define TICKS_PER_SECOND 100

struct pattern {
	const char *name;
	// tick is called 100 times a second, with the number of calls so far.
	void (*tick)(long now);
	// start, which may be null, is called once before that.
	void (*start)(void);
};

// patterns ends with one that has no name.
extern const struct pattern patterns[];

// leaked has the bytes that each of a case's causes has leaked so far.
extern size_t leaked[2];

// ticks converts the seconds of a scaled-down run. In real time they last longer.
long ticks(long seconds);

// announce_full tells the scoreboard that the program will never hold more than now.
void announce_full(void);

// churn allocates and frees that many small blocks, as the work of a request does.
void churn(int blocks);

// fill writes random bytes to a block, and returns it. It ends the program if the block is null.
void *fill(void *block, size_t size);

uint64_t random_number(void);

#ifdef __cplusplus
}
#endif
