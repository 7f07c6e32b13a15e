/* The library of calls.c. */
#include "workload.h"

static volatile int state;

SITE void job_begin(void)
{
	state = 1;
}

SITE void job_end(void)
{
	state = 2;
}

SITE void job_step(void)
{
	state++;
}

/* It ends in a jump to another file. */
int job_delegate(int fd)
{
	return fsync(fd);
}

static int add_one(int n)
{
	return n + 1;
}

static int add_two(int n)
{
	return n + 2;
}

static int (*choose(void))(int)
{
	return state ? add_one : add_two;
}

int job_chosen(int) __attribute__((ifunc("choose")));

__attribute__((symver("job_versioned@JOB_1"))) int first_version(int n)
{
	return n * 5;
}

__attribute__((symver("job_versioned@@JOB_2"))) int second_version(int n)
{
	return n * 3;
}

/* clang-format off */
#define TEN(F, n) F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7) F(n##8) F(n##9)
#define FIFTY(F, n) TEN(F, n##0) TEN(F, n##1) TEN(F, n##2) TEN(F, n##3) TEN(F, n##4)
#define FIVE_HUNDRED(F) FIFTY(F, 10) FIFTY(F, 11) FIFTY(F, 12) FIFTY(F, 13) FIFTY(F, 14) \
	FIFTY(F, 15) FIFTY(F, 16) FIFTY(F, 17) FIFTY(F, 18) FIFTY(F, 19)
#define DEFINE(n) SITE void job_part_##n(void) { state = n; }
#define CALL(n) job_part_##n();

FIVE_HUNDRED(DEFINE)

SITE void job_all(void) { FIVE_HUNDRED(CALL) }
/* clang-format on */
