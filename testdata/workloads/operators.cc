// C++'s new and delete, which most allocators bring their own of.
#include "workload.h"
#include <csetjmp>
#include <new>

static volatile size_t huge = size_t(1) << 60;
constexpr std::align_val_t wide{128};

extern "C" {

SITE void kept()
{
	KEEP(operator new(100));
	KEEP(operator new[](200));
	KEEP(operator new(400, std::nothrow));
	KEEP(operator new(768, wide));
	KEEP(operator new[](1536, wide, std::nothrow));
	KEEP(operator new(3 << 20));
}

SITE void dropped()
{
	operator delete(operator new(10));
	operator delete(operator new(20), 20);
	operator delete[](operator new[](40), 40);
	operator delete(operator new(128, wide), wide);
	operator delete(operator new(256, wide), 256, wide);
	operator delete(operator new(512, std::nothrow), std::nothrow);
}

SITE void asks_too_much(int depth)
{
	if (depth)
		asks_too_much(depth - 1);
	else
		KEEP(operator new(huge));
}

// Calls from deeper than the failed call was, without touching the stack in between.
SITE void afterwards()
{
	char untouched[8192];

	KEEP(untouched);
	KEEP(operator new(77));
}
}

static void operators(long)
{
	kept();
	dropped();
}

static void throws(long)
{
	int caught = 0;

	std::set_new_handler([] { throw std::bad_alloc(); });
	for (int i = 0; i < 3; i++) {
		try {
			asks_too_much(i * 4);
		} catch (const std::bad_alloc &) {
			caught++;
		}
		afterwards();
	}
	CHECK(caught == 3);
}

static jmp_buf escape;

static void jumps(long)
{
	std::set_new_handler([] { longjmp(escape, 1); });
	for (volatile int i = 0; i < 3; i = i + 1) {
		if (!setjmp(escape))
			asks_too_much(0);
		afterwards();
	}
}

static const scenario scenarios[] = {
	{"operators", operators}, {"throws", throws}, {"jumps", jumps}};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
